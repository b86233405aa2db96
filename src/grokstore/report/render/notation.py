"""Numbers as the paper writes them. NaN is never printed: it is said to be unknown."""

import math
from collections.abc import Callable

NOT_RUN = "not run"
UNKNOWN = "unknown"
INFINITY = "∞"


def number(value: float, digits: int = 0) -> str:
    if value == math.inf:
        return INFINITY
    return UNKNOWN if math.isnan(value) else f"{value:z,.{digits}f}"


def spread(mean: float, sd: float = math.nan, digits: int = 0) -> str:
    """44,100 ± 6,081, or the mean alone where there is no SD."""
    if math.isnan(mean) or math.isnan(sd):
        return number(mean, digits)
    # As in the paper's 100.0 ± 0.01, a small SD takes one more digit in place of reading as zero.
    small = digits > 0 and 0.05 <= sd * 10**digits < 0.5
    return f"{number(mean, digits)} ± {number(sd, digits + small)}"


def percent(mean: float, sd: float = math.nan) -> str:
    return UNKNOWN if math.isnan(mean) else f"{spread(100 * mean, 100 * sd, 1)}%"


def measure(mean: float, sd: float = math.nan) -> str:
    """A mean ± SD on any scale, to three digits."""
    if math.isnan(mean):
        return UNKNOWN
    return f"{mean:.3g}" if math.isnan(sd) else f"{mean:.3g} ± {sd:.2g}"


def interval(lo: float, hi: float, digits: int = 0) -> str:
    return "none" if math.isnan(lo) else f"[{number(lo, digits)}, {number(hi, digits)}]"


def ratio(value: float) -> str:
    return UNKNOWN if math.isnan(value) else f"{number(value, 1)}×"


def horizon(epochs: float) -> str:
    """50K for a whole number of thousands, and otherwise every digit."""
    return f"{number(epochs / 1000)}K" if epochs and epochs % 1000 == 0 else number(epochs)


def remarked(text: str, *remarks: str) -> str:
    """7/7 (7 of 10 runs). Empty remarks are left out."""
    return f"{text} ({', '.join(filter(None, remarks))})" if any(remarks) else text


def share(count: float, total: float, noun: str = "runs") -> str:
    """The remark "7 of 10 runs", or nothing when none is lacking."""
    return f"{count:,.0f} of {total:,.0f} {noun}" if count < total else ""


def between(least: float, most: float, write: Callable[[float], str] = number) -> str:
    """What is known of a value that open runs could still move: ">1,200", "at most 800" or "600 to 900"."""
    if math.isnan(least) or math.isnan(most) or (least <= 0 and most == math.inf):
        return UNKNOWN
    if most == math.inf:
        return f">{write(least)}"
    return f"at most {write(most)}" if least == 0 else f"{write(least)} to {write(most)}"


def estimate(value: float, least: float, most: float) -> str:
    """A number of epochs, or "unknown" with the bounds that it has."""
    if not math.isnan(value):
        return number(value)
    bounds = between(least, most)
    return remarked(UNKNOWN, "" if bounds == UNKNOWN else bounds)


def factor(value: float) -> str:
    """A ratio, to three digits."""
    return f"{value:#.3g}" if 0 < value < 99.95 else number(value)


def p_value(p: float) -> str:
    if math.isnan(p):
        return UNKNOWN
    return "<0.0001" if p < 0.0001 else f"{p:#.2g}"
