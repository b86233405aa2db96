"""Sparse parity: the inputs are values of ±1, and the class is 1 if the first few multiply to −1."""

import random

import numpy as np

from grokstore.study.data_files import refuse_too_large
from grokstore.study.tasks import MAX_EXAMPLES, Shape, Task

HELD_OUT = 10_000  # inputs beyond `train_examples`, where there are so many


def parity_shape(bits: int, train_examples: int) -> Shape:
    """All 2^bits inputs, or with `train_examples` so many and `HELD_OUT` more."""
    examples = min(2**bits, train_examples + HELD_OUT) if train_examples else 2**bits
    if examples > MAX_EXAMPLES:
        raise ValueError(
            f"parity of {bits} bits has too many inputs to take a share of them. Give train_examples, such "
            f"as 1000, and at most {MAX_EXAMPLES - HELD_OUT:,}"
        )
    refuse_too_large(4 * examples * bits)
    return Shape(examples=examples, held_out=0, inputs=(bits,), tokens=0, classes=2)


def parity_task(bits: int, parity_bits: int, train_examples: int, partition: int) -> Task:
    """Distinct inputs in the partition's order, whose first are to be trained on.

    The order does not depend on their number. So a larger training set contains a smaller one, and a branch
    that adds examples holds out none that its parent trained on.
    """
    shape = parity_shape(bits, train_examples)
    numbers = _drawn_numbers(bits, shape.examples, partition)
    packed = np.frombuffer(b"".join(number.to_bytes(bits // 8 + 1, "little") for number in numbers), np.uint8)
    digits = np.unpackbits(packed.reshape(len(numbers), -1), axis=1, count=bits, bitorder="little")
    targets = digits[:, :parity_bits].sum(axis=1, dtype=np.int64) % 2
    return Task(np.where(digits, np.float32(-1), np.float32(1)), targets, shape)


def _drawn_numbers(bits: int, count: int, partition: int) -> list[int]:
    """The start of a Fisher–Yates shuffle of all the numbers of so many bits."""
    generator = random.Random(f"{partition}/parity")
    moved: dict[int, int] = {}  # the number at each place that no longer has its own
    numbers = []
    for place in range(count):
        chosen = generator.randrange(place, 2**bits)
        numbers.append(moved.get(chosen, chosen))
        moved[chosen] = moved.pop(place, place)
    return numbers
