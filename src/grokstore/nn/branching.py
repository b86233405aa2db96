"""The step from a parent's weights to its branch's, and the check that it can be made."""

from collections.abc import Mapping

import torch
from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.nn import models
from grokstore.nn.network import Network
from grokstore.study import Trajectory


@torch.no_grad()
def rewind(tensors: Mapping[str, Tensor], trajectory: Trajectory) -> None:
    """Put these tensors back to their values at epoch 0."""
    if tensors:
        first = models.seeded(trajectory.config.at(1), trajectory.depth, trajectory.seed).module.state_dict()
        for name, tensor in tensors.items():
            tensor.copy_(first[name])


def require_same_shapes(parent: Network, branch: Network) -> None:
    """Refuse a branch whose model cannot take its parent's weights."""
    _require_equal("the shape of an input", parent.shape.inputs, branch.shape.inputs)
    _require_equal("the number of classes", parent.shape.classes, branch.shape.classes)
    before = {name: tuple(tensor.shape) for name, tensor in parent.module.state_dict().items()}
    after = {name: tuple(tensor.shape) for name, tensor in branch.module.state_dict().items()}
    for name in before | after:
        _require_equal(name, before.get(name, "absent"), after.get(name, "absent"))


def _require_equal(what: str, before: object, after: object) -> None:
    if before != after:
        raise GrokstoreError(
            f"a branch cannot change a shape, but {what} is {before} before it and {after} after."
        )
