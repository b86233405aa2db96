"""reference.py reproduces losses.csv, and the trainer follows it where that file has no row."""

import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from grokstore.study import Config, Trajectory
from grokstore.train.learner import Learner

REFERENCE = runpy.run_path(str(Path(__file__).with_name("reference.py")))
LOSSES = pd.read_csv(Path(__file__).with_name("losses.csv"))
if os.environ.get("GROKSTORE_THOROUGH") != "1":  # all the runs take over two minutes
    LOSSES = LOSSES[LOSSES.config == "add-59"]
RUNS = dict(list(LOSSES.groupby(["config", "depth", "seed", "partition"])))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run[0]}-{run[1]}")
def test_the_reference_gives_every_digit_of_the_stored_losses(run):
    (label, *numbers), rows = run, RUNS[run]
    found = REFERENCE["losses"](REFERENCE["paper_config"](label), *map(int, numbers), rows.epoch.tolist())
    np.testing.assert_allclose(list(found), rows[["train_loss", "test_loss"]], rtol=0, atol=0.51e-7)


@pytest.mark.parametrize(
    "settings",
    [
        {"operation": "sub", "betas": (0.8, 0.9), "weight_decay": 3.0},
        {"norm": "sphere", "unit_readout": True, "logit_scale": 10.0, "frequencies": (1, 3)},
        {"norm": "layernorm", "operation": "mul"},
        {"norm": "rmsnorm", "attention": "uniform"},
        {"penalty": 0.5, "penalty_radius": 2.0},
    ],
    ids=" ".join,
)
def test_the_trainer_follows_the_reference_on_small_models(settings):
    config = Config(modulus=11, width=8, heads=2, mlp_width=12, learning_rate=0.01, **settings)
    learner = Learner(Trajectory(config, 1, 2, 2), "plain")
    for expected in REFERENCE["losses"](config, 2, 1, 2, range(1, 6)):
        learner.step()
        scores = learner.evaluate()
        assert (scores["train_loss"], scores["test_loss"]) == pytest.approx(expected, rel=1e-5)
