"""The runs that a cube holds, and the facts that have one value for each. Every statistic starts here."""

import operator
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from grokstore.sparse.cells import Cells
from grokstore.sparse.lazy import Points
from grokstore.stats._arguments import Flags, Floats, quoted
from grokstore.stats._horizons import group_codes, longest_in

PER_RUN = ("present", "status", "last_epoch", "horizon")
PREVIOUS_EPOCH = "previous_epoch"
_NO_METRICS = (*PER_RUN, "horizon_inferred", "early_stop", "diverged_at", "group_threshold")


class Runs:
    """The present cells of a cube, of any selection from it, or of a Dataset of bare histories."""

    def __init__(self, cube: xr.Dataset) -> None:
        self.cube = _with_epochs_in_order(_as_cube(cube))
        self.epochs: Floats = self.cube["epoch"].values.astype(np.float64)
        present = self.cube["present"]
        if present.dtype != bool:  # `where` turns flags into floats, and can spread them along epoch
            present = present == 1
        masked = "epoch" in present.dims
        self.cells = Cells.where(present.any("epoch") if masked else present)
        self._unmasked = self.cells.gather(present) if masked else None
        # Filling a masked cube can make a cell present, but leaves a number for its status.
        real = np.array([isinstance(status, str) for status in self.field("status")], bool)
        self.cells = self.cells.only(real)
        if self._unmasked is not None:
            self._unmasked = self._unmasked[real]
        self.status = self.field("status")
        self.last_epoch: Floats = self.field("last_epoch").astype(np.float64)
        self.inferred: Flags = self.field("horizon_inferred", False) == 1
        self.first_read: Points | None = None  # the first metric that was read from the cube

    def __len__(self) -> int:
        return len(self.cells)

    def field(self, name: str, default: Any = None) -> NDArray[Any]:
        """A variable or coordinate that has one value for each run."""
        if name not in self.cube.variables:
            return np.full(len(self), default)
        values = self.cells.gather(self.cube[name])
        if values.ndim == 1 or not len(self):
            return values.ravel()
        known = pd.notna(values) if self._unmasked is None else pd.notna(values) & self._unmasked
        return np.asarray(values[np.arange(len(self)), known.argmax(axis=1)])

    def last_shown_epoch(self) -> Floats:
        """For each run, the last epoch on the axis at which it is not masked."""
        if self._unmasked is None:
            return np.full(len(self), self.epochs.max(initial=-1))
        return np.asarray(np.where(self._unmasked, self.epochs, -1).max(axis=1, initial=-1))

    @cached_property
    def horizon(self) -> Floats:
        """Each run's horizon. A log without one of its own takes its group's longest."""
        own = self.field("horizon").astype(np.float64)
        return np.where(self.inferred, longest_in(group_codes(self.cells), own), own)

    @cached_property
    def diverged_at(self) -> Floats:
        """The epoch at which each run diverged; infinite if it did not."""
        epoch = np.fmin(self.field("diverged_at", np.nan).astype(np.float64), self.last_epoch)
        return np.where(self.status == "diverged", epoch, np.inf)

    @cached_property
    def metrics(self) -> list[str]:
        """The names of the variables that have a value at each evaluation."""
        return [
            str(name)
            for name, array in self.cube.data_vars.items()
            if array.dtype.kind == "f" and set(array.dims) - {"epoch"} == set(self.cells.sizes)
            if name not in _NO_METRICS and not str(name).startswith(PREVIOUS_EPOCH)
        ]


def _as_cube(source: xr.Dataset) -> xr.Dataset:
    """The cube itself, or bare histories with the variables of a cube added."""
    needed = (*PER_RUN, "epoch")
    if isinstance(source, xr.Dataset) and source.variables.keys() & needed == {"epoch"}:
        source = _describe_histories(source)
    absent = [name for name in needed if not isinstance(source, xr.Dataset) or name not in source.variables]
    if absent:
        raise ValueError(
            f"expected a cube, but this has no {quoted(absent)}; pass the Dataset from store.cube() or "
            "a selection of it, not one variable or a reduction; or a Dataset that holds only metrics, "
            "along a coordinate 'epoch'"
        )
    return source


def _describe_histories(curves: xr.Dataset) -> xr.Dataset:
    """Add the variables of a cube to a Dataset that has only metrics.

    A bare history ends at its last value, and was meant to reach the last epoch of any.
    """
    histories = [array for array in curves.data_vars.values() if "epoch" in array.dims]
    if not histories:
        return curves
    measured = reduce(operator.or_, (array.notnull() for array in histories))
    last = curves["epoch"].where(measured).reduce(np.fmax.reduce, "epoch", initial=np.nan)
    return curves.assign(
        present=last.notnull(), status="complete", last_epoch=last, horizon=last.max(), horizon_inferred=True
    )


def _with_epochs_in_order(cube: xr.Dataset) -> xr.Dataset:
    """The cube with `epoch` as a dimension whose labels rise."""
    epoch = cube["epoch"]
    if epoch.dtype.kind not in "iuf" or not np.isfinite(epoch.values).all():
        raise ValueError("the coordinate 'epoch' must hold finite numbers; keep the stored epochs")
    if not epoch.ndim:
        return cube.drop_vars("epoch").assign_coords(epoch=[epoch.item()])
    if "epoch" not in cube.dims:
        raise ValueError(
            f"'epoch' is no longer a dimension, but varies along {quoted(epoch.dims)}; undo "
            "that, as with swap_dims or unstack, and convert the result instead"
        )
    if len(np.unique(epoch.values)) < epoch.size:
        raise ValueError('some epochs appear twice; keep one of each, with drop_duplicates("epoch")')
    rising = (np.diff(epoch.values.astype(np.float64)) > 0).all()
    return cube if rising else cube.sortby("epoch")
