"""The mean of a design in which partitions are crossed with seeds: its intervals and its p-value."""

import math
from functools import lru_cache

import numpy as np
import xarray as xr

from grokstore.sparse.cells import Cells
from grokstore.stats._accuracy import PENDING
from grokstore.stats._arguments import Columns, Dims, Flags, Floats, Ints, reduced, tail
from grokstore.stats._bounded import lower_end, upper_end
from grokstore.stats._permutation import sign_flip_p
from grokstore.stats._times import CARRIED

DESIGN = ("partition", "seed")
REPLICATES = 20_000
MAX_REPLICATES = 1_000_000
PENDING_NOTE = "some values are not known, since their runs are unfinished or did not cross"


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


def trimmed(table: Floats) -> Floats:
    """The table without the rows and columns that have no value, and so are no part of the design."""
    filled = ~np.isnan(table)
    return table[np.ix_(filled.any(axis=1), filled.any(axis=0))]


def _mean(values: Floats, axis: int) -> Floats:
    """The mean of the values that are not NaN; NaN where there is none."""
    count = np.count_nonzero(~np.isnan(values), axis=axis)
    return np.asarray(np.nansum(values, axis=axis) / np.where(count > 0, count, np.nan))


def _variance(values: Floats) -> tuple[Floats, Ints]:
    """The sample variance of each row's values that are not NaN, and their number. NaN for one value."""
    count = np.count_nonzero(~np.isnan(values), axis=1)
    squares = np.nansum((values - _mean(values, 1)[:, None]) ** 2, axis=1)
    return squares / np.where(count > 1, count - 1, np.nan), count


def _flattened(tables: Floats) -> Floats:
    return tables.reshape(len(tables), math.prod(tables.shape[1:]))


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


def _welch_interval(tables: Floats, level: float) -> tuple[Floats, Floats]:
    """mean ± t·√(var(row means)/R + var(column means)/C), for each table. NaN for a single value."""
    from scipy.special import stdtrit

    variance = np.zeros(len(tables))
    spread_of_variance = np.zeros(len(tables))
    for axis in (2, 1):
        among_means, count = _variance(_mean(tables, axis))
        part = np.nan_to_num(among_means / np.maximum(count, 1))  # a factor with one level adds nothing
        variance += part
        spread_of_variance += part**2 / np.maximum(count - 1, 1)
    freedom = np.divide(variance**2, spread_of_variance, out=np.ones(len(tables)), where=variance > 0)
    margin = stdtrit(freedom, 1 - tail(level)) * np.sqrt(variance)
    values = _flattened(tables)
    mean = np.where(np.count_nonzero(~np.isnan(values), axis=1) > 1, _mean(values, 1), np.nan)
    return mean - margin, mean + margin


def mean_columns(tables: Floats, level: float) -> Columns:
    """Each table's mean and SD, with Welch's interval. A table without values gives NaN."""
    values = _flattened(tables)
    lo, hi = _welch_interval(tables, level)
    return {"estimate": _mean(values, 1), "sd": np.sqrt(_variance(values)[0]), "welch_lo": lo, "welch_hi": hi}


def bootstrap_ends(tables: Floats, level: float, replicates: int, seed: int) -> tuple[Floats, Floats]:
    """The paper's percentile interval for each table. NaN for a single value."""
    if not isinstance(replicates, int | np.integer) or not 1 <= replicates <= MAX_REPLICATES:
        raise ValueError(
            f"replicates must be a whole number from 1 to {MAX_REPLICATES:,}, not {replicates!r}"
        )
    ends = np.full((len(tables), 2), np.nan)
    for number in np.flatnonzero(np.count_nonzero(~np.isnan(_flattened(tables)), axis=1) > 1):
        ends[number] = _percentile_interval(trimmed(tables[number]), level, replicates, seed)
    return ends[:, 0], ends[:, 1]


def sign_flip_column(tables: Floats) -> Floats:
    """The p-value that each table's differences are centred on 0; NaN for a table without values.

    Whole rows are flipped, and then whole columns, since their values go together. The larger p-value counts.
    """
    p = np.full(len(tables), np.nan)
    for number, margins in enumerate(zip(_mean(tables, 2), _mean(tables, 1), strict=True)):
        factors = [means[~np.isnan(means)] for means in margins]
        if len(factors[0]):
            p[number] = max((sign_flip_p(means) for means in factors if len(means) > 1), default=1.0)
    return p


def bounded_columns(least: Floats, most: Floats, low: Floats, high: Floats, level: float) -> Columns:
    """The wider of Gaffke's and Welch's interval at each end, for values between `low` and `high`.

    Gaffke's allows for values that were not seen, and Welch's for those that share a partition or a seed.
    `least` and `most` are tables of what each value can be.
    """
    gaffke_lo = lower_end(_flattened(least), low, level)
    gaffke_hi = upper_end(_flattened(most), high, level)
    welch_lo, _ = _welch_interval(least, level)
    _, welch_hi = _welch_interval(most, level)
    return {
        "bounded_lo": np.maximum(np.fmin(gaffke_lo, welch_lo), low),
        "bounded_hi": np.minimum(np.fmax(gaffke_hi, welch_hi), high),
    }


def known_and_pending(values: xr.DataArray, *, restricted: bool) -> tuple[xr.DataArray, xr.DataArray]:
    """The values that are known, and flags for the runs whose value is not, although they are there.

    Whatever derives from crossing times has their `state`. The time of a run that was censored at its horizon
    is a value only in a `restricted` mean.
    """
    values = values.astype(np.float64)
    pending = xr.zeros_like(values, bool)
    if "state" in values.coords:
        state = values["state"].variable
        uncrossed = (state != "") & (state != "crossed")
        censored_counts = restricted or values.name == "event"
        open_time = uncrossed & (state != "censored") if censored_counts else uncrossed
        pending = values.isnull() & uncrossed
        if values.name != "memorization":  # which is known before the crossing is
            pending = pending | open_time
        values = values.where(~pending & (state != ""))  # an empty cell that was filled has no state
    elif PENDING in values.coords:
        pending = values.isnull() & (values[PENDING].variable == 1)
    if np.isinf(values).any():
        raise ValueError("values must be finite, or NaN where missing; restrict times to a horizon first")
    return values, pending
