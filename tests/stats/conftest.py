"""In-memory cubes of the same shape as a store's."""

import numpy as np
import pytest
import xarray as xr

import grokstore

LABELS = ("group", "config", "seed", "partition", "depth")
METRICS = ("test_acc", "train_acc", "fve_top5")


def _run(test_acc, *, status="complete", horizon=None, **rest):
    """A run from {epoch: accuracy}. Other metrics and labels go by name."""
    labels = {"group": "g", "config": "c", "seed": 0, "partition": 0, "depth": 1}
    return labels | {"test_acc": test_acc, "status": status, "horizon": horizon or max(test_acc)} | rest


def _crosser(epoch, horizon=50_000, **rest):
    """A complete run that crosses at this epoch and stays above, or never crosses if it is None."""
    history = {1: 0.01, horizon: 0.01} if epoch is None else {1: 0.01, epoch: 1.0, horizon: 1.0}
    return _run(history, **rest) | {"crosses_at": np.inf if epoch is None else epoch}


def _cube(runs):
    coords = {name: sorted({run[name] for run in runs}) for name in LABELS}
    epochs = sorted({epoch for run in runs for name in METRICS for epoch in run.get(name, ())})
    shape = tuple(map(len, coords.values()))
    empty = {"present": False, "early_stop": False, "horizon_inferred": False}
    empty |= {"last_epoch": np.nan, "horizon": np.nan, "status": "", "trajectory_id": ""}
    fields = {name: np.full(shape, fill, object if fill == "" else None) for name, fill in empty.items()}
    metrics = {name: np.full((*shape, len(epochs)), np.nan) for name in METRICS}
    for run in runs:
        at = tuple(coords[name].index(run[name]) for name in LABELS)
        implied = {
            "present": True,
            "early_stop": run["status"] == "stopped",
            "last_epoch": max(run["test_acc"]),
            "trajectory_id": "-".join(str(run[name]) for name in LABELS[1:]),
        }
        for name, values in fields.items():
            values[at] = (empty | implied | run)[name]
        if "crosses_at" in run:  # it shares the grid of the others
            grid = [epoch for epoch in epochs if epoch <= implied["last_epoch"]]
            run = run | {"test_acc": {epoch: 1.0 if epoch >= run["crosses_at"] else 0.01 for epoch in grid}}
        for name, values in metrics.items():
            for epoch, value in run.get(name, {}).items():
                values[(*at, epochs.index(epoch))] = value
    return xr.Dataset(
        {name: (LABELS, values) for name, values in fields.items()}
        | {name: ((*LABELS, "epoch"), values) for name, values in metrics.items()},
        coords | {"epoch": np.array(epochs, np.int64)},
    )


@pytest.fixture(scope="session")
def run():
    return _run


@pytest.fixture(scope="session")
def crosser():
    return _crosser


@pytest.fixture(scope="session")
def cube():
    return _cube


@pytest.fixture(scope="session")
def values():
    """A result with one cell, as a dict of plain numbers."""
    return lambda result: {name: array.item() for name, array in result.data_vars.items() if array.size == 1}


@pytest.fixture(scope="session")
def log():
    """A history for `added`, which is above the threshold from its crossing on."""

    def log(crossing, end, step=200, config="c", start=0, **options):
        epochs = np.arange(start, end + 1, step)
        return config, epochs, np.where(epochs >= crossing, 1.0, 0.1), options

    return log


@pytest.fixture
def added(tmp_path):
    """A store's cube of histories, each given as (config, epochs, accuracies, options)."""

    def add(*runs):
        store, seeds = grokstore.open(tmp_path / f"{len(list(tmp_path.iterdir()))}.h5", "a"), {}
        with store.transaction():
            for config, epochs, test_acc, options in runs:
                seeds[config] = seed = seeds.get(config, -1) + 1
                labels = {"group": "g", "config": config, "seed": seed, "partition": 0, "depth": 1}
                store.add_history({"epoch": epochs, "test_acc": test_acc}, **labels | options)
        cube = store.cube()
        return cube.squeeze([dim for dim in ("group", "partition", "depth") if cube.sizes[dim] == 1])

    return add
