"""In-memory cubes of the same shape as a store's."""

import numpy as np
import pytest
import xarray as xr

LABELS = ("group", "config", "seed", "partition", "depth")
METRICS = ("test_acc", "train_acc", "fve_top5")


def _run(test_acc, *, status="complete", horizon=None, **rest):
    """A run from {epoch: accuracy}. Other metrics and labels go by name."""
    labels = {"group": "g", "config": "c", "seed": 0, "partition": 0, "depth": 1}
    return labels | {"test_acc": test_acc, "status": status, "horizon": horizon or max(test_acc)} | rest


def _crosser(epoch, horizon=50_000, **rest):
    """A complete run that crosses at this epoch and stays above, or never crosses if it is None."""
    history = {1: 0.01, horizon: 0.01} if epoch is None else {1: 0.01, epoch: 1.0, horizon: 1.0}
    return _run(history, **rest)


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
