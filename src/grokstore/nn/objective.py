"""What becomes of an engine's gradient before the optimiser: the user's regulariser, and freezing."""

import torch
from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.nn.data import Examples
from grokstore.nn.network import Network
from grokstore.nn.patterns import matching_tensors
from grokstore.study import own_code


def regularize(network: Network, batch: Examples) -> Tensor:
    """Add the regulariser's gradient to each weight's, and return its value."""
    name = network.config.regularizer
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    with own_code.reporting_errors(name):
        term = own_code.resolve(name)(network.module, batch.clone(), network.config)
        if isinstance(term, int | float | Tensor) and not getattr(term, "requires_grad", False):
            term = torch.as_tensor(term, dtype=weights[0].dtype, device=weights[0].device)
            if term.numel() == 1 and not term.item():  # switched off
                return term.reshape(())
        if not isinstance(term, Tensor) or term.numel() != 1 or not term.requires_grad:
            raise GrokstoreError(f"{name} must return a differentiable tensor of one number, or 0.")
        gradients = torch.autograd.grad(term, weights, allow_unused=True)
    for weight, gradient in zip(weights, gradients, strict=True):
        if gradient is not None:
            # Into new memory, of the weight's own layout: an engine's gradients may be views of its buffers.
            total = torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
            weight.grad = total.add_(gradient)
    return term.detach().reshape(())


class Frozen:
    """The tensors that `freeze` names, at their present values.

    Engines compute their gradients like any others, and those are dropped. So every engine can freeze.
    """

    def __init__(self, network: Network) -> None:
        self._tensors = list(matching_tensors(network.module, "freeze", network.config.freeze).values())
        frozen = set(map(id, self._tensors))
        if all(id(weight) in frozen for weight in network.parameters() if weight.requires_grad):
            raise GrokstoreError("freeze matches every weight, which leaves nothing to train.")
        # Only the user's code changes a tensor that has no gradient, such as a norm's running mean.
        self._values = [x.detach().clone() for x in self._tensors] if network.config.own_code else None

    def drop_gradients(self) -> None:
        for tensor in self._tensors:
            tensor.grad = None

    @torch.no_grad()
    def restore(self) -> None:
        if self._values is not None:
            for tensor, value in zip(self._tensors, self._values, strict=True):
                tensor.copy_(value)
