"""Metrics under any name, params, and where a run came from."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import grokstore
from grokstore import stats
from grokstore.errors import StoreError
from grokstore.exchange.export import export
from grokstore.report import figures


def add(store, config="c", seed=1, params=None, **metrics):
    epochs = 10 * np.arange(len(next(iter(metrics.values()))))
    labels = {"group": "g", "config": config, "seed": seed, "partition": 0, "depth": 1}
    return store.add_history({"epoch": epochs, **metrics}, **labels, params=params)


def test_every_statistic_reads_a_metric_as_it_reads_the_accuracy(store):
    curves = {"N0": [0.1, 0.2, 0.99, 0.5, 0.99], "N1": [0.1, 0.99, 0.99, 0.99, 0.99]}
    for config, curve in curves.items():
        add(store, config, test_acc=curve, error=[1 - each for each in curve], train_acc=[1] * 5)
    cube, own = store.cube(), {"variable": "error", "threshold": 0.05, "direction": "below"}
    for statistic, arguments, name in [
        (stats.summary, (), "rmst"),
        (stats.persistence, (), "sustained_crossing"),
        (stats.relapse_episodes, (), "recovery"),
        (stats.grokking_delay, (), "delay"),
        (stats.paired_advantage, ("N0", "N1"), "estimate"),
        (stats.conditional_ratio, ("N0", "N1"), "ratio"),
        (stats.matched_endpoints, ("N0", "N1"), "both"),
        (stats.factorial_effects, ("N",), "estimate"),
    ]:
        np.testing.assert_equal(
            statistic(cube, *arguments, **own)[name].values, statistic(cube, *arguments)[name].values
        )
    ax = figures.learning_curves(cube, Figure().add_subplot(), **own)
    assert [line.get_xdata().tolist() for line in ax.lines if line.get_gid() == "first crossing"] == [
        [20],
        [10],
    ]


def test_named_metrics_survive_merge_drop_slim_and_export(make_store, tmp_path):
    one, other = make_store("one"), make_store("other")
    add(one, **{"grad/norm": [1, 2]})
    add(other, **{"grad/norm": [1, 2, 3]})
    add(other, seed=2, test_acc=[0.5])
    add(other, seed=3, gap=[7])
    assert one.merge(other).updated == 1
    one.drop(seed=3)
    one.export_slim(tmp_path / "slim.h5")
    slim = grokstore.open(tmp_path / "slim.h5")
    expected = [[1, 2, 3], [np.nan] * 3]
    np.testing.assert_equal(slim.cube()["grad/norm"].squeeze().values, expected)
    assert slim.verify() == [] and "gap" not in slim.cube()
    export(slim, {"histories": tmp_path / "table.csv", "netcdf": tmp_path / "cube.nc"}, {})
    assert pd.read_csv(tmp_path / "table.csv")["grad/norm"].sum() == 6
    cube = xr.load_dataset(tmp_path / "cube.nc", engine="h5netcdf")
    np.testing.assert_equal(cube["grad∕norm"].squeeze().values, expected)
    with pytest.raises(StoreError, match="grad/norm at epoch 10"):
        add(one, **{"grad/norm": [1, 5]})
    with pytest.raises(StoreError, match="lacks grad/norm"):
        add(one, test_acc=[0.1] * 9)


def test_damage_to_a_named_metric_is_found(store):
    add(store, gap=[1, 2])
    with h5py.File(store.path, "r+") as file:
        file["runs/named"][1] = 3
    assert [damage.part for damage in store.verify()] == ["history"]


@pytest.mark.parametrize("name", ["status", "seed", "weight_decay", "origin", "", "a\nb", "x" * 101])
def test_a_name_of_the_cube_or_an_unprintable_one_is_refused(store, name):
    with pytest.raises(StoreError, match="name"):
        store.add_history({"epoch": [0], name: [1]}, group="g", config="c", seed=1, partition=0, depth=1)


def test_too_many_metrics_are_refused(store):
    with pytest.raises(StoreError, match="at most 1,000"):
        add(store, **{f"m{i}": [1] for i in range(1001)})


def test_params_are_coordinates_and_columns_and_belong_to_the_label(store):
    add(store, "a", params={"lr": np.float64(0.1), "opt": "sgd", "betas": (1, 2), "seed": 1}, lr=[5])
    add(store, "b", params={"lr": 2, "weight_decay": 3}, test_acc=[0.5])
    cube = store.cube()
    assert (cube.lr_setting.values.tolist(), cube.opt.values.tolist()) == ([0.1, 2], ["sgd", ""])
    np.testing.assert_equal(cube.weight_decay.values, [np.nan, 3])
    assert store.runs().betas[0] == (1, 2) and store.verify() == []
    with pytest.raises(StoreError, match=r"lr \(2 against 4\)"):
        add(store, "b", seed=2, params={"lr": 4, "weight_decay": 3}, test_acc=[0.5])


def test_an_imported_run_does_not_show_the_settings_of_its_trained_namesake(make_store, make_run):
    store = make_store("runs", make_run(group="trained"))
    add(store, test_acc=[0.5])
    assert store.runs().origin.tolist() == ["imported", "trained"]
    assert store.cube(group="trained").modulus == 7
    assert store.cube(group="g").modulus.isnull() and store.cube(group="g").origin == "imported"


def test_format_1_is_upgraded_by_a_write_alone_and_keeps_every_hash(tmp_path):
    store = grokstore.open(shutil.copy(Path(__file__).parent / "archives" / "format-1.h5", tmp_path), "a")
    content = store.path.read_bytes()
    manifests = {run_id: store.manifest(run_id) for run_id in store.runs().run_id}
    store.cube().load()
    assert store.verify() == [] and store.path.read_bytes() == content
    add(store, "new", gap=[1, 2])
    with h5py.File(store.path) as file:
        assert file.attrs["grokstore_format"] == 3
    assert {run_id: store.manifest(run_id) for run_id in manifests} == manifests
    assert store.verify() == [] and store.cube().gap.sum() == 3
