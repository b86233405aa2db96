"""What a statistic of crossing times can be given: a cube, a result of `first_crossing`, or two arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Direction, over_horizons
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs
from grokstore.stats._times import Times
from grokstore.stats._watch import over_thresholds_and_horizons


@dataclass(frozen=True)
class Source:
    """Crossing times, or a cube to read them from, and what counts as a crossing there."""

    data: xr.Dataset  # a cube, or the variables `time` and `event`
    threshold: ArrayLike | None
    variable: str
    direction: Direction

    @classmethod
    def of(
        cls,
        runs: xr.Dataset | xr.DataArray,
        event: object = None,
        threshold: ArrayLike | None = None,
        variable: str = "test_acc",
        direction: Direction = None,
    ) -> "Source":
        if isinstance(runs, xr.DataArray) and isinstance(event, xr.DataArray):
            if set(runs.dims) != set(event.dims):
                raise ValueError(
                    f"time has dimensions {runs.dims} but event has {event.dims}; select both alike"
                )
            time, event = xr.align(runs, event, join="exact", copy=False)
            name = "delay" if time.name == "delay" else "time"
            runs = time.to_dataset(name=name).assign(event=event.variable)
        elif not isinstance(runs, xr.Dataset) or event is not None:
            raise ValueError(
                "time and event must be DataArrays, such as those that first_crossing returns; or pass a "
                "cube alone, with the other arguments by name"
            )
        source = cls(runs, threshold, variable, direction)
        if source.holds_times and (threshold is not None or variable != "test_acc" or direction):
            raise ValueError("these are crossing times already; give threshold or variable to first_crossing")
        return source

    @property
    def holds_times(self) -> bool:
        return "event" in self.data and ("time" in self.data or "delay" in self.data)

    def selected(self, data: xr.Dataset) -> "Source":
        return replace(self, data=data)

    def compute(
        self, horizon: ArrayLike | None, statistic: Callable[[Times, float | None], xr.Dataset]
    ) -> xr.Dataset:
        """The statistic at each threshold and horizon. A list of either becomes a dimension."""
        if self.holds_times:
            times = Times.given(self.data["delay" if "delay" in self.data else "time"], self.data["event"])
            return over_horizons(horizon, lambda limit: statistic(times, limit))
        series = Measurements.of(Runs(self.data), self.variable, self.direction)
        return over_thresholds_and_horizons(
            series,
            self.threshold,
            self.direction,
            horizon,
            lambda watch, limit: statistic(Times.of(watch), limit),
        )


def without_event(time: object, event: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    """`event`, `a` and `b`. After a cube, which needs no `event`, the labels come one place early."""
    if isinstance(time, xr.Dataset) and event is not None:
        if a is not None and b is not None:
            raise ValueError(
                "after a cube and two labels, pass the other arguments by name, as in horizon=5000"
            )
        return None, event, b if a is None else a
    return event, a, b
