import numpy as np
import pandas as pd
import pytest

from grokstore.errors import StoreError

CELL = {"group": "g", "config": "c", "seed": 1, "partition": 0, "depth": 1}


def frame(rows=3):
    return pd.DataFrame({"epoch": [0, 10, 20, 30], "test_acc": [0.0, 0.5, 0.96, 1.0]})[:rows]


def state(store):
    (run,) = store.runs().itertuples()
    return run.status, run.last_epoch, run.horizon, run.horizon_inferred


def test_a_history_is_stored_and_its_horizon_inferred(store):
    run_id = store.add_history(frame().set_index("epoch"), **CELL | {"seed": np.int64(1)})
    cell = store.cube().squeeze()
    assert cell.test_acc.values.tolist() == [0.0, 0.5, 0.96] and cell.train_acc.isnull().all()
    assert cell.run_id == run_id and state(store) == ("complete", 20, 20, True)


def test_repeating_or_shortening_writes_nothing(store):
    store.add_history(frame(), **CELL, horizon=30)
    before = store.manifest(store.runs().run_id[0])
    for again in ({"horizon": 30}, {}):
        assert store.manifest(store.add_history(frame(), **CELL, **again)) == before
        assert store.manifest(store.add_history(frame(2), **CELL, **again)) == before


def test_a_longer_history_extends_its_prefix_and_keeps_a_stated_horizon(store):
    store.add_history(frame(2), **CELL, horizon=30)
    store.add_history(frame(3), **CELL)
    assert state(store) == ("unfinished", 20, 30, False)
    store.add_history(frame(4), **CELL)
    assert state(store) == ("complete", 30, 30, False)


def test_a_horizon_can_be_stated_afterwards(store):
    store.add_history(frame(), **CELL)
    store.add_history(frame(), **CELL, horizon=1000)
    assert state(store) == ("unfinished", 20, 1000, False)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (frame(4).assign(test_acc=0.0), r"test_acc at epoch 10 \(0.5 against 0.0\)"),
        (frame(4).assign(epoch=[0, 5, 6, 70]), r"evaluation 2 \(10 against 5\)"),
        (frame(4).assign(train_acc=1.0), "train_acc at epoch 0"),
    ],
)
def test_other_data_never_overwrites(store, other, message):
    store.add_history(frame(), **CELL)
    with pytest.raises(StoreError, match=message):
        store.add_history(other, **CELL)
    assert state(store) == ("complete", 20, 20, True)


def test_a_trained_run_is_not_continued_from_elsewhere(make_store, make_run):
    store = make_store("runs", make_run())
    with pytest.raises(StoreError, match="trained by grokstore"):
        store.add_history({"epoch": [1, 200, 400, 600], "test_acc": 0.5}, **CELL)


def test_runs_without_a_horizon_share_the_longest_of_their_group(store):
    store.add_history(frame(2), **CELL, status="diverged")
    store.add_history(frame(4), **CELL | {"config": "d"})
    store.add_history(frame(3), **CELL | {"group": "h"})
    assert store.runs().horizon.tolist() == [30, 30, 20]
    assert store.cube(group="g", config="c").horizon.item() == 30


def test_rows_past_the_horizon_are_stored(store):
    store.add_history(frame(4), **CELL, horizon=10)
    assert state(store) == ("complete", 30, 10, False) and store.cube().test_acc.count() == 4


@pytest.mark.parametrize(
    ("losses", "diverged_at"),
    [
        ([1, np.inf, 1, 1], np.nan),
        ([1, np.inf, np.inf, np.inf], 10),
        ([1, 1, np.inf, np.nan], 20),
        ([1, np.inf, np.nan, np.nan], np.nan),
        ([1, 1, np.nan, np.nan], np.nan),
    ],
)
def test_only_a_loss_that_stays_infinite_is_divergence(store, losses, diverged_at):
    store.add_history(frame(4).assign(train_loss=losses, best_val_loss=np.inf), **CELL)
    cell = store.cube().squeeze()
    np.testing.assert_array_equal(cell.train_loss, losses)
    np.testing.assert_equal(cell.diverged_at.item(), diverged_at)
    assert cell.status == ("complete" if np.isnan(diverged_at) else "diverged") and store.verify() == []


def test_a_run_may_be_marked_as_stopped_or_diverged(store):
    store.add_history(frame(), **CELL, horizon=100, status="stopped")
    store.add_history(frame(), **CELL)
    assert state(store) == ("stopped", 20, 100, False) and store.cube().early_stop.all()
    store.add_history(frame(), **CELL | {"seed": 2}, horizon=100, status="diverged")
    np.testing.assert_array_equal(store.cube(seed=2).test_acc.squeeze(), [0, 0.5, 0.96])
    store.add_history(frame(), **CELL | {"seed": 2})
    assert store.runs(seed=2).diverged_at[0] == 20


def test_empty_rows_are_not_time_watched(store):
    store.add_history({"epoch": [1, 2, 3], "test_acc": [0.1, 0.2, None]}, **CELL, horizon=3)
    assert state(store) == ("unfinished", 2, 3, False)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "Float64", "object"])
def test_an_accuracy_at_a_threshold_stays_at_it(store, dtype):
    store.add_history({"epoch": [1, 2], "test_acc": pd.Series([None, 0.99], dtype=dtype)}, **CELL)
    assert store.cube().test_acc.item() == 0.99


def test_the_trajectory_is_the_content_with_its_seed_partition_and_depth(store):
    for change in ({}, {"group": "h", "config": "d"}, {"seed": 2}):
        store.add_history(frame(), **CELL | change)
    store.add_history(frame(4), **CELL | {"group": "i"})
    first, other_seed, same, other_data = store.runs().trajectory_id
    assert first == same and len({first, other_seed, other_data}) == 3


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (frame().assign(test_acc=[0, 50, 96]), {}, "50.0 at epoch 10. Divide percentages"),
        (frame().assign(train_acc=-np.inf), {}, "train_acc is a fraction"),
        (frame().assign(test_acc="high"), {}, "'test_acc' must hold numbers"),
        (frame().assign(test_acc=np.nan), {}, "no value of any metric"),
        (frame(0), {}, "no value of any metric"),
        (frame().assign(epoch=[0, 10, 10]), {}, "row 2 has 10 after 10"),
        (frame().assign(epoch=[-1, 0, 1]), {}, "row 0 has -1"),
        (frame().assign(epoch=[0, 0.5, 1]), {}, "row 1 has 0.5"),
        (frame().assign(epoch=[0, 1, np.nan]), {}, "row 2 has nan"),
        (frame().assign(status=0), {}, "its own 'status'"),
        (frame()[["epoch", "test_acc", "test_acc"]], {}, "appears twice"),
        (frame()[["test_acc"]], {}, "no column 'epoch'"),
        ("log.csv", {}, "A history is a DataFrame"),
        (frame(), {"horizon": float("inf")}, "horizon must be"),
        (frame(), {"horizon": "50"}, "horizon must be"),
        (frame(), {"status": "done"}, "status may be"),
        (frame(), {"group": ""}, "group must be a name"),
        (frame(), {"config": "a\0"}, "NUL"),
        (frame(), {"seed": 1.5}, "seed must be"),
        (frame(), {"seed": 2**63}, "seed must be"),
        (frame(), {"depth": 0}, "depth must be a positive"),
    ],
)
def test_bad_input_is_refused_with_its_cause(store, table, change, message):
    with pytest.raises(StoreError, match=message):
        store.add_history(table, **CELL | change)
    assert store.records.index() == {}
