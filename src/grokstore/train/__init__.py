"""Training, and loading a trained model. PyTorch is imported on first use."""

from grokstore.train.api import Outcome, train
from grokstore.train.load import load_model

__all__ = ["Outcome", "load_model", "train"]
