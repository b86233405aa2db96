"""Whether a log's "nan" is a loss that broke or a gap. `grokstore.runs.divergence` decides the rest."""

import math
from collections.abc import Mapping

from grokstore.exchange.logs.numbers import is_nan
from grokstore.exchange.logs.steps import Steps
from grokstore.runs import LossEnd, divergence
from grokstore.study import Protocol

Curves = Mapping[str, Mapping[int, float]]  # by metric, then by step

_LOSSES = ("train_loss", "test_loss")
_HIGHEST_CHANCE = 0.5  # that of two classes, as in parity
_ABOVE_CHANCE = 0.1


def diverged_at(steps: Steps, columns: Mapping[str, str], curves: Curves) -> tuple[int | None, int]:
    """The step from which the run has diverged, or None; and the last step at which it logged anything."""
    end = max(max(curve, default=0) for curve in curves.values())
    losses = {role: dict(curves[role]) for role in _LOSSES if role in curves}
    for role, loss in losses.items():
        nans = _closing_nans(steps, columns[role], loss)
        if nans and not _goes_on_working(curves, nans[0]) and not _is_padding(steps, columns, curves, nans):
            loss |= dict.fromkeys(nans, math.nan)
            end = max(end, nans[-1])
    return divergence(map(LossEnd.of, losses.values()), end), end


def _nan_steps(steps: Steps, column: str) -> set[int]:
    cells = steps.sheet.columns[column]
    return {step for row, step in steps.of_row.items() if is_nan(cells.get(row))}


def _closing_nans(steps: Steps, column: str, loss: Mapping[int, float]) -> list[int]:
    """The steps of the NaNs with which a loss ends, unless it came back from as many before."""
    nans = _nan_steps(steps, column) - loss.keys()
    stretch: list[int] = []
    longest_gap = 0
    for step in sorted(nans | loss.keys()):
        if step in nans:
            stretch.append(step)
        else:
            longest_gap = max(longest_gap, len(stretch))
            stretch = []
    return stretch if len(stretch) > longest_gap else []


def _is_padding(steps: Steps, columns: Mapping[str, str], curves: Curves, nans: list[int]) -> bool:
    """Whether a run that had generalised was stopped, and the rest of its table filled with NaN."""
    accuracy = curves.get("test_acc")
    if not accuracy or len(nans) < 2 or accuracy[max(accuracy)] <= Protocol.threshold:
        return False
    return _nan_steps(steps, columns["test_acc"]).issuperset(nans)


def _goes_on_working(curves: Curves, since: int) -> bool:
    """Whether the model is evidently sound after a step. One whose weights are NaN can only guess.

    Arrays, and many scripts, write NaN where they measured nothing.
    """
    for role in _LOSSES:
        if any(step > since and math.isfinite(value) for step, value in curves.get(role, {}).items()):
            return True
    accuracies = [curve for role in ("train_acc", "test_acc") if (curve := curves.get(role))]
    chance = min([_HIGHEST_CHANCE, *(curve[min(curve)] for curve in accuracies)])
    return any(max(curve) >= since and curve[max(curve)] > chance + _ABOVE_CHANCE for curve in accuracies)
