"""Training. This is the only part of grokstore that loads torch, and it does so on first use."""

from grokstore.train.api import Outcome, train
from grokstore.train.load import load_model

__all__ = ["Outcome", "load_model", "train"]
