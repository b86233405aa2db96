"""The log-rank test of two independent samples."""

import math
from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import (
    REPEATS,
    Dims,
    Direction,
    Flags,
    Floats,
    check_choice,
)
from grokstore.stats._grids import UNLIKE_GRIDS
from grokstore.stats._notes import joined, note_where
from grokstore.stats._permutation import MOST_SAMPLED, two_sample_p
from grokstore.stats._sides import Sides, select_sides
from grokstore.stats._sources import Source, without_event
from grokstore.stats._times import Times


def logrank(
    time: xr.Dataset | xr.DataArray,
    event: xr.DataArray | Hashable = None,
    a: Hashable = None,
    b: Hashable = None,
    dim: Dims = REPEATS,
    *,
    along: str = "config",
    method: Literal["exact", "normal"] = "exact",
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The log-rank test that `a` and `b` cross at the same rate.

    Call it as `logrank(cube, a, b)` or as `logrank(time, event, a, b)`.

    Args:
        time: A cube; a result of `first_crossing` or `grokking_delay`; or crossing and censoring times.
        event: With an array of times, 1 for a crossing and 0 for a censored run.
        a: The first label.
        b: The label to compare it with.
        dim: The dimensions to reduce.
        along: The dimension, setting or param that has both labels.
        method: "exact" permutes the runs' log-rank scores. That assumes that both sides are censored alike,
            so if runs were censored at different epochs it gives the larger of this and the "normal" p-value,
            which is that of R's `survdiff`.
        threshold: For a cube, as in `summary`.
        variable: For a cube, the metric to read.
        direction: For a cube, as in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `z`: positive when `a` crosses sooner.
        - `chi2`, `p`: its square, and the two-sided p-value. All three are NaN when a side has no run,
          nothing crossed, the grids differ, or a run was stopped early or first seen too late to be ranked.
        - `runs_a`, `runs_b`, `independent`, `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> stats.logrank(cube, "baseline", "sphere-fourier").p.item() < 0.001
        True
    """
    event, a, b = without_event(time, event, a, b)
    source = Source.of(time, event, threshold, variable, direction)
    check_choice("method", method, "exact", "normal")

    def compute(times: Times, _: float | None) -> xr.Dataset:
        sides = Sides.of(times, along, dim, np.inf)
        pooled = sides.pooled.cut_at_own_horizons()
        pools = pooled.pools
        brackets = pooled.brackets
        unrankable = pools.any(brackets.untimed | pooled.stopped_short)
        testable = sides.both & ~unrankable & ~sides.unlike & pooled.independent
        z = np.full(len(pools), np.nan)
        p = np.full(len(pools), np.nan)
        for pool, rows in enumerate(pools):
            if testable[pool]:
                z[pool], p[pool] = _logrank(
                    brackets.earliest[rows], brackets.crossed[rows], sides.side[rows] == 0, method
                )
        notes = [
            *(np.where(testable, "", note) for note in sides.notes()),
            note_where(sides.unlike, UNLIKE_GRIDS),
            note_where(testable & np.isnan(z), "no crossing tells the two sides apart"),
        ]
        columns = {"z": z, "chi2": z**2, "p": p, "runs_a": sides.a.sizes, "runs_b": sides.b.sizes}
        return pools.cells.dataset(columns | {"independent": pooled.independent, "note": joined(notes)})

    result = source.selected(select_sides(source.data, a, b, along)).compute(None, compute)
    return result.assign_attrs(a=a, b=b, method=method)


def _logrank(time: Floats, event: Flags, of_a: Flags, method: str) -> tuple[float, float]:
    """z and p of one comparison."""
    distinct, position = np.unique(time, return_inverse=True)
    events = np.bincount(position, event, len(distinct))
    at_risk = np.cumsum(np.bincount(position)[::-1])[::-1]
    share_of_a = np.cumsum(np.bincount(position, of_a)[::-1])[::-1] / at_risk
    ties = (at_risk - events) / np.maximum(at_risk - 1, 1)
    variance = float((events * share_of_a * (1 - share_of_a) * ties).sum())
    if variance == 0:
        return math.nan, math.nan
    scores = event - np.cumsum(events / at_risk)[position]  # each run's crossing, less what was expected
    z = float(scores[of_a].sum()) / math.sqrt(variance)
    normal_p = math.erfc(abs(z) / math.sqrt(2))
    if method == "normal" or len(time) > MOST_SAMPLED:
        return z, normal_p
    exact_p = two_sample_p(scores[of_a], scores[~of_a])
    censored_alike = (time[~event] == time.max()).all()
    return z, exact_p if censored_alike else max(exact_p, normal_p)
