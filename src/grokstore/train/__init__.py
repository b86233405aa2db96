"""Training, and looking into a trained model. PyTorch is imported on first use."""

from grokstore.train.api import Outcome, train
from grokstore.train.inside import activations, progress_measures
from grokstore.train.load import load_model

__all__ = ["Outcome", "activations", "load_model", "progress_measures", "train"]
