from itertools import permutations

import numpy as np
import pytest
from pydantic import ValidationError

from grokstore.study import Config, tasks


def test_tables():
    assert tasks.table("div", 6)[4].tolist() == [-1, 4, -1, -1, -1, 2]
    assert tasks.table("a**10**100 - -b", 7)[3, 2] == (pow(3, 10**100, 7) + 2) % 7
    elements = list(permutations(range(3)))
    assert tasks.table("S3", 0).tolist() == [
        [elements.index(tuple(a[i] for i in b)) for b in elements] for a in elements
    ]


@pytest.mark.parametrize(
    ("operation", "modulus", "classes", "examples"),
    [("div", 6, 6, 12), ("a*a + b", 5, 5, 25), ("S4", 113, 24, 576), ("A5", 113, 60, 3600)],
)
def test_a_configs_shape_is_that_of_its_examples(operation, modulus, classes, examples):
    task = tasks.table_task(operation, modulus)
    assert Config(operation=operation, modulus=modulus).shape == task.shape
    assert task.shape == tasks.Shape(examples, 0, (3,), classes + 1, classes)
    assert task.inputs.shape == (examples, 3)


NATURAL, LOGARITHMS = [0, 1, 2, 3, 4, 5, 6], [1, 3, 2, 6, 4, 5]  # 3 is the least primitive root of 7


@pytest.mark.parametrize(
    ("operation", "modulus", "order"),
    [
        *((operation, 7, NATURAL) for operation in ("add", "sub", "2*a - b + 1")),
        *((operation, 7, LOGARITHMS) for operation in ("mul", "div", "b * a", "a**2 * b")),
        ("add", 4, [0, 1, 2, 3]),
        *((operation, 7, None) for operation in ("a**2 + a*b + b**2", "S3", "mine:table", "what?")),
        ("mul", 8, None),
        ("mul", 2, None),
        ("div", 9, None),
    ],
)
def test_the_order_in_which_fourier_measures_make_sense(operation, modulus, order):
    found = tasks.fourier_order(operation, modulus)
    assert (None if found is None else found.tolist()) == order


def test_a_modulus_is_refused_only_where_it_changes_nothing(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "doubled", lambda p: tasks.table("add", 2 * p))
    assert Config(operation="doubled", modulus=5).shape.classes == 10
    with pytest.raises(ValidationError, match="modulus means nothing with operation 'S3'"):
        Config(operation="S3", modulus=6)


def test_a_wrong_table_is_refused(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "unreduced", lambda p: np.add.outer(range(p), range(p)))
    with pytest.raises(ValidationError, match="unreduced must give answers from 0 to 112"):
        Config(operation="unreduced")
