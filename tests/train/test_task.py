import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grokstore.study import Config
from grokstore.train.task import split


def test_the_split_is_the_one_that_stored_runs_were_trained_on():
    """Python does not promise that `shuffle` stays the same, so its result is pinned."""
    train, test = (part.tokens.tolist() for part in split(Config(), 42))
    assert (len(train), len(test)) == (3830, 8939)
    digest = hashlib.sha256(json.dumps([train, test]).encode()).hexdigest()
    assert digest == "7e48a81855433269ba1e907b17b1236bba7a3d5ab65f0f1d74ddcf8c932bab5e"


@pytest.mark.parametrize(("operation", "answer"), [("add", 0), ("sub", 4), ("mul", 3)])
def test_targets(operation, answer):
    parts = split(Config(modulus=7, operation=operation), 1)
    answers = {
        (a, b): target
        for part in parts
        for (a, b, _), target in zip(part.tokens.tolist(), part.targets.tolist(), strict=True)
    }
    assert answers[2, 5] == answer
    assert len(answers) == 49
    assert set(answers.values()) == set(range(7))


@given(st.integers(1, 200))
def test_tiles_cover_every_example_once(limit):
    _, examples = split(Config(modulus=13), 1)
    tiles = [range(len(examples))[tile] for tile in examples.tiles(limit)]
    assert [index for tile in tiles for index in tile] == list(range(len(examples)))
    assert all(1 <= len(tile) <= limit for tile in tiles)
