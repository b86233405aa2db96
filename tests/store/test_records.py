import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError
from grokstore.store.schema.array_pool import ArrayPool
from grokstore.study import Status


def stored_sets(store):
    with h5py.File(store.path) as file:
        return len(file["arrays"])


def test_a_run_comes_back_as_it_went_in(store, make_run):
    run = make_run("a/b", "../é", saved=(200, 400))
    store.records.put_run(run)
    back = grokstore.open(store.path).records.get_run(run.labels.run_id)
    for field in ("labels", "trajectory_id", "settings", "protocol", "status", "provenance"):
        assert getattr(back, field) == getattr(run, field)
    np.testing.assert_array_equal(back.history.epochs, run.history.epochs)
    np.testing.assert_array_equal(back.history.values, run.history.values)
    np.testing.assert_equal(dict(back.checkpoints), run.checkpoints)
    assert list(back.checkpoints[200]) == list(run.checkpoints[200])
    assert back.checkpoints[200]["token.weight"].dtype == np.float32
    info = store.records.index()[run.labels.run_id]
    assert (info.labels, info.status, info.last_epoch) == (run.labels, Status.UNFINISHED, 400)


def test_the_index_of_a_few_runs_leaves_out_the_absent(make_store, make_run):
    store, run_id = make_store("runs", make_run(), make_run(seed=2)), make_run(seed=2).labels.run_id
    assert store.records.index([run_id, "absent"]) == {run_id: store.records.index()[run_id]}
    assert store.records.index([]) == {}


def test_listing_checkpoints_and_putting_them_back_reads_no_weights(store, make_run, make_trace, monkeypatch):
    run = make_run(saved=(200, 400))
    store.records.put_run(run)
    store.records.put_trace(make_trace(run))
    monkeypatch.delattr(ArrayPool, "read")
    back = store.records.get_run(run.labels.run_id)
    assert list(back.checkpoints) == [200, 400] and 200 in back.checkpoints
    store.records.put_run(replace(back, status=Status.STOPPED))
    (trace,) = store.records.traces([run.trajectory_id])[run.trajectory_id]
    store.records.put_trace(replace(trace, copy="b"))
    monkeypatch.undo()
    assert store.verify() == []


def test_lazy_weights_travel_to_another_store(make_store, make_run):
    run = make_run()
    back = pickle.loads(pickle.dumps(make_store("a", run).records.get_run(run.labels.run_id)))
    np.testing.assert_equal(make_store("b", back).checkpoint(run.labels.run_id), run.checkpoints[400])


def test_lazy_weights_never_give_what_took_their_place(store, make_run):
    store.records.put_run(make_run())
    old = store.records.get_run(make_run().labels.run_id)
    store.records.put_run(make_run(epochs=(1, 200, 400, 600)))
    with pytest.raises(StoreError, match="has changed"):
        old.checkpoints[400]


def test_shared_weights_are_stored_once_and_outlive_one_user(store, make_run, make_trace):
    first, second = make_run("a"), make_run("b")
    for run in (first, second):
        store.records.put_run(run)
    store.records.put_trace(make_trace(first, state=False))
    assert stored_sets(store) == 1
    store.records.put_run(make_run("a", epochs=(1, 200, 400, 600)))
    np.testing.assert_equal(store.checkpoint(second.labels.run_id), second.checkpoints[400])


def test_daily_replacement_reuses_the_space(store, make_run, make_trace):
    sizes = []
    for day in range(1, 21):
        with store.transaction():
            for seed in (1, 2):
                run = make_run(seed=seed, epochs=range(200, 1000 * day, 200), horizon=50_000, size=100_000)
                store.records.put_trace(make_trace(run))
                store.records.put_run(run)
        sizes.append(store.path.stat().st_size)
    assert sizes[-1] - sizes[1] < 200_000  # a day writes 1.6 MB of weights and state
    np.testing.assert_equal(store.checkpoint(run.labels.run_id), run.checkpoints[19_800])
    assert store.verify() == []


def test_a_config_label_has_one_meaning(store, make_run):
    store.records.put_run(make_run("a"))
    with pytest.raises(StoreError, match=r"'c'.*weight_decay \(1.0 against 0.5\)"):
        store.records.put_run(make_run("b", seed=2, weight_decay=0.5))
    store.records.put_run(replace(make_run("b"), settings={}))
    assert len(store.runs()) == 2


def test_a_trace_is_replaced_only_by_its_own_copy_further_along(store, make_run, make_trace):
    short, long = make_run(), make_run(epochs=(1, 200, 400, 600))
    for trace in (
        make_trace(short),
        make_trace(long),
        make_trace(short),
        make_trace(short, "b", state=False),
    ):
        store.records.put_trace(trace)
    found = store.records.traces([short.trajectory_id, "other"])
    assert found["other"] == []
    a, b = found[short.trajectory_id]
    assert (a.copy, a.epoch, b.copy, b.epoch, b.state) == ("a", 600, "b", 400, None)
    np.testing.assert_equal(dict(a.state), make_trace(long).state)
    np.testing.assert_equal(dict(a.checkpoints), long.checkpoints)


def test_groups_keep_the_latest_text_and_write_nothing_when_unchanged(store):
    store.records.put_groups({"a": "1", "b/c": "x" * 100_000})
    store.records.put_groups({"a": "2"})
    assert store.records.groups() == {"a": "2", "b/c": "x" * 100_000}
    grokstore.open(store.path).records.put_groups({"a": "2"})  # a read-only store would refuse a write


def test_a_transaction_is_all_or_nothing_and_reads_join_it(store, make_run):
    with pytest.raises(ZeroDivisionError), store.transaction():
        store.records.put_run(make_run())
        assert store.cube().present.sum() == 1
        assert 400 in store.records.get_run(make_run().labels.run_id).checkpoints
        raise ZeroDivisionError
    assert store.records.index() == {}


def test_a_refusal_caught_in_a_transaction_spoils_nothing(store, make_run):
    with store.transaction():
        store.records.put_run(make_run())
        with pytest.raises(StoreError):
            store.records.put_run(make_run(seed=2, weight_decay=0.5))
        store.records.put_run(make_run(seed=3))
    assert store.runs().seed.tolist() == [1, 3]


def test_a_half_made_change_cannot_be_committed(store, make_run, monkeypatch):
    store.records.put_run(make_run())
    monkeypatch.setattr(ArrayPool, "add", lambda *_: 1 / 0)
    with (
        pytest.raises(StoreError, match="failed halfway"),
        store.transaction(),
        pytest.raises(ZeroDivisionError),
    ):
        store.records.put_run(make_run(epochs=(1, 200, 400, 600)))
    assert store.verify() == []
    assert store.runs().last_epoch.tolist() == [400]
