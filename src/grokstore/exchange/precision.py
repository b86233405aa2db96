"""Histories at the precision of float32, in which most tools measure and TensorBoard stores."""

import numpy as np

from grokstore.runs import History


def in_float32(history: History) -> History:
    with np.errstate(over="ignore"):
        return History(history.epochs, history.values.astype(np.float32).astype(np.float64), history.names)
