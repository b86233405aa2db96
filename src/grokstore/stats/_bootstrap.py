"""The paper's bootstrap, for any values in a crossed design."""

import numpy as np
import xarray as xr

from grokstore.stats._arguments import Dims, Floats, numbers
from grokstore.stats._crossed import (
    DESIGN,
    PENDING_NOTE,
    REPLICATES,
    Designs,
    bootstrap_ends,
    bounded_columns,
    known_and_pending,
    mean_columns,
    trimmed,
)
from grokstore.stats._notes import joined, note_where
from grokstore.stats._warnings import CoverageWarning, warn

MAX_TIES = 0.6  # fewer than 10 of 25 runs cross; see benchmarks/interval_coverage.py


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
    values, pending = known_and_pending(values, restricted=True)
    designs = Designs(values.notnull() | pending, dims)
    tables = designs.tables(values)
    waiting = designs.any(pending)
    settled = np.where(waiting[:, None, None], np.nan, tables)

    columns = mean_columns(settled, level)
    columns["lo"], columns["hi"] = bootstrap_ends(settled, level, replicates, seed)
    if bounds is not None:
        low, high = (np.full(len(tables), float(bound)) for bound in bounds)
        slack = 1e-9 * (bounds[1] - bounds[0])
        if ((tables < bounds[0] - slack) | (tables > bounds[1] + slack)).any():
            raise ValueError(
                "some values lie outside the bounds; give the least and the most that they can be"
            )
        columns |= bounded_columns(np.clip(settled, *bounds), np.clip(settled, *bounds), low, high, level)
    columns["n"] = np.count_nonzero(~np.isnan(tables), axis=(1, 2))
    columns["missing"] = np.array([trimmed(table).size for table in tables], int) - columns["n"]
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
