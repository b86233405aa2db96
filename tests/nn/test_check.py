"""A fast engine never trains anything but the model that the plain module defines."""

import pytest
import torch
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.nn import engines, network
from grokstore.nn.engines.check import checked
from grokstore.nn.engines.tiled import Tiled
from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory

SMALL = {"modulus": 11, "width": 16, "heads": 2, "mlp_width": 16}
RUN = Trajectory(Config(**SMALL), 1, 1, 1)


@pytest.fixture(autouse=True)
def _forget_the_checks():
    checked.cache_clear()
    yield
    checked.cache_clear()


def test_each_setting_is_listed():
    assert engines.PLAIN_ONLY.union(*engines.IMPLEMENTS.values()) == set(Config.model_fields)
    assert [*engines.IMPLEMENTS, "plain"] == list(engines.ENGINES)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_setting_that_no_engine_lists_goes_to_the_plain_module(device):
    class Wider(Config):
        gate: str = "none"

    assert engines.usable(Wider(), 1, device) == engines.usable(Config(), 1, device)
    assert engines.usable(Wider(gate="glu"), 1, device) == ["plain"]
    with pytest.raises(GrokstoreError, match="'tiled' cannot train this model"):
        engines.choose("tiled", Wider(gate="glu"), 1, device)


def test_a_change_to_the_module_alone_is_noticed(monkeypatch):
    monkeypatch.setitem(network.ACTIVATIONS, "relu", F.gelu)
    learner = Learner(RUN)
    assert learner.engine == "plain"
    assert "The fused engine is wrong here: its loss is" in learner.notices[0]


class WrongGradient(Tiled):
    def backward(self):
        loss = super().backward()
        self.model.position.weight.grad *= 1.1
        return loss


class WrongLoss(Tiled):
    def backward(self):
        return super().backward() * 1.001


def without_a_compiler(model, examples):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("engine", "problem"),
    [
        (WrongGradient, "is wrong here: its gradient of position.weight"),
        (WrongLoss, "is wrong here: its loss is"),
        (without_a_compiler, "cannot run: Failed to find C compiler"),
    ],
)
def test_an_engine_that_fails_its_check_gives_way_to_the_next(monkeypatch, engine, problem):
    monkeypatch.setitem(engines.ENGINES, "hybrid", engine)
    learner, sound = Learner(RUN, "hybrid"), Learner(RUN, "tiled")
    assert learner.engine == "tiled" and problem in learner.notices[0]
    learner.step()
    sound.step()
    assert learner.evaluate() == sound.evaluate()


def test_a_lack_of_memory_is_not_held_against_the_engine(monkeypatch):
    def full(model, examples):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setitem(engines.ENGINES, "tiled", full)
        Learner(RUN, "tiled")
    assert Learner(RUN, "tiled").engine == "tiled"
