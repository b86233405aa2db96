"""A task's examples as tensors, and their split into a training and a held-out set."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.study import Config, datasets, own_code, tasks
from grokstore.study.parity import parity_task
from grokstore.study.setting_types import is_own
from grokstore.study.tables import Table
from grokstore.study.tasks import Shape, Task


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs with their classes. For a table each input is the tokens (a, b, "=")."""

    tokens: Tensor  # (example, ...): the inputs, even where they are features
    targets: Tensor  # (example,)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, which: slice | Tensor) -> "Examples":
        return Examples(self.tokens[which], self.targets[which])

    def to(self, device: str) -> "Examples":
        return Examples(self.tokens.to(device), self.targets.to(device))

    def clone(self) -> "Examples":
        return Examples(self.tokens.clone(), self.targets.clone())

    def tiles(self, limit: int) -> Iterator[slice]:
        """Cut the examples into the fewest near-equal runs of at most `limit`."""
        count = math.ceil(len(self) / limit)
        return (slice(len(self) * i // count, len(self) * (i + 1) // count) for i in range(count))


def answers(config: Config) -> Table:
    """The task's table over (a, b), with −1 where there is no answer."""
    name = config.operation
    if not is_own(name):
        return tasks.table(name, config.modulus)
    with own_code.reporting_errors(name):
        table = own_code.resolve(name)(config)
    try:
        return tasks.checked_table(name, table)
    except ValueError as error:
        raise GrokstoreError(f"{error}.") from None


def _listed_task(config: Config) -> Task:
    """The task of a table or of the user's data, whose examples are the same for every partition."""
    if config.dataset:
        return datasets.load(config)
    if is_own(config.operation):
        return Task.of_table(answers(config))
    return tasks.table_task(config.operation, config.modulus)


def task_shape(config: Config) -> Shape:
    """The true shape of a config's task. Only the user's own table has to be made for it."""
    return _listed_task(config).shape if is_own(config.operation) else config.shape


def _shuffled_task(config: Config, partition: int) -> tuple[Task, list[int]]:
    """A config's task, and the order in which the partition draws its examples."""
    if config.dataset == "parity":  # too many to list, so they are made in that order
        task = parity_task(config.bits, config.parity_bits, config.train_examples, partition)
        return task, list(range(task.shape.examples))
    task = _listed_task(config)
    order = list(range(task.shape.examples))
    random.Random(partition).shuffle(order)
    return task, order


def split(config: Config, partition: int) -> tuple[Examples, Examples]:
    """The training and the held-out examples: the task's, shuffled by the partition and cut in two.

    Where the task has its own test set, that is held out whatever the partition.
    """
    task, order = _shuffled_task(config, partition)
    try:
        size = config.training_size(task.shape)
    except ValueError as error:
        raise GrokstoreError(f"{error}.") from None
    train = _examples(task, order[:size])
    test_set = list(range(task.shape.examples, len(task.targets)))
    held_out = _examples(task, test_set or order[size:])
    if config.label_noise:
        train = _with_label_noise(train, config.label_noise, task.shape.classes, partition)
    return train, held_out


def _examples(task: Task, rows: list[int]) -> Examples:
    return Examples(torch.from_numpy(task.inputs[rows]), torch.from_numpy(task.targets[rows]))


def _with_label_noise(examples: Examples, share: float, classes: int, partition: int) -> Examples:
    """Give a share of the examples another class. A larger share keeps the wrong classes of a smaller one."""
    generator = random.Random(f"{partition}/noise")
    order = list(range(len(examples)))
    generator.shuffle(order)
    targets = examples.targets.tolist()
    for row in order[: round(share * len(examples))]:
        targets[row] = (targets[row] + generator.randrange(1, classes)) % classes
    return Examples(examples.tokens, examples.targets.new_tensor(targets))


class Batches:
    """Mini-batches. Each pass over the examples has its own shuffle, so any update can be found again."""

    def __init__(self, examples: Examples, size: int, seed: int) -> None:
        self._examples = examples
        self._size = size
        self._seed = seed
        self._current_pass: int | None = None
        self._shuffled = examples

    def __getitem__(self, updates_made: int) -> Examples:
        """The batch of the update that follows so many others."""
        batches_per_pass = math.ceil(len(self._examples) / self._size)
        this_pass, batch = divmod(updates_made, batches_per_pass)
        if this_pass != self._current_pass:
            order = list(range(len(self._examples)))
            random.Random(f"{self._seed}/{this_pass}").shuffle(order)
            self._shuffled = self._examples[self._examples.targets.new_tensor(order)]
            self._current_pass = this_pass
        return self._shuffled[batch * self._size : (batch + 1) * self._size]
