"""The settings that choose a run's task, and its split into training and held-out examples."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator

from grokstore.study import tasks
from grokstore.study.parity import parity_shape
from grokstore.study.setting_types import Count, Name, Share, Size, is_own
from grokstore.study.tasks import MAX_MODULUS, Shape

DEFAULT_FRACTION = 0.3


class TaskSettings(BaseModel):
    """The part of a config that says what is learned."""

    modulus: Annotated[int, Field(strict=True, ge=2, le=MAX_MODULUS)] = 113
    operation: Name = "add"
    train_fraction: Annotated[float, Field(strict=True, gt=0, lt=1)] = DEFAULT_FRACTION
    train_examples: Count = 0
    label_noise: Share = 0.0
    dataset: Name = ""  # the reader of a study file turns a path into a name made of the content's hash
    bits: Annotated[int, Field(strict=True, ge=1, le=4_096)] = 40
    parity_bits: Size = 3
    data_sha256: Name = ""
    data_shape: Shape | None = None

    @field_validator("operation")
    @classmethod
    def _known_operation(cls, operation: str) -> str:
        if not is_own(operation):
            tasks.check_operation(operation)
        return operation

    @property
    def has_own_data(self) -> bool:
        """Whether the examples come from the user's file or function."""
        return self.dataset not in ("", "parity")

    @property
    def shape(self) -> Shape:
        """The sizes of the task. For the user's own table they are a guess, from the modulus."""
        if self.dataset == "parity":
            return parity_shape(self.bits, self.train_examples)
        if self.dataset:
            if self.data_shape is None:
                raise ValueError(f"the shape of {self.dataset} is known only once it has been read")
            return self.data_shape
        if is_own(self.operation):
            return Shape.of_table(self.modulus, self.modulus**2)
        return tasks.table_shape(self.operation, self.modulus)

    @property
    def modular(self) -> bool:
        """Whether the tokens are known to be the numbers mod p, which the Fourier start needs."""
        return not self.dataset and not is_own(self.operation) and self.shape.classes == self.modulus

    @property
    def fourier_order(self) -> NDArray[np.int64] | None:
        """The tokens in the order in which Fourier measures make sense, if one is known."""
        return None if self.dataset else tasks.fourier_order(self.operation, self.modulus)

    @property
    def train_size(self) -> int:
        """The number of training examples, for costs and limits."""
        share = 1 if self.shape.held_out else self.train_fraction
        return self.train_examples or max(1, int(share * self.shape.examples))

    def training_size(self, shape: Shape) -> int:
        """How many of a task's examples are trained on. A ValueError if that leaves either set empty."""
        if shape.held_out:
            if self.train_examples > shape.examples:
                raise ValueError(
                    f"train_examples is {self.train_examples:,}, but x_train has {shape.examples:,}"
                )
            return self.train_examples or shape.examples
        if self.train_examples and self.train_examples >= shape.examples:
            raise ValueError(
                f"train_examples {self.train_examples:,} leaves none of the {shape.examples:,} examples "
                "to test on"
            )
        size = self.train_examples or int(self.train_fraction * shape.examples)
        if size < 1:
            raise ValueError(
                f"train_fraction {self.train_fraction} leaves none of the {shape.examples:,} examples "
                "to train on"
            )
        return size

    @property
    def _shape_is_known(self) -> bool:
        """Whether `shape` is certain. It is not for the user's own table, or a data set not yet read."""
        unread = self.has_own_data and self.data_shape is None
        return not unread and not is_own(self.operation)

    def _check_task(self) -> None:
        if self.dataset == "parity" and self.parity_bits > self.bits:
            raise ValueError(f"parity_bits {self.parity_bits} must be at most bits {self.bits}")
        if self._shape_is_known:
            self.training_size(self.shape)

    def _ignored_by_task(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The settings that would have no effect, after the choice that makes it so."""
        task = f"dataset {self.dataset!r}" if self.dataset else f"operation {self.operation!r}"
        if not self.modular:
            yield task, ("frequencies",)
        if self.dataset:
            yield task, ("operation", "embedding")
        if is_own(self.dataset):  # the user's function may read any of the others
            return
        if self.dataset != "parity":
            yield task, ("bits", "parity_bits")
        if self.dataset or not tasks.takes_modulus(self.operation):
            yield task, ("modulus",)
        if self.data_shape and self.data_shape.held_out:
            yield "a data set that has its own test set", ("train_fraction",)
        if self.train_examples:
            yield "train_examples", ("train_fraction",)
