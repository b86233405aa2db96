"""The mean of a design in which partitions are crossed with seeds: its intervals and its p-value."""

import math
from functools import lru_cache

import numpy as np
import xarray as xr

from grokstore.sparse.cells import Cells
from grokstore.stats._accuracy import PENDING
from grokstore.stats._arguments import Columns, Dims, Flags, Floats, numbers, reduced, tail
from grokstore.stats._bounded import lower_end, upper_end
from grokstore.stats._notes import joined, note_where
from grokstore.stats._permutation import sign_flip_p
from grokstore.stats._times import CARRIED, are_times
from grokstore.stats._warnings import CoverageWarning, warn

DESIGN = ("partition", "seed")
REPLICATES = 20_000
MAX_REPLICATES = 1_000_000
MAX_TIES = 0.6  # fewer than 10 of 25 runs cross; see benchmarks/interval_coverage.py
PENDING_NOTE = "some values are not known yet, since their runs are unfinished"


class Designs:
    """The designs of an array, one for each cell of the result, as tables of (partition, seed)."""

    def __init__(self, filled: xr.DataArray, dims: Dims) -> None:
        self.factors = reduced(dims, filled.dims, filled)
        if len(self.factors) > 2:
            raise ValueError(
                f"a crossed design has at most two factors, such as {DESIGN}, not {tuple(self.factors)}; "
                "select one label of the others"
            )
        self._shape = [1, 1, *(filled.sizes[name] for name in self.factors)][-2:]
        filled = filled.drop_vars([*CARRIED, PENDING], errors="ignore")
        self.cells = Cells.where(filled.any(self.factors))

    def tables(self, values: xr.DataArray) -> Floats:
        """The values as (design, row, column), with NaN where there is none."""
        rows = self.cells.gather(values.transpose(..., *self.factors))
        return rows.astype(np.float64).reshape(len(self.cells), *self._shape)

    def any(self, flags: xr.DataArray) -> Flags:
        """The designs in which some cell is flagged."""
        return np.asarray(self.tables(flags).any(axis=(1, 2)))


def _trimmed(table: Floats) -> Floats:
    """The table without the rows and columns that have no value, and so are no part of the design."""
    filled = ~np.isnan(table)
    return table[np.ix_(filled.any(axis=1), filled.any(axis=0))]


def _margins(table: Floats) -> list[Floats]:
    """The row means and the column means. A factor with one level gives none."""
    return [means for axis in (1, 0) if len(means := np.nanmean(table, axis=axis)) > 1]


@lru_cache(maxsize=4)
def _draws(rows: int, columns: int, replicates: int, seed: int) -> tuple[Floats, Floats]:
    """How often each row and each column is drawn in each replicate."""
    rng = np.random.default_rng(seed)
    row_draws = rng.multinomial(rows, np.full(rows, 1 / rows), replicates)
    column_draws = rng.multinomial(columns, np.full(columns, 1 / columns), replicates)
    return row_draws.astype(np.float64), column_draws.astype(np.float64)


def _percentile_interval(table: Floats, level: float, replicates: int, seed: int) -> tuple[float, float]:
    """Resample rows and columns independently, and average the values where they meet."""
    rows, columns = _draws(*table.shape, replicates, seed)
    totals = np.einsum("rc,rc->r", rows @ np.nan_to_num(table), columns)
    counts = np.einsum("rc,rc->r", rows @ (~np.isnan(table)).astype(np.float64), columns)
    if not counts.any():
        return math.nan, math.nan
    lo, hi = np.quantile(totals[counts > 0] / counts[counts > 0], [tail(level), 1 - tail(level)])
    return lo, hi


def _welch_interval(table: Floats, level: float) -> tuple[float, float]:
    """mean ± t·√(var(row means)/R + var(column means)/C). NaN for a single value."""
    from scipy.special import stdtrit

    margins = _margins(table)
    if not margins:
        return math.nan, math.nan
    mean = float(np.nanmean(table))
    parts = np.array([means.var(ddof=1) / len(means) for means in margins])
    if parts.sum() == 0:
        return mean, mean
    freedom = 1 / ((parts / parts.sum()) ** 2 / [len(means) - 1 for means in margins]).sum()
    margin = float(stdtrit(freedom, 1 - tail(level))) * math.sqrt(parts.sum())
    return mean - margin, mean + margin


def mean_columns(tables: Floats, level: float, replicates: int | None, seed: int = 0) -> Columns:
    """Each table's mean and SD, with Welch's interval and, given `replicates`, the bootstrap's.

    A table without values gives NaN.
    """
    tail(level)
    names = ("estimate", "sd", "bootstrap_lo", "bootstrap_hi", "welch_lo", "welch_hi")
    results = np.full((len(tables), len(names)), np.nan)
    for row, table in zip(results, map(_trimmed, tables), strict=True):
        values = table[~np.isnan(table)]
        if values.size:
            row[0] = values.mean()
        if values.size > 1:
            row[1] = values.std(ddof=1)
            row[4:] = _welch_interval(table, level)
            if replicates is not None:
                row[2:4] = _percentile_interval(table, level, replicates, seed)
    return dict(zip(names, results.T, strict=True))


def sign_flip_column(tables: Floats) -> Floats:
    """The p-value that each table's differences are centred on 0; NaN for a table without values.

    Whole rows are flipped, and then whole columns, since their values go together. The larger p-value counts.
    """
    p = np.full(len(tables), np.nan)
    for number, table in enumerate(map(_trimmed, tables)):
        if table.size:
            p[number] = max(map(sign_flip_p, _margins(table)), default=1.0)
    return p


def bounded_columns(least: Floats, most: Floats, low: Floats, high: Floats, level: float) -> Columns:
    """The wider of Gaffke's and Welch's interval at each end, for values between `low` and `high`.

    Gaffke's allows for values that were not seen, and Welch's for those that share a partition or a seed.
    `least` and `most` are tables of what each value can be.
    """
    flat = (len(least), math.prod(least.shape[1:]))
    gaffke_lo = lower_end(least.reshape(flat), low, level)
    gaffke_hi = upper_end(most.reshape(flat), high, level)
    welch_lo = mean_columns(least, level, None)["welch_lo"]
    welch_hi = mean_columns(most, level, None)["welch_hi"]
    return {
        "bounded_lo": np.maximum(np.fmin(gaffke_lo, welch_lo), low),
        "bounded_hi": np.minimum(np.fmax(gaffke_hi, welch_hi), high),
    }


def check_replicates(replicates: int) -> None:
    if not isinstance(replicates, int | np.integer) or not 1 <= replicates <= MAX_REPLICATES:
        raise ValueError(
            f"replicates must be a whole number from 1 to {MAX_REPLICATES:,}, not {replicates!r}"
        )


def known_and_pending(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The values that are known, and flags for those that more training would still change."""
    values = values.astype(np.float64)
    pending = xr.zeros_like(values, bool)
    if are_times(values):
        state = values["state"].variable
        pending = pending | ((state != "") & (state != "crossed") & (state != "censored"))
        values = values.where(~pending & (state != ""))  # an empty cell that was filled has no state
    elif PENDING in values.coords:
        pending = values.isnull() & (values[PENDING].variable == 1)
    if np.isinf(values).any():
        raise ValueError("values must be finite, or NaN where missing; restrict times to a horizon first")
    return values, pending


def crossed_bootstrap(
    values: xr.DataArray,
    dims: Dims = DESIGN,
    *,
    level: float = 0.95,
    replicates: int = REPLICATES,
    seed: int = 0,
    bounds: tuple[float, float] | None = None,
) -> xr.Dataset:
    """The mean of values in a crossed design, with the paper's bootstrap and two other intervals.

    It reduces `dims`. A label without any value is no part of the design. Every cell of the result starts
    from the same random seed, so it does not depend on what else the array holds. With one factor, or one
    level of the other, these are the ordinary bootstrap and t interval.

    Args:
        values: The values, with NaN where one is missing.
        dims: The one or two crossed dimensions to reduce.
        level: The confidence level.
        replicates: The number of bootstrap samples.
        seed: The bootstrap's random seed.
        bounds: The least and the most that a value can be.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`, `n`: the mean, sample SD and number of the values. Estimates and intervals are NaN
          if the values come from another statistic, and some belong to unfinished runs.
        - `lo`, `hi`: the paper's percentile bootstrap, which resamples the two factors independently. It is
          too narrow for small designs. Values that mostly tie at one extreme draw a `CoverageWarning`.
        - `welch_lo`, `welch_hi`: mean ± t·√(var(row means)/R + var(column means)/C), with Welch's degrees of
          freedom. Both intervals are NaN for a single value.
        - `bounded_lo`, `bounded_hi`: given `bounds`, the wider of Welch's interval and Gaffke's, within the
          bounds. It holds even when few runs cross.
        - `missing`: the holes in the design.
        - `note`: the reason for NaN, or that there are holes.

    Examples:
        >>> values = xr.DataArray([[1, 4, 2], [7, 9, 14], [3, 8, 6]], dims=("partition", "seed"))
        >>> stats.crossed_bootstrap(values).estimate.item()
        6.0
    """
    if not isinstance(values, xr.DataArray):
        raise ValueError(f"values must be a DataArray with dimensions such as {DESIGN}")
    if bounds is not None and (numbers("bounds", bounds).shape != (2,) or bounds[0] > bounds[1]):
        raise ValueError(f"bounds must be a least and a greatest value, such as (0, 50_000), not {bounds!r}")
    check_replicates(replicates)
    values, pending = known_and_pending(values)
    designs = Designs(values.notnull() | pending, dims)
    tables = designs.tables(values)
    waiting = designs.any(pending)
    settled = np.where(waiting[:, None, None], np.nan, tables)

    columns = mean_columns(settled, level, replicates, seed)
    columns["lo"] = columns.pop("bootstrap_lo")
    columns["hi"] = columns.pop("bootstrap_hi")
    if bounds is not None:
        low, high = (np.full(len(tables), float(bound)) for bound in bounds)
        slack = 1e-9 * (bounds[1] - bounds[0])
        if ((tables < bounds[0] - slack) | (tables > bounds[1] + slack)).any():
            raise ValueError(
                "some values lie outside the bounds; give the least and the most that they can be"
            )
        columns |= bounded_columns(np.clip(settled, *bounds), np.clip(settled, *bounds), low, high, level)
    columns["n"] = np.count_nonzero(~np.isnan(tables), axis=(1, 2))
    columns["missing"] = np.array([_trimmed(table).size for table in tables], int) - columns["n"]
    holes = note_where(
        (columns["missing"] > 0) & ~waiting, "the design has holes, and the mean is of the rest"
    )
    columns["note"] = joined([note_where(waiting, PENDING_NOTE), holes])
    if any(_tied_share(table) > MAX_TIES for table in settled):
        warn(
            "most values are tied at one extreme, as when too few runs cross, so only the interval from "
            "bounds= holds",
            CoverageWarning,
        )
    return designs.cells.dataset(columns).assign_attrs(level=level, replicates=replicates, random_seed=seed)


def _tied_share(table: Floats) -> float:
    """The share of the values that equal their least, or their greatest."""
    values = table[~np.isnan(table)]
    if values.size < 2:
        return 0
    return float(max(np.mean(values == values.min()), np.mean(values == values.max())))
