"""Intervals for the mean of a crossed design."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xarray as xr

from grokstore.stats._arguments import Dims, Floats, numbers, reduced, tail, warn
from grokstore.stats._bounded import lower_end, upper_end
from grokstore.stats._resolution import are_times, restricted_times
from grokstore.stats._sparse import Cells

DESIGN = ("partition", "seed")
REPLICATES = 20_000
MAX_REPLICATES = 1_000_000
MAX_TIES = 0.6  # fewer than 10 of 25 runs cross; see benchmarks/interval_coverage.py
Bounds = tuple[float | xr.DataArray, float | xr.DataArray] | None


@lru_cache(maxsize=4)
def _draws(rows: int, columns: int, replicates: int, seed: int) -> tuple[Floats, Floats]:
    """How often each row and each column is drawn in each replicate."""
    rng = np.random.default_rng(seed)
    u, v = (rng.multinomial(n, np.full(n, 1 / n), replicates).astype(np.float64) for n in (rows, columns))
    return u, v


def percentile_interval(table: Floats, level: float, replicates: int, seed: int) -> tuple[float, float]:
    """Resample rows and columns independently, and average the values where they meet."""
    u, v = _draws(*table.shape, replicates, seed)
    totals = np.einsum("rc,rc->r", u @ np.nan_to_num(table), v)
    counts = np.einsum("rc,rc->r", u @ (~np.isnan(table)).astype(np.float64), v)
    if not counts.any():
        return math.nan, math.nan
    lo, hi = np.quantile(totals[counts > 0] / counts[counts > 0], [tail(level), 1 - tail(level)])
    return lo, hi


def welch_interval(table: Floats, level: float) -> tuple[float, float]:
    """mean ± t·√(var(row means)/R + var(column means)/C). A factor with one level adds nothing."""
    from scipy.special import stdtrit

    margins = [means for axis in (1, 0) if len(means := np.nanmean(table, axis=axis)) > 1]
    parts = [(means.var(ddof=1) / len(means), len(means) - 1) for means in margins]
    mean, variance = float(np.nanmean(table)), sum(part for part, _ in parts)
    if variance == 0:
        return mean, mean
    freedom = 1 / sum((part / variance) ** 2 / df for part, df in parts)
    margin = float(stdtrit(freedom, 1 - tail(level))) * math.sqrt(variance)
    return mean - margin, mean + margin


def bounded_interval(
    values: Floats, bounds: Sequence[Floats], welch: Sequence[Floats], level: float
) -> dict[str, Floats]:
    """The wider of Gaffke's and Welch's interval at each end, for each row of (design, value).

    Gaffke's allows for values that were not seen, and Welch's for those that share a partition or a seed.
    """
    least, most = (bound[:, None] for bound in bounds)
    slack = 1e-9 * (most - least)
    if (~np.isnan(values) & ~((least - slack <= values) & (values <= most + slack))).any():
        raise ValueError("some values lie outside the bounds; give the least and the most that they can be")
    values = np.clip(values, least, most)
    return {
        "bounded_lo": np.maximum(np.fmin(lower_end(values, bounds[0], level), welch[0]), bounds[0]),
        "bounded_hi": np.minimum(np.fmax(upper_end(values, bounds[1], level), welch[1]), bounds[1]),
    }


def crossed_mean(
    values: xr.DataArray, dims: Dims, level: float, replicates: int, seed: int, bounds: Bounds = None
) -> xr.Dataset:
    """`crossed_bootstrap` without its warnings, and with `ties`: the share of values at an extreme."""
    tail(level)
    if not isinstance(replicates, int | np.integer) or not 1 <= replicates <= MAX_REPLICATES:
        raise ValueError(
            f"replicates must be a whole number from 1 to {MAX_REPLICATES:,}, not {replicates!r}"
        )
    factors = reduced(dims, values.dims, values)
    if len(factors) > 2:
        raise ValueError(f"a crossed design has at most two factors, such as {DESIGN}, not {tuple(factors)}")
    values = values.astype(np.float64)
    if np.isinf(values).any():
        raise ValueError("values must be finite, or NaN where missing; restrict times to a horizon first")
    cells = Cells.where(values.notnull().any(factors))
    shape = [1, 1, *(values.sizes[name] for name in factors)][-2:]
    tables = cells.gather(values.transpose(..., *factors)).reshape(len(cells), *shape)
    names = ("estimate", "sd", "lo", "hi", "welch_lo", "welch_hi", "ties")
    results = np.full((len(cells), len(names)), np.nan)
    count, missing = np.zeros((2, len(cells)), np.int64)
    for row, padded in enumerate(tables):
        known = ~np.isnan(padded)
        table, seen = padded[np.ix_(known.any(axis=1), known.any(axis=0))], padded[known]
        count[row], missing[row] = seen.size, table.size - seen.size
        results[row, 0] = seen.mean()
        if seen.size > 1:
            results[row, 1:] = (
                seen.std(ddof=1),
                *percentile_interval(table, level, replicates, seed),
                *welch_interval(table, level),
                max(np.mean(seen == seen.min()), np.mean(seen == seen.max())),
            )
    columns = dict(zip(names, results.T, strict=True))
    if bounds is not None:
        ends = [cells.gather(xr.DataArray(bound)).astype(np.float64) for bound in bounds]
        welch = columns["welch_lo"], columns["welch_hi"]
        columns |= bounded_interval(tables.reshape(len(cells), math.prod(shape)), ends, welch, level)
    result = cells.dataset({**columns, "n": count, "missing": missing})
    return result.assign_attrs(level=level, replicates=replicates, random_seed=seed)


def crossed_bootstrap(
    values: xr.DataArray,
    dims: Dims = DESIGN,
    *,
    level: float = 0.95,
    replicates: int = REPLICATES,
    seed: int = 0,
    bounds: tuple[float, float] | None = None,
) -> xr.Dataset:
    """The mean of values in a crossed design, with its intervals. Reduces `dims`.

    A label without any value is no part of the design. Every cell of the result starts from the same random
    seed, so it does not depend on what else the array holds. With one factor, or one level of the other,
    these are the ordinary bootstrap and t interval.

    Args:
        values: The values, with NaN where one is missing.
        dims: The one or two crossed dimensions to reduce.
        level: The confidence level.
        replicates: The number of bootstrap samples.
        seed: The bootstrap's random seed.
        bounds: The least and the most that a value can be.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`, `n`: the mean, sample SD and number of the values.
        - `lo`, `hi`: the paper's percentile bootstrap, which resamples the two factors independently. It is
          too narrow for small designs.
        - `welch_lo`, `welch_hi`: mean ± t·√(var(row means)/R + var(column means)/C), with Welch's degrees of
          freedom. Both intervals are NaN for a single value.
        - `bounded_lo`, `bounded_hi`: given `bounds`, the least and the most that a value can be. The wider of
          Welch's interval and Gaffke's, within the bounds. It holds even when few runs cross.
        - `missing`: the holes in the design. They draw a warning, as do values that mostly tie at one
          extreme.

    Examples:
        >>> values = xr.DataArray([[1, 4, 2], [7, 9, 14], [3, 8, 6]], dims=("partition", "seed"))
        >>> stats.crossed_bootstrap(values).estimate.item()
        6.0
    """
    if not isinstance(values, xr.DataArray):
        raise ValueError(f"values must be a DataArray with dimensions such as {DESIGN}")
    if bounds is not None and (numbers("bounds", bounds).shape != (2,) or bounds[0] > bounds[1]):
        raise ValueError(f"bounds must be a least and a greatest value, such as (0, 50_000), not {bounds!r}")
    if are_times(values):
        values = restricted_times(values)
    result = crossed_mean(values, dims, level, replicates, seed, bounds)
    if holes := int(result["missing"].sum()):
        warn(f"the crossed design lacks {holes} of its values; the mean is over the rest, see `missing`")
    if (result["ties"] > MAX_TIES).any():
        warn(
            "most values are tied at one extreme, as when too few runs cross, so only the interval from "
            "bounds= holds"
        )
    return result.drop_vars("ties")
