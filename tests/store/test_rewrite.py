from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import grokstore
from grokstore.errors import StoreError


def test_dropping_gives_the_space_back_and_keeps_what_is_shared(make_store, make_run, make_trace):
    shared, alone, kept = (make_run(g, seed=seed, size=200_000) for g, seed in (("a", 1), ("a", 2), ("b", 1)))
    store = make_store("runs", shared, alone, kept)
    store.records.put_trace(make_trace(shared))
    store.records.put_trace(make_trace(alone))
    store.records.put_groups({"a": "1", "b": "2", "untrained": "3"})
    size = store.path.stat().st_size
    assert store.drop(group="a") == [shared.labels.run_id, alone.labels.run_id]
    assert size - store.path.stat().st_size > 2 * 800_000
    np.testing.assert_equal(store.checkpoint(kept.labels.run_id), kept.checkpoints[400])
    traces = store.records.traces([kept.trajectory_id, alone.trajectory_id])
    assert [len(copies) for copies in traces.values()] == [1, 0]
    assert store.records.groups() == {"b": "2", "untrained": "3"} and store.verify() == []


def test_a_dropped_config_label_is_free_again(make_store, make_run):
    store = make_store("runs", make_run())
    store.drop(run_id=make_run().labels.run_id)
    store.records.put_run(make_run(weight_decay=0.0))
    assert store.cube().weight_decay.item() == 0


def test_a_drop_that_names_nothing_removes_nothing(make_store, make_run):
    store = make_store("runs", make_run())
    with pytest.raises(StoreError, match="Say which"):
        store.drop()
    with pytest.raises(StoreError, match="No stored run has seed 2"):
        store.drop(seed=2)
    with pytest.raises(StoreError, match="part of a transaction"), store.transaction():
        store.drop(seed=1)
    assert store.drop(seed=[]) == [] and len(store.runs()) == 1


def test_a_slim_store_keeps_histories_manifests_and_token_tables(make_store, make_run, make_trace, tmp_path):
    tables, other = make_run("representation", saved=(200, 400), size=200_000), make_run(seed=2, size=200_000)
    full = make_store("full", tables, other)
    full.records.put_trace(make_trace(other))
    full.records.put_groups({"g": "text"})
    full.export_slim(tmp_path / "first.h5")
    grokstore.open(tmp_path / "first.h5").export_slim(tmp_path / "slim.h5")
    slim = grokstore.open(tmp_path / "slim.h5", "a")
    slim.records.put_run(replace(slim.records.get_run(tables.labels.run_id)))

    assert slim.path.stat().st_size < 300_000 and slim.verify() == []
    xr.testing.assert_identical(slim.cube(), full.cube())
    xr.testing.assert_identical(*(each.cube(seed=1, embeddings=True) for each in (slim, full)))
    assert slim.cube(seed=2, embeddings=True).sizes["checkpoint"] == 0
    assert (
        slim.records.groups() == {"g": "text"}
        and not slim.records.traces([other.trajectory_id])[other.trajectory_id]
    )
    for run in (tables, other):
        kept = {"checkpoint_kept": None}
        assert slim.manifest(run.labels.run_id) | kept == full.manifest(run.labels.run_id) | kept
        assert not slim.records.get_run(run.labels.run_id).checkpoints
        with pytest.raises(StoreError, match="slim store"):
            slim.checkpoint(run.labels.run_id)


def test_a_slim_export_replaces_only_what_it_is_told_to(make_store, make_run, tmp_path):
    full, target = make_store("full", make_run()), make_store("target")
    with pytest.raises(StoreError, match="exists"):
        full.export_slim(target.path)
    with pytest.raises(StoreError, match="the store itself"):
        full.export_slim(full.path, overwrite=True)
    full.export_slim(target.path, token_tables="g", overwrite=True)
    assert target.cube(embeddings=True).token_embedding.count() == 7 * 4
