"""A tile's summed loss, and the gradient of the mean loss with respect to its logits."""

import numpy as np
import torch
from torch import Tensor

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.vectors import Array
from grokstore.nn.network import Network

SUM = 2  # arguments of PyTorch's nll_loss
NO_IGNORED_CLASS = -100


def cross_entropy(logits: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The calls that autograd would make, without its graph."""
    logs = logits.log_softmax(1)
    loss, count = torch.ops.aten.nll_loss_forward.default(logs, targets, None, SUM, NO_IGNORED_CLASS)
    d_logs = torch.ops.aten.nll_loss_backward.default(
        logs.new_tensor(share), logs, targets, None, SUM, NO_IGNORED_CLASS, count
    )
    return loss, torch._log_softmax_backward_data(d_logs, logs, 1, logs.dtype)


@kernel("reassoc")
def _total(x: Array) -> float:
    """A loop that stores nothing may reorder its sum: it is compiled one way, wherever x lies in memory."""
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@kernel(inline=False)
def stablemax(logits: Array, targets: Array, share: float, scores: Array, d_logits: Array) -> float:
    """`losses.stablemax`, in float64. `scores` is room for one row."""
    loss = 0.0
    for r in range(len(logits)):
        row = logits[r]
        d_row = d_logits[r]
        for i in range(len(scores)):
            x = np.float64(row[i])
            scores[i] = x + 1 if x >= 0 else 1 / (1 - x)
        total = _total(scores)
        right = scores[targets[r]]
        loss += np.log(total) - np.log(right)
        # The slope of a score s is 1 from x = 0 on, and s² below, where s is less than 1.
        d_score = share / total
        for i in range(len(scores)):
            d_row[i] = d_score * min(scores[i], 1.0) ** 2
        d_row[targets[r]] = (d_score - share / right) * min(right, 1.0) ** 2
    return loss


def loss_and_gradient(model: Network, padded: Array, targets: Tensor, share: float, d_padded: Array) -> float:
    """The summed loss of padded logits. `share` times its gradient goes to d_padded."""
    name = model.config.loss
    classes = len(model.readout.weight)
    if name == "stablemax":
        return stablemax(padded, targets.numpy(), share, torch.empty(classes).double().numpy(), d_padded)
    logits = torch.from_numpy(padded)[:, :classes]
    if name == "cross-entropy":
        loss, gradient = cross_entropy(logits, targets, share)
    elif name == "cross-entropy-64":
        loss, gradient = cross_entropy(logits.double(), targets, share)
    else:
        with torch.enable_grad():
            loss = model.criterion(logits.requires_grad_(), targets, reduction="sum")
            (gradient,) = torch.autograd.grad(loss * share, logits)
    torch.from_numpy(d_padded)[:, :classes] = gradient
    return loss.item()
