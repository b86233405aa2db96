"""Numbers as the paper writes them. NaN is never printed: it is said to be unknown."""

import math

NOT_RUN = "not run"
UNKNOWN = "unknown"


def number(value: float, digits: int = 0) -> str:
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
