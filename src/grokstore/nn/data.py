"""The modular-arithmetic task and its split."""

import operator
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from grokstore.study import Config

OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@dataclass(frozen=True, eq=False)
class Examples:
    """Questions "a b =" with their answers. The token for "=" is the modulus."""

    tokens: Tensor  # (example, 3)
    targets: Tensor  # (example,)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, which: slice | Tensor) -> "Examples":
        return Examples(self.tokens[which], self.targets[which])

    def to(self, device: str) -> "Examples":
        return Examples(self.tokens.to(device), self.targets.to(device))

    def tiles(self, limit: int) -> Iterator[slice]:
        """Cut the examples into the fewest near-equal runs of at most `limit`."""
        count = -(-len(self) // limit)
        return (slice(len(self) * i // count, len(self) * (i + 1) // count) for i in range(count))


def split(config: Config, partition: int) -> tuple[Examples, Examples]:
    """The training and held-out examples: all pairs, `a` outermost, shuffled by the partition seed."""
    p = config.modulus
    order = list(range(p * p))
    random.Random(partition).shuffle(order)
    pairs = torch.tensor(order, device="cpu")
    a, b = pairs // p, pairs % p
    examples = Examples(
        torch.stack([a, b, torch.full_like(a, p)], dim=1), OPERATIONS[config.operation](a, b) % p
    )
    return examples[: config.train_size], examples[config.train_size :]
