"""A metric as a cube shows it, held against what its runs measured.

A store's cube knows the latter: an attribute of its `run_id` carries the runs' histories, wherever xarray
keeps attributes. Other cubes are judged by signs alone.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.stats._arguments import Flags, Floats, Ints, is_accuracy, is_loss
from grokstore.stats._sparse import BLOCK, Cells, backing

LATE_START = (
    "the start of some histories is not shown, so their {name} may have crossed earlier; "
    "select epochs from the start of training, as in slice(None, 5000)"
)
HOLES = (
    "some evaluations of {name} are hidden, as by thinning or masking epochs, so crossings and relapses can "
    "be missed, above all a stopped run's last; keep every epoch up to a common end, as in slice(None, 5000)"
)
RELABELLED = (
    "the epochs are not those at which {name} was measured, as after rescaling or interpolating them, so "
    "they do not match `last_epoch` and `horizon`; keep the stored epochs, and convert the result instead"
)
OVERRUN = (
    "{name} goes on changing after `last_epoch`, as after stretching the epochs or smoothing; keep the "
    "stored epochs, and mask a smoothed metric with .where(cube.epoch <= cube.last_epoch)"
)
FILLED = (
    "{name} has one value wherever its run was not evaluated, as after fillna, which invents crossings and "
    "relapses; leave NaN where nothing was measured"
)
EDITED = (
    "{name} differs from the stored values, as after smoothing, shifting or filling it; if that is meant, "
    'drop the link to them with cube.drop_vars("run_id")'
)
ZEROS = (
    "{name} drops to exactly 0, as after fillna(0), which invents crossings and relapses; leave NaN where "
    "nothing was measured"
)


class StoredHistory(Protocol):
    """A run's evaluations. A metric that it lacks is all NaN."""

    @property
    def epochs(self) -> Ints: ...

    @property
    def names(self) -> Sequence[str]: ...

    def __getitem__(self, metric: str) -> Floats: ...


class Points(NamedTuple):
    """Measurements, in order of run and then of epoch."""

    run: Ints
    epoch: Floats
    value: NDArray[np.floating[Any]]

    def only(self, mask: Flags) -> "Points":
        return self if mask.all() else Points(self.run[mask], self.epoch[mask], self.value[mask])


class Reading(NamedTuple):
    points: Points
    shown_to: float  # the epoch after which measurements are hidden; infinite if none is
    doubt: str  # why statistics of these points may be wrong, or ""


class Measured:
    """The history of each run, or None where it is not known."""

    def __init__(self, histories: Sequence[StoredHistory | None]) -> None:
        self.histories = histories
        self._known = {row: history for row, history in enumerate(histories) if history}

    @cached_property
    def _evaluations(self) -> tuple[Ints, Floats]:
        epochs = [history.epochs for history in self._known.values()]
        return np.repeat(list(self._known), list(map(len, epochs))), np.concatenate(epochs, dtype=np.float64)

    def points(self, name: str) -> Points | None:
        if not any(name in history.names for history in self._known.values()):
            return None  # no history, or a variable that was added to the cube
        value = np.concatenate([history[name] for history in self._known.values()])
        return Points(*self._evaluations, value).only(~np.isnan(value))


def read(
    array: xr.DataArray, cells: Cells, epochs: Floats, last_epoch: Floats, measured: Measured
) -> Reading:
    """The values of a metric that were really measured, as far as the cube shows them."""
    name, histories = str(array.name), measured.histories
    stored = measured.points(name)
    if stored is not None and (origin := _untouched(array, cells, epochs, histories)):
        kept = np.ones(len(stored.epoch), bool) if origin.every_epoch else _among(stored.epoch, epochs)
        reading = _compare(stored, kept, epochs)
    else:
        shown = _shown(array, cells, epochs)
        within = shown.only(shown.epoch <= last_epoch[shown.run])
        reading = Reading(within, np.inf, "")
        if stored is not None:
            reading = _verify(stored, shown, epochs)
        if stored is None or not all(histories):
            doubt = _lost_epochs(histories, epochs) or _filled(within, histories)
            doubt = doubt or _signs(shown, epochs, last_epoch, histories, name)
            reading = Reading(within, reading.shown_to, reading.doubt or doubt)
        elif reading.doubt:
            reading = reading._replace(points=within)
    return reading._replace(doubt=reading.doubt.format(name=name))


def _untouched(
    array: xr.DataArray, cells: Cells, epochs: Floats, histories: Sequence[StoredHistory | None]
) -> Any:
    """The array's origin, if it is still a lazy selection from these histories and need not be read."""
    if "epoch" not in array.dims or not hasattr(backing(array.variable), "origin"):
        return None
    rows = array.variable.isel(cells.points(array.dims))
    origin = backing(rows.transpose(..., "epoch")).origin()
    same = (
        origin
        and origin.metric == array.name
        and np.array_equal(origin.epochs, epochs)
        and all(theirs is ours for theirs, ours in zip(origin.histories, histories, strict=True))
    )
    return origin if same else None


def _shown(array: xr.DataArray, cells: Cells, epochs: Floats) -> Points:
    step = max(1, BLOCK // max(1, len(epochs)))
    parts = []
    for start in range(0, max(1, len(cells)), step):
        block = cells.gather(array, slice(start, start + step))
        block = block if "epoch" in array.dims else block[:, None]
        run, column = np.nonzero(~np.isnan(block))
        parts.append((run + start, epochs[column], block[run, column]))
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def _among(values: NDArray[Any], ordered: NDArray[Any]) -> Flags:
    if not len(ordered):
        return np.zeros(len(values), bool)
    if values.dtype == np.float64 and np.array_equal(ordered, whole := ordered.astype(np.int64)):
        integers = values.astype(np.int64)  # NumPy looks whole numbers up in a table
        return np.asarray(np.isin(integers, whole) & (integers == values))
    return np.asarray(ordered[ordered[:-1].searchsorted(values)] == values)


def _compare(stored: Points, kept: Flags, epochs: Floats) -> Reading:
    """Hiding evaluations is sound only if it ends all runs at one epoch."""
    points = stored.only(kept)
    if points is stored:
        return Reading(points, np.inf, "")
    hidden = stored.epoch[~kept].min()
    if hidden < epochs.min(initial=np.inf) and len(epochs):
        return Reading(points, np.inf, LATE_START)
    if hidden <= points.epoch.max(initial=-1):
        return Reading(points, np.inf, LATE_START if hidden < points.epoch.min() else HOLES)
    if hidden < epochs.max(initial=-1) and hidden not in epochs:  # thinned until only their start is left
        return Reading(points, np.inf, HOLES)
    return Reading(points, epochs[epochs < hidden].max(initial=-1), "")


def _verify(stored: Points, shown: Points, epochs: Floats) -> Reading:
    """Values where nothing was measured were filled in, and are left out. The rest must be as stored."""
    axis = np.union1d(epochs, stored.epoch)
    wanted, there = (each.run * len(axis) + axis.searchsorted(each.epoch) for each in (stored, shown))
    kept = _among(wanted, there)
    value = shown.value[there.searchsorted(wanted[kept])]
    reading = _compare(stored, kept, epochs)
    edited = not np.array_equal(value, reading.points.value.astype(value.dtype))
    if len(value) < len(there) and not _among(stored.epoch, epochs).all() and (edited or not len(value)):
        return reading._replace(doubt=RELABELLED)
    if edited:
        return reading._replace(doubt=EDITED)
    return reading._replace(points=reading.points._replace(value=value))


def _lost_epochs(histories: Sequence[StoredHistory | None], epochs: Floats) -> str:
    """For a variable of the user's own, all that is known is when its runs were evaluated."""
    evaluated = np.concatenate([np.zeros(0), *(history.epochs for history in histories if history)])
    if _among(evaluated[evaluated <= epochs.max(initial=-1)], epochs).all():
        return ""
    return LATE_START if evaluated.min() < epochs.min() else HOLES


def _filled(shown: Points, histories: Sequence[StoredHistory | None]) -> str:
    """A variable of the user's own may have been measured at other epochs, but hardly with one result."""
    edges = shown.run.searchsorted(np.arange(len(histories) + 1))
    extra = [
        shown.value[start:stop][~np.isin(shown.epoch[start:stop], history.epochs)]
        for history, start, stop in zip(histories, edges, edges[1:], strict=False)
        if history
    ]
    return FILLED if len(np.unique(np.concatenate([np.zeros(0), *extra]))) == 1 else ""


def _signs(
    shown: Points, epochs: Floats, last_epoch: Floats, histories: Sequence[StoredHistory | None], name: str
) -> str:
    """What gives a changed cube away when its histories are not known."""
    run, epoch, value = shown
    follows, trained = run[1:] == run[:-1], epoch <= last_epoch[run]
    # Filling leaves one value after the end of a run. Stretched epochs leave its curve there.
    if (follows & ~trained[:-1] & (value[1:] != value[:-1])).any():
        return OVERRUN
    if not _among(last_epoch[(last_epoch <= epochs.max(initial=-1)) & (last_epoch >= 0)], epochs).all():
        return LATE_START if last_epoch.min() < epochs.min() else HOLES
    if len(epochs) and (epochs % 1).any() and not (last_epoch % 1).any() and last_epoch.max() > epochs.max():
        return RELABELLED
    first = np.flatnonzero(np.diff(run, prepend=-1))
    first = first[[histories[row] is None for row in run[first].tolist()]] if len(first) else first
    step = np.append(np.where(follows, np.diff(epoch), 0), 0)[first]
    if (epoch[first] > step + 1).any():
        return LATE_START
    # Accuracy is often exactly 0 early on, and a loss can round to 0, but neither gets there in one step
    # and then stays or returns.
    height = 0.5 if is_accuracy(name) else 0.01 if is_loss(name) else np.inf
    zero = follows & trained[1:] & (value[1:] == 0)
    drops = np.flatnonzero(zero & (value[:-1] >= height))
    twice = np.append(zero, False)[drops + 1].any() or (np.diff(run[drops]) == 0).any()
    return ZEROS if twice else ""
