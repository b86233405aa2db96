"""Cubes that are almost all empty give their result without building the empty cells, or refuse."""

import pickle

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_identical

import grokstore
from grokstore import stats
from grokstore.sparse import cells as _sparse
from grokstore.sparse.lazy import LazyArray


def store_of(path, labels, grids):
    store = grokstore.open(path, "a")
    with store.transaction():
        for (config, seed, partition), epochs in zip(labels, grids, strict=True):
            history = {"epoch": epochs, "test_acc": [0.1, 1.0, 1.0]}
            store.add_history(history, group="g", config=config, seed=seed, partition=partition, depth=1)
    return store


def test_runs_with_their_own_grids_and_labels_are_never_read_densely(tmp_path, monkeypatch):
    runs = range(12)
    store = store_of(tmp_path / "s.h5", [(f"c{n:02}", n, n) for n in runs], [[0, 10 + n, 99] for n in runs])
    build = LazyArray.get_duck_array

    def small(array):
        assert np.prod(array.shape) <= len(runs)
        return build(array)

    monkeypatch.setattr(LazyArray, "get_duck_array", small)
    assert stats.summary(store.cube()).rmst.values.ravel().tolist() == [10 + n for n in runs]
    monkeypatch.setattr(_sparse, "MAX_VALUES", 1000)
    with pytest.raises(ValueError, match=r"mostly for empty cells.*select first"):
        stats.first_crossing(store.cube())


@pytest.mark.parametrize(
    "statistic",
    [stats.first_crossing, stats.persistence, stats.summary, lambda c: c.grok.kaplan_meier("seed")],
)
def test_a_result_that_is_built_on_reading_is_the_same(tmp_path, monkeypatch, statistic):
    labels = [("a", 1, 1), ("b", 2, 2), ("c", 3, 1), ("c", 2, 1)]
    cube = store_of(tmp_path / "s.h5", labels, [[0, 10 + n, 99] for n in range(4)]).cube()
    dense = statistic(cube)
    monkeypatch.setattr(_sparse, "LAZY_CELLS", 0)
    for use in (
        lambda r: r,
        lambda r: r.isel(config=[2, 0, 0], group=0),
        lambda r: r.isel(config=slice(None, None, -2)).transpose(),
        lambda r: r.isel(config=xr.DataArray([2, 1], dims="point"), depth=xr.DataArray([0, 0], dims="point")),
        lambda r: r.isel(dict.fromkeys(r.dims, -1)),
        lambda r: r.isel(config=[]),
        lambda r: pickle.loads(pickle.dumps(r)),
    ):
        assert_identical(use(statistic(cube)), use(dense))
    changed = statistic(cube)
    for result in (changed, dense):
        next(iter(result.values())).loc[{"config": "a"}] = 7
    assert_identical(changed, dense)
