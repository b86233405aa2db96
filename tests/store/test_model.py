"""Random additions, extensions, merges and drops, against a dictionary that does the same."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import grokstore
from grokstore.errors import StoreError
from grokstore.study import Labels

ODD = ["a", "A", "a/b", "..", " a ", "=1+1 <i>x</i> [/b] 5%_$", "é", "é", "😀\n", '"\\', "1", "x" * 300]
LABELS = st.builds(
    Labels,
    st.sampled_from(ODD),
    st.sampled_from(ODD)
    | st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"]), min_size=1, max_size=3),
    st.sampled_from([-1, 0, 2, 10, 2**63 - 1]),
    st.sampled_from([0, 42]),
    st.sampled_from([1, 16]),
)
STEPS = st.lists(
    st.tuples(st.integers(1, 3) | st.integers(1, 10**9), st.floats(0, 1)), min_size=1, max_size=5
)


def continued(rows, steps):
    rows = list(rows)
    for gap, accuracy in steps:
        rows.append(((rows[-1][0] if rows else -1) + gap, accuracy))
    return rows


def agree(a, b):
    return a[: len(b)] == b[: len(a)]


def add(store, model, labels, rows):
    def call():
        store.add_history(
            dict(zip(("epoch", "test_acc"), zip(*rows, strict=True), strict=True)), **labels._asdict()
        )

    if agree(model.get(labels, []), rows):
        call()
        model[labels] = max(model.get(labels, []), rows, key=len)
    else:
        with pytest.raises(StoreError, match="another history"):
            call()


def merge(store, model, other, other_model, keep):
    conflicts = {labels for labels, rows in other_model.items() if not agree(model.get(labels, []), rows)}
    if conflicts and keep is None:
        with pytest.raises(StoreError, match="Conflict"):
            store.merge(other)
        return
    store.merge(other, keep=keep)
    for labels, rows in other_model.items():
        if labels not in conflicts:
            model[labels] = max(model.get(labels, []), rows, key=len)
        elif keep == "theirs":
            model[labels] = rows


def check(store, model):
    cube = store.cube()
    axes = [sorted({labels[axis] for labels in model}) for axis in range(5)]
    axes.append(sorted({epoch for rows in model.values() for epoch, _ in rows}))
    assert [cube[dim].values.tolist() for dim in cube.test_acc.dims] == axes
    accuracy = np.full([len(axis) for axis in axes], np.nan)
    last, run_id = np.full(accuracy.shape[:5], np.nan), np.full(accuracy.shape[:5], "", object)
    for labels, rows in model.items():
        cell = tuple(axis.index(label) for axis, label in zip(axes, labels, strict=False))
        last[cell], run_id[cell] = rows[-1][0], labels.run_id
        for epoch, value in rows:
            accuracy[cell][axes[5].index(epoch)] = value
    longest = np.fmax.reduce(last, axis=(1, 2, 3, 4), keepdims=True, initial=0)  # of each group
    for name, expected in {
        "test_acc": accuracy,
        "last_epoch": last,
        "horizon": np.where(np.isnan(last), np.nan, longest),
        "run_id": run_id,
    }.items():
        np.testing.assert_array_equal(cube[name], expected)
    np.testing.assert_array_equal(cube.present, run_id != "")


@settings(max_examples=12)
@given(data=st.data(), cells=st.lists(LABELS, min_size=2, max_size=4, unique=True))
def test_the_cube_equals_a_simple_model_of_it(data, cells):
    with tempfile.TemporaryDirectory() as folder:
        sides = [(grokstore.open(Path(folder, name), "a"), {}) for name in ("a.h5", "b.h5")]
        for _ in range(14):
            (store, model), (other, other_model) = data.draw(st.permutations(sides))
            action = data.draw(st.sampled_from(["add", "extend", "extend theirs", "merge", "drop"]))
            labels = data.draw(st.sampled_from(cells))
            if action == "merge":
                merge(store, model, other, other_model, data.draw(st.sampled_from([None, "ours", "theirs"])))
            elif action == "drop" and labels in model:
                dim = data.draw(st.sampled_from(Labels._fields))
                gone = [each for each in model if getattr(each, dim) == getattr(labels, dim)]
                assert set(store.drop(**{dim: getattr(labels, dim)})) == {each.run_id for each in gone}
                for each in gone:
                    del model[each]
            else:
                start = {"extend": model, "extend theirs": other_model}.get(action, {}).get(labels, [])
                add(store, model, labels, continued(start, data.draw(STEPS)))
            check(store, model)
        assert [store.verify() for store, _ in sides] == [[], []]
