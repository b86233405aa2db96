"""Slim copies whose histories agree merge in either order, and keep what either knew."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError
from grokstore.store.merge import Merged
from grokstore.study import Status

LONG = (1, 200, 400, 600)


@pytest.fixture
def slim(make_store, tmp_path):
    def slim(name, *runs, tables=()):
        full = make_store(f"{name}-full", *runs)
        full.export_slim(tmp_path / f"{name}.h5", token_tables=tables)
        return grokstore.open(tmp_path / f"{name}.h5", "a")

    return slim


@pytest.fixture(params=[1, -1], ids=["into the first", "into the second"])
def merged(request):
    def merged(*stores):
        ours, *others = stores[:: request.param]
        ours.merge(*others)
        assert ours.verify() == []
        result = ours.merge(*others)
        assert result == Merged(unchanged=result.unchanged)
        return ours

    return merged


def manifest(store):
    return store.manifest(store.runs().run_id.item())


def table(store, epoch):
    return store.cube(embeddings=True).token_embedding.sel(checkpoint=epoch).squeeze().values


def nudged(run, name="token.weight"):
    """The same history, with the last bit of one array changed at each checkpoint."""
    weights = {at: {**w, name: np.nextafter(w[name], np.inf)} for at, w in run.checkpoints.items()}
    return replace(run, checkpoints=weights, provenance={**run.provenance, "engine": "fused"})


@pytest.mark.parametrize("tables", [(), "g"])
def test_other_hashes_and_provenance_are_no_conflict(slim, merged, make_run, tables):
    stores = slim("a", make_run(), tables=tables), slim("b", nudged(make_run()), tables=tables)
    before = {store.path: manifest(store) for store in stores}
    ours = merged(*stores)
    assert manifest(ours) == before[ours.path]


def test_an_unfinished_copy_gives_way_to_a_finished_one_with_other_hashes(slim, merged, make_run):
    short = slim("short", make_run(horizon=600, saved=(200, 400)))
    long = slim("long", nudged(make_run(epochs=LONG, horizon=600, saved=(200, 600))))
    expected = manifest(long)
    assert manifest(merged(short, long)) == expected and expected["status"] == "complete"


@pytest.mark.parametrize("epochs", [LONG[:3], LONG])
def test_a_slim_copy_gives_way_to_a_retrained_one_with_its_weights(
    slim, make_store, merged, make_run, epochs
):
    retrained = nudged(make_run(epochs=epochs, saved=(200, epochs[-1])))
    full = make_store("retrained", retrained)
    expected = manifest(full)
    ours = merged(slim("slim", make_run(saved=(200, 400)), tables="g"), full)
    assert manifest(ours) == expected
    np.testing.assert_equal(ours.checkpoint(retrained.labels.run_id, 200), retrained.checkpoints[200])


def test_of_equal_histories_the_one_with_token_tables_is_kept(slim, merged, make_run):
    run = make_run()
    tables = slim("tables", run, tables="g")
    expected = manifest(tables)
    ours = merged(tables, slim("bare", nudged(make_run(horizon=2000))))
    assert manifest(ours) == expected
    np.testing.assert_equal(table(ours, 400), run.checkpoints[400]["token.weight"][:7])


@pytest.mark.parametrize(("changed", "kept"), [("readout.weight", "tokens"), ("token.weight", "nothing")])
def test_a_token_table_passes_only_to_a_copy_that_lists_its_hash(slim, merged, make_run, changed, kept):
    long = slim("long", nudged(make_run(epochs=LONG, saved=(200, 600)), changed))
    expected = manifest(long) | {"checkpoint_kept": {"200": kept, "600": "nothing"}}
    assert manifest(merged(slim("short", make_run(saved=(200, 400)), tables="g"), long)) == expected


def test_full_weights_are_not_given_up_for_other_hashes_unasked(slim, make_store, make_run):
    stores = make_store("short", make_run()), slim("long", nudged(make_run(epochs=LONG, saved=(400, 600))))
    for ours, theirs in (stores, stores[::-1]):
        with pytest.raises(StoreError, match="weights at epoch 400"):
            ours.merge(theirs)


@pytest.mark.parametrize("epochs", [LONG[:3], LONG])
@pytest.mark.parametrize("metric", range(8))
def test_the_last_bit_of_one_value_is_still_a_conflict(slim, make_run, epochs, metric):
    other = make_run(epochs=epochs)
    other.history.values[2, metric] = np.nextafter(other.history.values[2, metric], 1)
    with pytest.raises(StoreError, match=r"at epoch 400 \(0\."):
        slim("a", make_run()).merge(slim("b", other))


def test_a_conflict_with_a_copy_retrained_elsewhere_says_which_is_finished(slim, make_run):
    short = slim("short", make_run(horizon=600))
    long = slim("long", make_run(epochs=LONG, horizon=600, noise=1))
    with pytest.raises(
        StoreError, match=r"epoch 1 .*; unfinished at epoch 400 against complete at epoch 600"
    ):
        short.merge(long)


def test_a_divergence_soon_after_a_horizon_off_the_grid_is_kept(slim, merged, make_run):
    short, long = make_run(epochs=(1, 200, 300), horizon=300), make_run(epochs=(1, 200, 350))
    long.history.values[-1] = np.nan
    ours = merged(slim("short", short), slim("long", replace(long, status=Status.DIVERGED)))
    assert (manifest(ours)["status"], manifest(ours)["last_epoch"]) == ("diverged", 350)


def test_shards_merge_into_the_shipped_store(slim, make_run, tmp_path):
    def run(seed, epochs):
        return make_run("shards", "shard", seed, epochs=epochs, horizon=600)

    early = slim("early", run(1, LONG[:2]), run(2, LONG), tables=["shards"])
    late = slim("late", run(1, LONG), nudged(run(2, LONG)), run(3, LONG[:3]))
    shipped = grokstore.example()
    ours = grokstore.open(shutil.copy(shipped.path, tmp_path / "shipped.h5"), "a")
    assert ours.merge(early, late, early) == Merged(added=3, updated=1, unchanged=3)
    assert ours.runs(group="shards").status.tolist() == ["complete", "complete", "unfinished"]
    assert len(ours.runs()) == len(shipped.runs()) + 3
    assert ours.verify() == []
