"""Choose a model's tensors by patterns of their names in a checkpoint, for `freeze` and `rewind`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import Tensor, nn

from grokstore.errors import GrokstoreError
from grokstore.text import listing, suggestion


def matching_tensors(model: nn.Module, key: str, patterns: Iterable[str]) -> dict[str, Tensor]:
    """The tensors that the patterns of this setting match. A tied one comes under each of its names."""
    tensors: dict[str, Tensor] = model.state_dict(keep_vars=True)
    chosen: set[int] = set()
    for pattern in patterns:
        matched = [tensor for name, tensor in tensors.items() if fnmatchcase(name, pattern)]
        if not matched:
            raise GrokstoreError(
                f"the {key} pattern {pattern!r} matches no tensor.{suggestion(pattern, tensors)} "
                f"The model has: {listing(tensors, most=40)}."
            )
        chosen.update(map(id, matched))
    return {name: tensor for name, tensor in tensors.items() if id(tensor) in chosen}
