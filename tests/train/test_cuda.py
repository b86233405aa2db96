"""What only a CUDA card can show. test_engines.py checks its reference losses too."""

import numpy as np
import pytest
import torch

from grokstore.study import Config, Trajectory
from grokstore.train.learner import Learner
from grokstore.train.replay import replay

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")

STUDY = """
[configs.paper]
base = "sphere-fourier"

[groups.g]
configs = ["paper", "quick", "wild"]
depths = [1, 2]
eval_every = 70
"""


def test_runs_repeat_whatever_shares_the_card_and_wherever_they_paused(lab):
    lab.groups(STUDY)
    lab.train("alone.h5", device="cuda", jobs=1)
    lab.train(device="cuda", jobs=5, max_epochs=70)
    lab.train(device="cuda", jobs=12)
    assert lab.results() == lab.results("alone.h5")
    store = lab.open()
    assert set(store.runs(config="wild").status) == {"diverged"}
    assert replay(store, store.runs(config="paper", depth=2).run_id.iloc[0]).repeats


@pytest.mark.parametrize("engine", ["auto", "tiled"])
def test_a_graph_replays_the_updates_that_were_recorded(engine, monkeypatch):
    trajectory = Trajectory(Config(), 1, 1, 2)
    replayed = Learner(trajectory, engine, "cuda:0")
    monkeypatch.setattr(Learner, "_record", lambda self: None)
    eager = Learner(trajectory, engine, "cuda:0")
    replayed.stride(3)
    for _ in range(3):
        eager.step()
    for name, array in eager.state().items():
        np.testing.assert_allclose(replayed.state()[name], array, rtol=0, atol=1e-6, err_msg=name)
