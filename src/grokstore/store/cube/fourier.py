"""The order of the tokens in which a run's Fourier measures make sense, and its stored measures by order.

A stored `fve_top5` always took the tokens as 0 to p − 1. Where the task's order is that of discrete
logarithms, a run stores `fve_top5_dlog` beside it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.runs import History, Origin, metric_names
from grokstore.study.tasks import fourier_order

FVE = "fve_top5"
FVE_DLOG = "fve_top5_dlog"
FVE_NATURAL = "fve_top5_natural"
_ANY_PRIME = 7  # tells a logged run's kind of operation, when its params have no modulus


def token_order(settings: Mapping[str, Any], origin: str, tokens: int) -> NDArray[np.int64] | None:
    """The tokens in cycle order, from a run's settings or params; None if no order is known."""
    if origin == Origin.TRAINED and settings.get("dataset"):
        return None
    if "operation" not in settings:
        return np.arange(tokens)
    modulus = settings.get("modulus")
    return fourier_order(str(settings["operation"]), modulus if isinstance(modulus, int) else tokens)


def in_natural_order(settings: Mapping[str, Any], origin: str) -> bool:
    """Whether a run's stored `fve_top5` is the right one. What an imported log calls so is its author's."""
    if origin == Origin.IMPORTED:
        return True
    order = token_order(settings, origin, _ANY_PRIME)
    return order is not None and np.array_equal(order, np.arange(len(order)))


def named_by_order(history: History) -> History:
    """The history of a run in another order: `fve_top5` is in that one or NaN, beside `fve_top5_natural`."""
    if np.isnan(history[FVE]).all() and FVE_DLOG not in history.names:
        return history
    stored_as = {FVE: FVE_DLOG, FVE_NATURAL: FVE}
    names = metric_names([FVE_NATURAL, *(name for name in history.names if name != FVE_DLOG)])
    return History(
        history.epochs, np.column_stack([history[stored_as.get(name, name)] for name in names]), names
    )


def token_phases(order: NDArray[np.int64] | None, tokens: int) -> NDArray[np.float64]:
    """How far around the cycle each token lies, from 0 to 1. NaN for a token that is not on it."""
    phases = np.full(tokens, np.nan)
    if order is not None and len(order) and order.max() < tokens:
        phases[order] = np.arange(len(order)) / len(order)
    return phases
