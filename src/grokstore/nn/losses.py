"""The training losses. Each takes logits (example, answer) and targets (example,)."""

from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.study import own_code


class Loss(Protocol):
    def __call__(self, logits: Tensor, targets: Tensor, /, *, reduction: str = "mean") -> Tensor:
        """The "mean" or the "sum" over the examples."""


def cross_entropy_64(logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    """Cross-entropy in float64, as in Nanda et al. 2023. A float32 softmax comes to round to exactly 1."""
    return F.cross_entropy(logits.double(), targets, reduction=reduction)


def stablemax(logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    """Prieto et al. 2025: cross-entropy with x + 1 for x ≥ 0, and 1 / (1 − x) below, in place of eˣ."""
    x = logits.double()
    scores = torch.where(x >= 0, x + 1, (1 - x.clamp(max=0)).reciprocal())
    losses = scores.sum(1).log() - scores.gather(1, targets[:, None])[:, 0].log()
    return losses.sum() if reduction == "sum" else losses.mean()


def squared_error(logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    """Against one-hot targets, averaged over the answers."""
    hot = targets[:, None] == torch.arange(logits.shape[1], device=logits.device)
    mean = F.mse_loss(logits, hot.to(logits.dtype))
    return mean * len(targets) if reduction == "sum" else mean


LOSSES: dict[str, Loss] = {
    "cross-entropy": F.cross_entropy,
    "cross-entropy-64": cross_entropy_64,
    "stablemax": stablemax,
    "mse": squared_error,
}


def _own(name: str, function: Loss, logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    with own_code.reporting_errors(name):
        mean = function(logits, targets)
    if not isinstance(mean, Tensor) or mean.ndim or mean.requires_grad != logits.requires_grad:
        raise GrokstoreError(f"{name} must return the mean loss, as a differentiable tensor of one number.")
    return mean * len(targets) if reduction == "sum" else mean


def loss_named(name: str) -> Loss:
    return LOSSES.get(name) or partial(_own, name, own_code.resolve(name))
