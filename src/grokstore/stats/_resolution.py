"""Whether crossing times can be compared: whether they are known, and were timed alike."""

import numpy as np
import xarray as xr

from grokstore.stats._arguments import Floats, Ints, warn
from grokstore.stats._sparse import Pools

UNLIKE = 1.5
"""The ratio of two steps from which their grids count as different."""


def are_times(values: xr.DataArray) -> bool:
    """Whether these come from `first_crossing` or `grokking_delay`."""
    return values.name in ("time", "delay") and {"resolution", "horizon"} <= values.coords.keys()


def restricted_times(times: xr.DataArray) -> xr.DataArray:
    """Such times, to be averaged: without any empty cell that was filled, and with a warning if undecided."""
    times = times.where(times["horizon"].notnull())
    if (times["resolution"].isnull() & (times < times["horizon"])).any():
        warn("some of these times are censorings before the horizon; use rmst or paired_advantage")
    return times


def check_resolution(pools: Pools, side: Ints, time: Floats, step: Floats) -> None:
    """Warn if a pool's sides were evaluated at different steps where they crossed.

    A crossing is seen late by half a step on average. `step` is NaN for a run that did not cross. One grid
    may widen in proportion to the epoch, as a logarithmic one does, so that much is allowed unless both
    sides show an even grid.
    """
    seen, sides = step > 0, []
    for label in np.unique(side[seen]):
        times, steps = (np.where(seen & (side == label), each, np.nan) for each in (time, step))
        (mean_time, sd_time), (mean_step, sd_step) = pools.mean_and_sd(times), pools.mean_and_sd(steps)
        sides.append((mean_time, mean_step, (sd_time > 0) & (sd_step < 0.01 * mean_step)))
    for coarse_time, coarse, coarse_even in sides:
        for fine_time, fine, fine_even in sides:
            widening = np.where(coarse_even & fine_even, 1, coarse_time / np.maximum(fine_time, 1))
            if (unlike := coarse > UNLIKE * fine * np.maximum(widening, 1)).any():
                wide, narrow = coarse[unlike][0], fine[unlike][0]
                warn(
                    f"the runs compared were evaluated every {wide:,.0f} and every {narrow:,.0f} epochs, "
                    f"which alone makes the former about {(wide - narrow) / 2:,.0f} epochs slower; add "
                    "histories on one grid, or round `time` up to the coarser and drop its `resolution`"
                )
                return
