"""A task's examples, and their split into a training and a held-out set."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.study import Config, own_code, tasks
from grokstore.study.config import MAX_MODULUS, is_own


@dataclass(frozen=True, eq=False)
class Examples:
    """Questions "a b =" with their answers. The token for "=" is the number of symbols."""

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


def answers(config: Config) -> tasks.Table:
    """The task's table over (a, b), with −1 where there is no answer."""
    if not is_own(name := config.operation):
        return tasks.table(name, config.modulus)
    with own_code.reporting_errors(name):
        table = np.asarray(own_code.resolve(name)(config))
    n = len(table) if table.ndim else 0
    if table.shape != (n, n) or not 2 <= n <= MAX_MODULUS or table.dtype.kind not in "iu":
        raise GrokstoreError(
            f"{name} must return an n × n table of whole numbers, with n from 2 to {MAX_MODULUS:,}, "
            f"but gave {table.dtype} of shape {table.shape}."
        )
    if table.min() < -1 or table.max() >= n or not int(config.train_fraction * (table >= 0).sum()):
        raise GrokstoreError(f"{name} must give answers from 0 to {n - 1}, or -1, and enough to train on.")
    return table.astype(np.int64)


def symbols(config: Config) -> int:
    """How many values a, b and the answer can take."""
    return len(answers(config)) if is_own(config.operation) else config.symbols


def split(config: Config, partition: int) -> tuple[Examples, Examples]:
    """The training and held-out examples: the defined pairs, `a` outermost, shuffled by the partition."""
    table = torch.tensor(answers(config), device="cpu")
    n, order = len(table), (table.flatten() >= 0).nonzero()[:, 0].tolist()
    random.Random(partition).shuffle(order)
    pairs = torch.tensor(order, device="cpu")
    a, b = pairs // n, pairs % n
    examples = Examples(torch.stack([a, b, torch.full_like(a, n)], dim=1), table[a, b])
    size = int(config.train_fraction * len(examples))
    return examples[:size], examples[size:]


class Batches:
    """Mini-batches. Each pass over the examples has its own shuffle, so any update can be found again."""

    def __init__(self, examples: Examples, size: int, seed: int) -> None:
        self._examples, self._size, self._seed = examples, size, seed
        self._pass, self._shuffled = -1, examples

    def __getitem__(self, updates_made: int) -> Examples:
        number, batch = divmod(updates_made, -(-len(self._examples) // self._size))
        if number != self._pass:
            order = list(range(len(self._examples)))
            random.Random(f"{self._seed}/{number}").shuffle(order)
            self._pass, self._shuffled = number, self._examples[self._examples.targets.new_tensor(order)]
        return self._shuffled[batch * self._size : (batch + 1) * self._size]
