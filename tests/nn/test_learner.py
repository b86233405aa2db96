import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from grokstore.nn.data import split
from grokstore.nn.learner import Learner
from grokstore.nn.transformer import Transformer
from grokstore.study import Config, Trajectory

ENGINES = [("fused", 1), ("hybrid", 2), ("tiled", 2), ("plain", 2)]


def small(depth=1, **settings):
    return Trajectory(Config(modulus=13, width=24, heads=3, mlp_width=50, **settings), 3, 4, depth)


def advance(learner, epochs):
    for _ in range(epochs):
        learner.step()
    return learner


def as_bytes(arrays):
    return {name: array.tobytes() for name, array in arrays.items()}


def test_the_update_is_pytorchs_adamw():
    trajectory = small(norm="layernorm", learning_rate=3e-3, betas=(0.8, 0.95), weight_decay=0.5)
    model, (train, _) = Transformer.seeded(trajectory.config, 1, 3), split(trajectory.config, 4)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, (0.8, 0.95), weight_decay=0.5)
    for _ in range(4):
        optimiser.zero_grad()
        model.loss(train.tokens, train.targets).backward()
        optimiser.step()
    learner = advance(Learner(trajectory, "plain"), 4)
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict())


@pytest.mark.parametrize(("engine", "depth"), ENGINES)
def test_evaluation_is_that_of_the_plain_model_without_the_penalty(engine, depth):
    trajectory = small(depth, learning_rate=1e-2, penalty=0.0 if engine == "fused" else 0.1)
    learner = advance(Learner(trajectory, engine), 10)
    scores, (train, test) = learner.evaluate(), split(trajectory.config, 4)
    for name, part in ("train", train), ("test", test):
        logits = learner.model(part.tokens)
        assert scores[f"{name}_acc"] == int((logits.argmax(1) == part.targets).sum()) / len(part)
        loss = torch.nn.functional.cross_entropy(logits, part.targets)
        assert scores[f"{name}_loss"] == pytest.approx(loss.item(), rel=1e-5)
    everything = np.concatenate([weight.ravel() for weight in learner.weights().values()])
    assert scores["weight_norm"] == pytest.approx(np.linalg.norm(everything))
    entropy = learner.model.attention_entropy(test.tokens).mean()
    assert learner.evaluator.attention_entropy() == pytest.approx(entropy.item())


@pytest.mark.parametrize(("engine", "depth"), ENGINES)
def test_looking_at_a_run_does_not_change_it(engine, depth):
    trajectory = small(depth, norm="sphere")
    watched = Learner(trajectory, engine)
    for _ in range(3):
        watched.evaluate()
        watched.evaluator.attention_entropy()
        for array in watched.state().values():
            array.fill(0)
        watched.step()
    assert as_bytes(watched.state()) == as_bytes(advance(Learner(trajectory, engine), 3).state())


def test_a_run_resumes_bit_for_bit_in_another_process():
    paper = Trajectory(Config(norm="sphere", unit_readout=True), 1, 1, 1)
    cases = [(paper, "fused"), *((small(depth, norm="layernorm"), engine) for engine, depth in ENGINES)]
    learners = [advance(Learner(*case), 2) for case in cases]
    jobs = [(*case, "cpu", learner.state()) for case, learner in zip(cases, learners, strict=True)]
    code = f"""
import pickle, sys, torch
from grokstore.nn.learner import Learner
torch.set_num_threads({torch.get_num_threads()})
learners = [Learner(*job) for job in pickle.load(sys.stdin.buffer)]
for learner in 3 * learners:
    learner.step()
pickle.dump([learner.state() for learner in learners], sys.stdout.buffer)
"""
    resumed = pickle.loads(subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(jobs)))
    assert [as_bytes(state) for state in resumed] == [as_bytes(advance(x, 3).state()) for x in learners]


@pytest.mark.parametrize(("engine", "depth"), ENGINES)
def test_uniform_attention_never_changes_its_queries_and_keys(engine, depth):
    learner = Learner(small(depth, attention="uniform"), engine)
    before, after = learner.weights(), advance(learner, 2).weights()
    unchanged = {name for name in before if np.array_equal(before[name], after[name])}
    assert unchanged == {f"blocks.{n}.{kind}.weight" for n in range(depth) for kind in ("query", "key")}
    assert learner.evaluator.attention_entropy() == pytest.approx(math.log(3))


@pytest.mark.parametrize(("engine", "depth"), ENGINES)
@pytest.mark.parametrize("norm", ["none", "sphere"])
def test_a_weight_that_is_not_finite_shows_as_divergence(engine, depth, norm):
    trajectory = small(depth, norm=norm)
    healthy = advance(Learner(trajectory, engine), 1)
    assert not healthy.diverged()
    state = healthy.state()
    state["blocks.0.mlp_in.bias"][0] = np.nan  # must get through the ReLU
    learner = advance(Learner(trajectory, engine, state=state), 1)
    assert learner.diverged()
    assert learner.evaluate()["train_acc"] == 0


class Devices(TorchDispatchMode):
    """Notes where the tensors of every operation live."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.seen |= {x.device.type for x in tree_leaves((args, kwargs, result)) if torch.is_tensor(x)}
        return result


@pytest.mark.parametrize("engine", ["auto", "plain"])
@pytest.mark.parametrize(
    "settings",
    [{"norm": "sphere", "unit_readout": True}, {"norm": "rmsnorm", "attention": "uniform"}, {"penalty": 1.0}],
)
def test_every_tensor_of_a_step_follows_the_device(engine, settings):
    # Meta tensors hold no values, so a step that read one back to the host would raise.
    learner = Learner(small(2, **settings), engine, "meta")
    with Devices() as devices:
        learner.update(1)
    assert devices.seen == {"meta"}


def flushing():
    return (torch.tensor(1e-30) * 1e-10).item() == 0


@pytest.mark.parametrize(("engine", "depth"), ENGINES)
def test_only_the_fast_engines_take_subnormals_as_zero(engine, depth, monkeypatch):
    learner, seen = Learner(small(depth), engine), {}

    def watch(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (seen.update({name: flushing()}), method(*args))[1])

    watch(learner._full_batch, "backward")
    watch(learner._full_batch, "predictions")
    watch(learner.stages[-1], "step")
    learner.step()
    learner.evaluate()
    assert seen == {"backward": engine != "plain", "predictions": engine != "plain", "step": False}
    assert not flushing()


@pytest.mark.parametrize("before", [False, True])
def test_a_failed_update_leaves_the_callers_arithmetic_as_it_was(before, monkeypatch):
    learner = Learner(small(), "fused")
    monkeypatch.setattr(learner._full_batch, "backward", lambda: 1 / 0)
    torch.set_flush_denormal(before)
    try:
        with pytest.raises(ZeroDivisionError):
            learner.step()
        assert flushing() == before
    finally:
        torch.set_flush_denormal(False)
