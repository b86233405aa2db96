"""Training, and looking into a trained model. PyTorch is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from grokstore.train.api import train
from grokstore.train.load import load_model
from grokstore.train.outcome import Outcome

if TYPE_CHECKING:
    from grokstore.train.inside import ablate, activations, progress_measures
    from grokstore.train.measuring.api import measure

__all__ = ["Outcome", "ablate", "activations", "load_model", "measure", "progress_measures", "train"]


def __getattr__(name: str) -> Any:
    """The rest needs xarray, for which a command that only trains should not wait."""
    if name == "measure":
        return importlib.import_module("grokstore.train.measuring.api").measure
    if name in __all__:
        return getattr(importlib.import_module("grokstore.train.inside"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
