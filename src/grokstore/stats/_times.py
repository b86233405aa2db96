"""Crossing times with all that a statistic must know of their runs: from a cube, or as `time` and `event`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.sparse.cells import Cells
from grokstore.stats._arguments import Columns, Flags, Floats
from grokstore.stats._brackets import Brackets
from grokstore.stats._measurements import Measurements
from grokstore.stats._watch import Watch

CARRIED = ("horizon", "horizon_inferred", "trajectory_id", "resolution", "state")
"""The coordinates by which `time` and `event` carry the rest of what is known of a run."""


@dataclass(frozen=True, eq=False)
class Times:
    """One row for each run."""

    cells: Cells
    brackets: Brackets  # not yet cut at a horizon. Theirs is each run's own, or NaN if it has none
    inferred: Flags  # the horizon is only the end of the longest log
    stopped: Flags  # it stopped early without crossing, so it was censored because it was about to
    trajectory: NDArray[Any]  # "" where it is not known
    threshold: Floats
    series: Measurements | None = None  # the evaluations, where the times come straight from a cube
    delays: bool = False  # times and horizons count from each run's memorisation

    @classmethod
    def of(cls, watch: Watch) -> "Times":
        series = watch.series
        runs = series.runs
        crossed = ~np.isnan(watch.first_past)
        watched = np.nan_to_num(series.watched)
        last_seen = np.where(series.diverged, watched, np.nan_to_num(series.last(series.epoch)))
        brackets = Brackets(
            lower=np.where(crossed, watch.epoch_before, last_seen),
            earliest=np.where(watch.late, 0, np.where(crossed, watch.first_past, watched)),
            upper=np.where(crossed, watch.first_past, np.inf),
            horizon=runs.horizon,
        )
        trajectory = runs.field("trajectory_id", "")
        stopped = series.stopped & ~crossed
        return cls(runs.cells, brackets, runs.inferred, stopped, trajectory, watch.threshold, series)

    def within_own_horizon(self) -> "Times":
        return replace(self, brackets=self.brackets.until(self.brackets.horizon))

    def columns(self, name: str, timed: Flags) -> Columns:
        """The time, called `name`, `event`, and the coordinates that `given` reads back.

        The runs that are not `timed` have no evaluation to tell by, and get NaN.
        """
        brackets = self.brackets
        states = {
            "late": brackets.untimed,
            "crossed": brackets.crossed,
            "stopped": brackets.undecided & self.stopped,
            "undecided": brackets.undecided,
        }
        return {
            name: np.where(timed & ~brackets.untimed, brackets.earliest, np.nan),
            "event": np.where(timed, brackets.crossed, np.nan),
            "state": np.select(list(states.values()), list(states), "censored").astype(object),
            "resolution": np.where(brackets.crossed, brackets.upper - brackets.lower, np.nan),
            "horizon": brackets.horizon,
            "horizon_inferred": self.inferred,
            "trajectory_id": self.trajectory.astype(object),
        }

    @classmethod
    def given(cls, time: xr.DataArray, event: xr.DataArray) -> "Times":
        """From arrays that `first_crossing` or `grokking_delay` made, or from the user's own."""
        cells = Cells.where(_holds_a_run(time, event).drop_vars(CARRIED, errors="ignore"))

        def carried(name: str, default: Any) -> NDArray[Any]:
            return cells.gather(time[name]) if name in time.coords else np.full(len(cells), default)

        state = carried("state", "")
        times = cells.gather(time).astype(np.float64)
        events = cells.gather(event)
        late = state == "late"
        unwatched = np.isnan(times) & ~late
        if not np.isin(events[~np.isnan(times)], (0, 1)).all():
            raise ValueError(
                "event must be 1 for a crossing or 0 for a censored run wherever there is a time"
            )
        if ((times < 0) | np.isinf(times)).any():
            raise ValueError(
                "time must be finite and not negative; give a censored run its last epoch, and count a "
                "negative delay as none with .clip(min=0)"
            )
        resolution = np.nan_to_num(carried("resolution", 0.0))
        crossed = late | ((events == 1) & ~unwatched)
        earliest = np.where(late | unwatched, 0, times)
        brackets = Brackets(
            lower=np.where(crossed, np.maximum(earliest - resolution, 0), earliest),
            earliest=earliest,
            upper=np.where(late, resolution, np.where(crossed, times, np.inf)),
            horizon=carried("horizon", np.nan).astype(np.float64),
        )
        inferred = carried("horizon_inferred", False) == 1
        trajectory = carried("trajectory_id", "")
        threshold = carried("threshold", 0.0)
        stopped = state == "stopped"
        return cls(cells, brackets, inferred, stopped, trajectory, threshold, delays=time.name == "delay")


def are_times(values: xr.DataArray) -> bool:
    """Whether these come from `first_crossing` or `grokking_delay`."""
    return values.name in ("time", "delay") and {"state", "horizon"} <= values.coords.keys()


def events_of(time: xr.DataArray) -> xr.DataArray:
    """The `event` that goes with such times."""
    crossed = time["state"].variable.copy(data=np.isin(time["state"].values, ["crossed", "late"]))
    event: xr.DataArray = xr.zeros_like(time, bool) | crossed
    return event


def _holds_a_run(time: xr.DataArray, event: xr.DataArray) -> xr.DataArray:
    """The cells that hold a run. Refuses times from which the runs that did not cross are missing."""
    timed = time.drop_vars(CARRIED, errors="ignore").notnull()
    if "state" in time.coords:
        state = time["state"].variable
        # A filled empty cell has no state. A run whose crossing or start was not seen has no time.
        untimed = (state == "late") | ((state == "undecided") & event.variable.isnull())
        masked = ~timed.variable & (state != "") & ~untimed
        held: xr.DataArray = (timed & (state != "")) | untimed
        # Masking some seeds is a selection. Masking just those that did not cross is not.
        crossers_stay = not (masked & (state == "crossed")).any()
        censored_gone = not (timed.variable & (event.variable == 0)).any()
        lost = masked.any() and timed.any() and crossers_stay and censored_gone
    else:
        held = timed
        lost = (~timed.variable & (event.variable == 0)).any()
    if lost:
        raise ValueError(
            "runs that did not cross have a NaN time, and would be left out; give each the epoch to "
            "which it was watched, and for a cell without a run make `event` NaN too"
        )
    return held
