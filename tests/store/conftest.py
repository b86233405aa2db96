import numpy as np
import pytest

import grokstore
from grokstore.runs import METRICS, History, Run, Trace
from grokstore.study import Config, Labels, Status, Trajectory


def _history(epochs, seed=0):
    """Values that depend on the seed and the epoch alone, so a shorter history is a prefix of a longer."""
    epochs = np.array(epochs, np.int64)
    return History(epochs, (epochs[:, None] * 37 + np.arange(len(METRICS)) * 11 + seed * 101) % 997 / 997)


def _weights(seed, epoch, modulus=7, width=4, size=50):
    rng = np.random.default_rng([seed, epoch])
    return {
        "token.weight": rng.standard_normal((modulus + 1, width), np.float32),
        "readout.weight": rng.standard_normal(size, np.float32),
        "blocks.0.mlp_in.bias": rng.standard_normal(3, np.float32),
    }


def _run(
    group="g",
    config="c",
    seed=1,
    partition=0,
    depth=1,
    *,
    epochs=(1, 200, 400),
    horizon=1000,
    saved=None,
    size=50,
    noise=0,
    **settings,
):
    """A run as the trainer would make it; another `noise` gives another copy of the same trajectory."""
    model = Config(**{"modulus": 7, "width": 4, **settings})
    return Run(
        Labels(group, config, seed, partition, depth),
        Trajectory(model, seed, partition, depth).id,
        model.model_dump(mode="json"),
        {"horizon": horizon, "eval_every": 200, "eval_first": True, "early_stop": False, "checkpoints": []},
        Status.COMPLETE if epochs[-1] == horizon else Status.UNFINISHED,
        _history(epochs, seed + noise),
        {
            epoch: _weights(seed + noise, epoch, model.modulus, model.width, size)
            for epoch in (epochs[-1:] if saved is None else saved)
        },
        {"engine": "plain", "code_sha256": "0" * 64, "versions": {"torch": "2.13.0"}},
    )


def _trace(run, copy="a", *, state=True):
    epoch = run.history.last_epoch
    moments = {f"exp_avg/{name}": 2 * array for name, array in run.checkpoints[epoch].items()}
    moments["step"] = np.array(epoch)
    return Trace(
        run.trajectory_id, copy, epoch, False, run.history, run.checkpoints, moments if state else None, {}
    )


@pytest.fixture(scope="session")
def make_run():
    return _run


@pytest.fixture(scope="session")
def make_trace():
    return _trace


@pytest.fixture
def make_store(tmp_path):
    def make(name, *runs):
        store = grokstore.open(tmp_path / f"{name}.h5", "a")
        with store.transaction():
            for run in runs:
                store.records.put_run(run)
        return store

    return make


@pytest.fixture
def store(make_store):
    return make_store("runs")
