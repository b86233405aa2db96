from dataclasses import replace

import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError
from grokstore.store.merge import Merged
from grokstore.study import Status

LONG = (1, 200, 400, 600)


def test_merging_carries_everything_and_is_safe_to_repeat(make_store, make_run, make_trace):
    run = make_run(seed=2)
    ours, theirs = make_store("ours", make_run()), make_store("theirs", make_run(), run)
    theirs.records.put_trace(make_trace(run))
    ours.records.put_groups({"g": "old", "h": "old"})
    theirs.records.put_groups({"g": "new", "h": "newer", "i": "only"})
    ours.records.put_groups({"h": "newest"})
    assert ours.merge(theirs.path) == Merged(added=1, unchanged=1)
    size = ours.path.stat().st_size
    assert ours.merge(theirs, ours) == Merged(unchanged=4)
    assert ours.path.stat().st_size == size and ours.verify() == []
    assert ours.manifest(run.labels.run_id) == theirs.manifest(run.labels.run_id)
    np.testing.assert_equal(ours.checkpoint(run.labels.run_id), run.checkpoints[400])
    (trace,) = ours.records.traces([run.trajectory_id])[run.trajectory_id]
    np.testing.assert_equal(dict(trace.state), make_trace(run).state)
    assert ours.records.groups() == {"g": "new", "h": "newest", "i": "only"}


@pytest.mark.parametrize("order", [1, -1])
def test_the_longer_copy_wins_even_if_the_shorter_ends_off_the_grid(make_store, make_run, make_trace, order):
    short, long = make_run(epochs=(1, 200, 300), horizon=300), make_run(epochs=LONG)
    long.history.values[:-1, -1] = np.nan  # attention entropy is measured only at checkpoints
    stores = [make_store("short", short), make_store("long", long)]
    for store, run in zip(stores, (short, long), strict=True):
        store.records.put_trace(make_trace(run))
    ours, theirs = stores[::order]
    ours.merge(theirs)
    assert ours.cube().epoch.values.tolist() == list(LONG) and ours.runs().horizon[0] == 1000
    np.testing.assert_equal(ours.checkpoint(long.labels.run_id), long.checkpoints[600])
    assert [trace.epoch for trace in ours.records.traces([long.trajectory_id])[long.trajectory_id]] == [600]


def diverged(run):
    run.history.values[-1] = np.nan
    return replace(run, status=Status.DIVERGED, checkpoints={})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda run: run(epochs=LONG, noise=1), r"train_acc at epoch 1 \(0.13\d+ against 0.23\d+\)"),
        (lambda run: run(size=9), "weights at epoch 400"),
        (lambda run: run(weight_decay=0.0), r"config 'c': weight_decay \(1.0 against 0.0\)"),
        (lambda run: replace(run(), protocol={**run().protocol, "threshold": 0.9}), "threshold"),
        (lambda run: diverged(run()), "unfinished at epoch 400 against diverged at epoch 400"),
        (lambda run: diverged(run(epochs=(1, 77))), "against diverged at epoch 77"),
        (lambda run: replace(run(epochs=LONG, saved=()), settings={}, provenance={}), "from elsewhere"),
    ],
)
def test_a_conflict_is_refused_unless_a_side_is_chosen(make_store, make_run, other, message):
    run_id = make_run().labels.run_id
    ours, theirs = make_store("ours", make_run()), make_store("theirs", other(make_run), make_run("g", "new"))
    before, manifest = ours.path.read_bytes(), ours.manifest(run_id)
    with pytest.raises(StoreError, match=rf"(?s)ours\.h5 \(ours\).*theirs\.h5 \(theirs\).*{message}.*--keep"):
        ours.merge(make_store("harmless", make_run("h", "h")), theirs)
    assert ours.path.read_bytes() == before
    assert ours.merge(theirs, keep="ours") == Merged(added=1, kept_ours=1)
    assert ours.manifest(run_id) == manifest
    assert ours.merge(theirs, keep="theirs") == Merged(unchanged=1, took_theirs=1)
    assert ours.manifest(run_id) == theirs.manifest(run_id) and ours.verify() == []
    settings = theirs.manifest(run_id)["settings"]
    np.testing.assert_equal(ours.cube().weight_decay.values[0], settings.get("weight_decay", np.nan))


def test_no_choice_lets_a_label_have_two_meanings(make_store, make_run):
    ours, theirs = make_store("ours", make_run()), make_store("theirs", make_run(seed=2, weight_decay=0.0))
    with pytest.raises(StoreError, match="would leave 1 of our runs"):
        ours.merge(theirs, keep="theirs")
    ours.merge(theirs, keep="ours")
    assert ours.runs().seed.tolist() == [1]


@pytest.mark.parametrize("order", [1, -1])
def test_slim_and_full_give_the_full_weights(make_store, make_run, tmp_path, order):
    runs = [make_run("representation", saved=(200, 400)), make_run(seed=2)]
    full = make_store("full", *runs)
    full.export_slim(tmp_path / "slim.h5")
    ours, theirs = [full, grokstore.open(tmp_path / "slim.h5", "a")][::order]
    assert ours.merge(theirs) == (Merged(unchanged=2) if ours is full else Merged(updated=2))
    for run in runs:
        np.testing.assert_equal(dict(ours.records.get_run(run.labels.run_id).checkpoints), run.checkpoints)
    assert ours.verify() == []


def test_a_longer_slim_copy_keeps_the_weights_it_shares_with_ours(make_store, make_run, tmp_path):
    short = make_run(saved=(200, 400))
    make_store("long", make_run(epochs=LONG, saved=(200, 600))).export_slim(tmp_path / "slim.h5")
    ours = make_store("ours", short)
    ours.merge(tmp_path / "slim.h5")
    assert ours.manifest(short.labels.run_id)["checkpoint_kept"] == {"200": "all", "600": "nothing"}
    assert ours.verify() == []


def test_a_group_keeps_one_protocol_even_where_no_cell_is_shared(make_store, make_run):
    early = make_run(seed=2)
    early = replace(early, protocol={**early.protocol, "early_stop": True})
    ours, theirs = make_store("ours", make_run()), make_store("theirs", early, make_run("h"))
    ours.records.put_groups({"g": "ours"})
    theirs.records.put_groups({"g": "theirs, and later"})
    with pytest.raises(StoreError, match=r"group 'g': early_stop \(false against true\)"):
        ours.merge(theirs)
    with pytest.raises(StoreError, match="would leave 1 of our runs"):
        ours.merge(theirs, keep="theirs")
    assert ours.merge(theirs, keep="ours") == Merged(added=1, kept_ours=1)
    assert ours.records.groups() == {"g": "ours"}


def test_a_copy_that_went_two_ways_is_kept_as_two(make_store, make_run, make_trace):
    short, long = make_run(), make_run(epochs=LONG, noise=1)
    ours, theirs = make_store("ours", short), make_store("theirs", long)
    ours.records.put_trace(make_trace(short))
    theirs.records.put_trace(make_trace(long))
    for _ in range(2):
        ours.merge(theirs, keep="ours")
        copies = ours.records.traces([short.trajectory_id])[short.trajectory_id]
        assert [trace.epoch for trace in copies] == [400, 600]
    assert ours.verify() == []


def test_shards_from_either_side_of_an_edit_are_not_pooled(make_store, make_run):
    def shard(seed, digest, **provenance):
        run = make_run(seed=seed, loss="mine:smoothed")
        return make_store(str(seed), replace(run, provenance={"modules": {"mine": digest}, **provenance}))

    ours, theirs = shard(1, "old"), shard(2, "new")
    with pytest.raises(StoreError, match="different versions of the module 'mine'"):
        ours.merge(theirs)
    assert len(ours.runs()) == 1 and ours.merge(shard(3, "old")).added == 1
    assert ours.merge(theirs, harmless_edit=True).added == 1
    assert shard(4, "old").merge(shard(5, "new", harmless_edits={"mine:smoothed": ["new", "old"]})).added == 1
