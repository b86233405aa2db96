"""The plain module, differentiated by autograd."""

from collections.abc import Iterator

import torch
from torch import Tensor

from grokstore.nn.engines.base import Engine, tile_size
from grokstore.nn.models import MODELS

TILE = 4_096


class Plain(Engine):
    """Runs the model as written. Examples go in tiles only so that a deep model fits in memory."""

    def tiles(self) -> Iterator[slice]:
        if self.model.config.model not in MODELS:  # the user's module may mix examples, as BatchNorm does
            return iter([slice(None)])
        return self.examples.tiles(tile_size(self.model, TILE))

    def backward(self) -> Tensor:
        losses = []
        for tile in self.tiles():
            part = self.examples[tile]
            loss = self.model.loss(part.tokens, part.targets) * (len(part) / len(self.examples))
            torch.autograd.backward(loss)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        for tile in self.tiles():
            yield self.model(self.examples.tokens[tile]), self.examples.targets[tile]
