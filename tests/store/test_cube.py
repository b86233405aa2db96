import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import grokstore
from grokstore.errors import StoreError
from grokstore.runs import METRICS
from grokstore.store.schema.array_pool import ArrayPool

DIMS = ("group", "config", "seed", "partition", "depth")


@pytest.fixture(scope="module")
def runs(make_run):
    return [
        make_run("b", "wide", 9, 0, 2, epochs=(10, 20, 200), saved=(20, 200), modulus=5, width=8),
        make_run("b", "base", 1, 3, 1, epochs=(1, 200, 1000)),
        make_run("a", "base", 1, 0, 1),
        make_run("a", "base", 2, 0, 2, epochs=(0, 400)),
        replace(make_run("a", "mine", 2, 0, 1, saved=()), settings={}, protocol={"horizon": 400}),
    ]


@pytest.fixture(scope="module")
def full(tmp_path_factory, runs):
    store = grokstore.open(tmp_path_factory.mktemp("cube") / "runs.h5", "a")
    for run in runs:
        store.records.put_run(run)
    return store


def test_each_run_lies_in_its_cell_and_nowhere_else(full, runs):
    cube = full.cube()
    assert cube.test_acc.dims == (*DIMS, "epoch")
    assert cube.epoch.values.tolist() == [0, 1, 10, 20, 200, 400, 1000]
    assert all(cube.indexes[dim].is_monotonic_increasing for dim in cube.dims)
    for run in runs:
        cell = cube.sel(run.labels._asdict())
        for name in METRICS:
            np.testing.assert_array_equal(cell[name].sel(epoch=run.history.epochs), run.history[name])
        assert (cell.run_id, cell.trajectory_id) == (run.labels.run_id, run.trajectory_id)
        assert (cell.status, cell.horizon) == (run.status, run.protocol["horizon"])
        assert cell.present and cell.last_epoch == run.history.last_epoch
    assert cube.present.sum() == len(runs)
    assert cube.test_acc.count() == sum(len(run.history.epochs) for run in runs)
    empty = cube.sel(group="b", config="mine", seed=1, partition=0, depth=1)
    assert empty.status == empty.run_id == "" and np.isnan(empty.horizon) and np.isnan(empty.last_epoch)


def test_settings_lie_along_config(full):
    np.testing.assert_array_equal(full.cube().modulus, [7, np.nan, 5])
    assert full.cube().norm.values.tolist() == ["none", "", "none"]
    known = full.cube(group="b")
    assert known.modulus.dtype == np.int64 and known.unit_readout.dtype == bool
    assert known.sortby("modulus").config.values.tolist() == ["wide", "base"]
    assert known.set_xindex("width").sel(width=8).config == "wide"


def test_a_selection_drops_unused_labels_and_epochs(full):
    cube = full.cube(group="a", seed=np.array([1]))
    assert dict(cube.sizes) == dict.fromkeys(DIMS, 1) | {"epoch": 3}
    assert full.cube(config=["wide", "mine"], depth=range(1, 3)).present.sum() == 2


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"config": "bsae"}, "Did you mean 'base'.*base, mine, wide"),
        ({"seed": "1"}, "seed '1'.*1, 2, 9"),
        ({"seed": slice(1, 2)}, "No stored run has seed slice"),
        ({"group": "a", "seed": 9}, "with group 'a' has seed 9. Those have: 1, 2"),
    ],
)
def test_a_wrong_label_names_the_choices(full, selection, message):
    with pytest.raises(StoreError, match=message):
        full.cube(**selection)


def test_an_empty_store_gives_an_empty_cube(store):
    cube = store.cube(embeddings=True).load()
    assert set(cube.sizes.values()) == {0} and cube.present.sum() == 0
    assert store.runs().empty and "run_id" in store.runs()


def test_xarray_opens_the_same_cube(full):
    xr.testing.assert_identical(xr.open_dataset(full.path, engine="grokstore"), full.cube())
    opened = xr.open_dataset(
        full.path, engine="grokstore", group="b", embeddings=True, drop_variables="status"
    )
    xr.testing.assert_identical(opened, full.cube(group="b", embeddings=True).drop_vars("status"))


@pytest.mark.parametrize(
    "options",
    [
        {"decode_times": False, "mask_and_scale": False, "decode_coords": "all", "decode_timedelta": False},
        {"decode_cf": False, "cache": False},
        {"chunks": "auto"},
        {"chunks": {"seed": "auto"}},
        {"chunks": {"seed": 1}},
        {"chunks": {}},
    ],
    ids=str,
)
def test_xarrays_own_options_change_no_value(full, options):
    opened = xr.open_dataset(full.path, engine="grokstore", group="b", embeddings=True, **options)
    cube = full.cube(group="b", embeddings=True)
    xr.testing.assert_identical(opened.grok.first_crossing(), cube.grok.first_crossing())
    xr.testing.assert_identical(opened.compute(), cube)


def test_a_cube_can_be_copied_pickled_and_changed(full):
    cube = full.cube(embeddings=True)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(cube)), cube)
    changed = cube.copy(deep=True)
    changed.test_acc.loc[{"group": "a"}] = 5
    assert changed.test_acc.max() == 5 and cube.test_acc.max() <= 1


def test_token_tables_are_padded_and_lack_the_separator(full, runs):
    tables = full.cube(embeddings=True).token_embedding
    assert tables.dims == (*DIMS, "checkpoint", "token", "feature") and tables.shape[-2:] == (7, 8)
    assert tables.checkpoint.values.tolist() == [20, 200, 400, 1000]
    count = 0
    for run in runs:
        for epoch, weights in run.checkpoints.items():
            expected = weights["token.weight"][:-1]
            table = tables.sel(run.labels._asdict()).sel(checkpoint=epoch).values
            np.testing.assert_array_equal(table[: len(expected), : expected.shape[1]], expected)
            count += expected.size
    assert tables.count() == count


def test_opening_a_cube_reads_no_checkpoints(full, monkeypatch):
    monkeypatch.delattr(ArrayPool, "read")
    monkeypatch.delattr(ArrayPool, "read_part")
    assert full.cube(embeddings=True).test_acc.count() == 14


@settings(max_examples=80)
@given(data=st.data(), name=st.sampled_from(["test_acc", "token_embedding", "run_id"]))
def test_any_chain_of_selections_equals_that_of_the_dense_array(full, data, name):
    lazy = full.cube(embeddings=True)[name].variable
    dense = lazy.copy().load()
    for step in range(data.draw(st.integers(1, 3))):
        if data.draw(st.booleans()):
            order = data.draw(st.permutations(lazy.dims))
            lazy, dense = lazy.transpose(*order), dense.transpose(*order)
        indexers = {}
        for dim, size in lazy.sizes.items():
            if size and data.draw(st.booleans()):
                at = st.integers(-size, size - 1)
                points = st.lists(at, min_size=2, max_size=2)
                indexers[dim] = data.draw(
                    at
                    | st.sampled_from([slice(1, None), slice(None, None, -1), slice(0, 1)])
                    | st.lists(at, min_size=1, max_size=3)
                    | st.builds(xr.Variable, st.sampled_from([f"run{step}", f"other{step}"]), points)
                )
        lazy, dense = lazy.isel(indexers), dense.isel(indexers)
    assert not lazy._in_memory or name == "run_id"
    xr.testing.assert_identical(lazy, dense)


@pytest.fixture
def sparse(make_store, make_run):
    """Forty runs on the diagonal of a cube of 40⁵ cells."""
    return make_store("sparse", *(make_run(f"g{i:02}", f"c{i:02}", i, i, i + 1, saved=()) for i in range(40)))


def test_only_what_is_built_counts_against_the_size_limit(sparse, monkeypatch):
    cube = sparse.cube()
    with pytest.raises(StoreError, match=r"2.46 GB.*limit is 1 GB. Select first"):
        cube.test_acc.max("epoch")
    diagonal = xr.DataArray(np.arange(39), dims="run")
    tracemalloc.start()
    gathered = cube.isel(dict.fromkeys(DIMS, slice(1, None))).isel(dict.fromkeys(DIMS, diagonal)).load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert gathered.test_acc.count() == 39 * 3 and peak < 2e6
    monkeypatch.setenv("GROKSTORE_MAX_GB", "1e-9")
    with pytest.raises(StoreError, match="Select first"):
        sparse.cube(seed=1).load()


def test_an_old_cube_keeps_its_values_or_says_that_the_store_changed(make_store, make_run):
    first, second = make_run(seed=1), make_run(seed=2)
    store = make_store("runs", first, second)
    cube, before = store.cube(embeddings=True), store.cube(embeddings=True).load()
    store.drop(seed=1)
    store.records.put_run(make_run(seed=0))
    assert store.cube().seed.values.tolist() == [0, 2]
    xr.testing.assert_identical(cube.test_acc, before.test_acc)
    xr.testing.assert_identical(cube.sel(seed=2), before.sel(seed=2))
    with pytest.raises(StoreError, match="has changed"):
        cube.token_embedding.sel(seed=1).load()


def test_imports_stay_light(full):
    script = f"""
import sys, grokstore.store.backend
assert not {{"h5py", "pydantic", "grokstore.stats"}} & set(sys.modules)
assert grokstore.open({str(full.path)!r}).cube().grok
assert not {{"torch", "numba"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
