import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grokstore.nn.data import split
from grokstore.study import Config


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


def test_train_examples_stands_in_for_the_fraction():
    by_count = split(Config(modulus=10, train_examples=30), 1)
    for ours, theirs in zip(by_count, split(Config(modulus=10, train_fraction=0.3), 1), strict=True):
        assert ours.tokens.tolist() == theirs.tokens.tolist()


def test_label_noise_changes_exactly_its_share_of_the_training_classes():
    def wrong(noise, partition=1):
        train, test = split(Config(modulus=20, train_fraction=0.5, label_noise=noise), partition)
        assert (test.targets == test.tokens[:, :2].sum(1) % 20).all()
        assert train.targets.min() >= 0 and train.targets.max() < 20
        rows = zip(train.tokens.tolist(), train.targets.tolist(), strict=True)
        return {(a, b, target) for (a, b, _), target in rows if target != (a + b) % 20}

    assert [len(wrong(noise)) for noise in (0.0, 0.1, 0.29, 1.0)] == [0, 20, 58, 200]
    assert wrong(0.1) < wrong(0.29) and wrong(0.1) != wrong(0.1, partition=2)
    assert len({(target - a - b) % 20 for a, b, target in wrong(1.0)}) == 19


@pytest.mark.parametrize(("bits", "more"), [(8, 200), (14, 7_000), (40, 1_000)])
def test_more_examples_of_parity_hold_out_none_that_fewer_trained_on(bits, more):
    def inputs(train_examples, partition):
        config = Config(dataset="parity", model="mlp", bits=bits, train_examples=train_examples)
        return [{row.tobytes() for row in part.tokens.numpy()} for part in split(config, partition)]

    fewer, _ = inputs(100, 1)
    train, held_out = inputs(more, 1)
    assert len(train) == more and fewer < train and train.isdisjoint(held_out)
    assert fewer != inputs(100, 2)[0]
