"""Read a metric from a cube, and refuse a cube whose epochs were thinned, cut or rescaled.

A store's cube says, in `previous_epoch`, when each run was evaluated before each of its evaluations. A
history is whole if those links form one chain from the run's start. Other Datasets can be judged only by
signs.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from grokstore.sparse.lazy import Points, lazy_array_of
from grokstore.stats._arguments import Flags, Floats, Ints, is_accuracy, is_loss
from grokstore.stats._runs import PREVIOUS_EPOCH, Runs

_LATE_START = (
    "the start of some histories is not shown, so their {name} may have crossed earlier; "
    "select epochs from the start of training, as in slice(None, 5000)"
)
_HOLES = (
    "some evaluations of {name} are hidden or moved, as by thinning, masking or rescaling the epochs, so "
    "crossings and relapses can be missed; keep the stored epochs, all of them up to a common end as in "
    "slice(None, 5000), and convert or thin the result instead"
)
_MASKED = (
    "{name} is NaN at some of its run's evaluations, as after masking, shifting or smoothing it, so "
    "crossings and relapses can be missed; give it a value at each, as with rolling(..., min_periods=1), "
    'or pass cube[["{name}"]] to have it taken as a bare history'
)
_OVERRUN = (
    "{name} goes on changing after `last_epoch`, as after stretching the epochs or smoothing; keep the "
    "stored epochs, and mask a smoothed metric with .where(cube.epoch <= cube.last_epoch)"
)
_FILLED = (
    "{name} seems to have been filled where it was not measured, as by fillna, which invents crossings and "
    "relapses; leave NaN where nothing was measured"
)
_LATE_SHARE = 0.01  # a bare history that starts within this share of its length has lost nothing


class Reading(NamedTuple):
    points: Points
    shown_to: Floats  # (run,), the epoch after which the selection hides the run; infinite if it does not


def read_metric(runs: Runs, name: str) -> Reading:
    """The values of a metric at the epochs at which it was measured."""
    shown = runs.cells.points(runs.cube[name], runs.epochs)
    if _is_untouched(runs, name):
        return Reading(shown, np.full(len(runs), np.inf))
    if PREVIOUS_EPOCH not in runs.cube:
        return _read_by_signs(runs, name, shown)
    own_grid = f"{PREVIOUS_EPOCH}_{name}"
    evaluations = _evaluations(runs, PREVIOUS_EPOCH)
    if own_grid in runs.cube:
        grid = _evaluations(runs, own_grid)
        # After `concat`, runs from a cube without this variable follow their common grid.
        grid = _joined(grid, evaluations.only(~_has_any(runs, grid)[evaluations.run]))
    else:
        grid = evaluations
    shown_to = _shown_to(runs, name, evaluations)
    _check_chain(runs, name, grid)
    if not same_places(shown, grid):
        shown, shown_to = _on_grid(runs, name, shown, grid, shown_to)
    return Reading(shown, shown_to)


def _is_untouched(runs: Runs, name: str) -> bool:
    """Whether the metric is still a store's own lazy array with all its epochs, and so needs no check."""
    variable = runs.cube[name].variable
    lazy = lazy_array_of(variable)
    if lazy is None or "epoch" not in variable.dims:
        return False
    return lazy.shows_whole_rows(variable.dims.index("epoch"), runs.epochs)


def _evaluations(runs: Runs, variable: str) -> Points:
    """Each evaluation with the epoch of the one before, less the entries that `fillna` has added."""
    points = runs.cells.points(runs.cube[variable], runs.epochs)
    if _linked(points).all():
        return points
    # A real entry repeats no other's value. If it equals the filler, a later entry points back at it.
    values, codes = np.unique(points.value, return_inverse=True)
    _, entry, counts = np.unique(
        points.run.astype(np.int64) * len(values) + codes, return_inverse=True, return_counts=True
    )
    repeated = counts[entry] > 1
    earlier = Points(points.run, points.value.astype(np.float64), points.value).only(~repeated)
    confirmed = _among(points, earlier) | (points.epoch == runs.last_epoch[points.run])
    possible = (points.value < points.epoch) & (points.epoch <= runs.last_epoch[points.run])
    if len(np.unique(points.value[repeated | ~possible])) > 1:  # no single filler explains them
        return points
    return points.only(possible & (confirmed | ~repeated))


def _starts(points: Points) -> Flags:
    """The first point of each run."""
    return np.asarray(np.diff(points.run, prepend=-1) != 0)


def _linked(evaluations: Points) -> Flags:
    """The evaluations whose previous epoch is that of the one shown before. A run's first has -inf."""
    before = np.roll(evaluations.epoch, 1)
    before[_starts(evaluations)] = -np.inf
    return np.asarray(evaluations.value == before)


def _check_chain(runs: Runs, name: str, evaluations: Points) -> None:
    broken = ~_linked(evaluations)
    if broken.any():
        only_starts = _starts(evaluations)[broken].all()
        raise ValueError((_LATE_START if only_starts else _HOLES).format(name=name))
    if (evaluations.epoch > runs.last_epoch[evaluations.run]).any():
        raise ValueError(_HOLES.format(name=name))


def _shown_to(runs: Runs, name: str, evaluations: Points) -> Floats:
    """The epoch at which a selection cuts each run short, or infinity. Refuses cuts at unlike epochs.

    Hiding evaluations is sound only if it ends all runs at one epoch.
    """
    last_shown = _last_epochs(runs, evaluations)
    end = last_shown.max(initial=-1)
    cut = last_shown < runs.last_epoch
    if (cut & (runs.last_epoch <= end)).any():
        _check_chain(runs, name, evaluations)
        raise ValueError(_HOLES.format(name=name))
    return np.where(cut, last_shown, np.inf)


def _on_grid(runs: Runs, name: str, shown: Points, grid: Points, shown_to: Floats) -> Reading:
    """Leave out the values where nothing was measured. The rest must fill the grid, up to a common end."""
    kept = shown.only(_among(shown, grid))
    filler = np.unique(shown.value[~_among(shown, grid)])
    if len(filler) == 1:  # a run that has nothing but that value never measured the metric
        differs = np.bincount(kept.run[kept.value != filler[0]], minlength=len(runs)) > 0
        kept = kept.only(differs[kept.run])
    elif (_has_any(runs, shown) & _has_any(runs, grid) & ~_has_any(runs, kept)).any():
        raise ValueError(_MASKED.format(name=name))
    # A run need not have measured the metric at all, and its last row may only mark its end.
    hidden = grid.only(~_among(grid, kept) & _has_any(runs, kept)[grid.run])
    hidden = hidden.only(hidden.epoch < runs.diverged_at[hidden.run])
    end = kept.epoch.max(initial=-1)
    if (hidden.epoch > end).all():
        cut = _has_any(runs, hidden)
        return Reading(kept, np.where(cut, _last_epochs(runs, kept), shown_to))
    for other in runs.cube.data_vars:  # a variable of the user's own follows the metric it was made from
        if str(other).startswith(f"{PREVIOUS_EPOCH}_") and f"{PREVIOUS_EPOCH}_{name}" not in runs.cube:
            other_grid = _evaluations(runs, str(other))
            if same_places(shown, other_grid) and _linked(other_grid).all():
                return Reading(shown, shown_to)
    raise ValueError(_MASKED.format(name=name))


def _read_by_signs(runs: Runs, name: str, shown: Points) -> Reading:
    """Read a metric without `previous_epoch`, refusing values that look thinned, filled or rescaled."""
    run, epoch, value = shown
    follows = run[1:] == run[:-1]
    trained = epoch <= runs.last_epoch[run]
    # Filling leaves one value after the end of a run. Stretched epochs leave its curve there.
    if (follows & ~trained[:-1] & (value[1:] != value[:-1])).any():
        raise ValueError(_OVERRUN.format(name=name))
    first = np.flatnonzero(_starts(shown))
    step = np.append(np.where(follows, np.diff(epoch), 0), 0)[first]
    step = np.where(step > 0, step, step.max(initial=0))
    if (epoch[first] > np.maximum(step + 1, _LATE_SHARE * runs.last_epoch[run[first]])).any():
        raise ValueError(_LATE_START.format(name=name))
    axis_end = runs.epochs.max(initial=-1)
    if not np.isin(runs.last_epoch[runs.last_epoch <= axis_end], runs.epochs).all():
        raise ValueError(_HOLES.format(name=name))
    if (runs.epochs % 1).any() and not (runs.last_epoch % 1).any() and (runs.last_epoch > axis_end).any():
        raise ValueError(_HOLES.format(name=name))
    # Accuracy is often exactly 0 early on, and a loss can round to 0, but neither gets there in one step
    # and then stays or returns.
    if is_accuracy(name):
        height = 0.5
    elif is_loss(name):
        height = 0.01
    else:
        height = np.inf
    zero = follows & trained[1:] & (value[1:] == 0)
    drops = np.flatnonzero(zero & (value[:-1] >= height))
    if np.append(zero, False)[drops + 1].any() or (np.diff(run[drops]) == 0).any():
        raise ValueError(_FILLED.format(name=name))
    lazy = runs.cells.lazy_rows(runs.cube[name])
    if lazy is not None and lazy.skips_values(runs.epochs):  # a store's metric knows until it is loaded
        raise ValueError(_HOLES.format(name=name))
    end = runs.last_shown_epoch()
    return Reading(shown.only(trained), np.where(runs.last_epoch > end, end, np.inf))


def _has_any(runs: Runs, points: Points) -> Flags:
    return np.bincount(points.run, minlength=len(runs)) > 0


def _last_epochs(runs: Runs, points: Points) -> Floats:
    """Each run's last epoch among the points, or -1."""
    last = np.full(len(runs), -1.0)
    ends = np.diff(points.run, append=-1) != 0
    last[points.run[ends]] = points.epoch[ends]
    return last


def same_places(points: Points, others: Points) -> bool:
    return np.array_equal(points.run, others.run) and np.array_equal(points.epoch, others.epoch)


def _among(points: Points, others: Points) -> Flags:
    """The points at whose run and epoch one of the others lies."""
    axis = np.union1d(pd.unique(points.epoch), pd.unique(others.epoch))

    def places(of: Points) -> Ints:
        return of.run.astype(np.int64) * len(axis) + axis.searchsorted(of.epoch)

    return np.isin(places(points), places(others))


def _joined(points: Points, others: Points) -> Points:
    """The points of two sets of runs together."""
    if not len(others.run):
        return points
    run = np.concatenate([points.run, others.run])
    epoch = np.concatenate([points.epoch, others.epoch])
    value = np.concatenate([points.value, others.value])
    order = np.argsort(run, kind="stable")
    return Points(run[order], epoch[order], value[order])
