"""Schedules, freezing, regularisers and branches, each against a plain PyTorch loop."""

import contextlib
import math
import random
import sys
from fnmatch import fnmatch

import numpy as np
import pytest
import torch

from grokstore.errors import GrokstoreError
from grokstore.nn import models
from grokstore.nn.data import split
from grokstore.nn.engines import choose
from grokstore.nn.learner import Learner
from grokstore.nn.schedules import rate_factor
from grokstore.study import Config, Trajectory, own_code

SMALL = {"modulus": 7, "width": 8, "heads": 2, "mlp_width": 12, "train_fraction": 0.6, "learning_rate": 1e-2}
OWN = """
import torch
from torch import nn

def halving(t, config):
    return 0.5 ** (t // config.params["every"])

def lasso(model, batch, config):
    logits = model(batch.tokens)
    return config.params["rate"] * (model.token.weight.abs().sum() + logits.square().mean())

def off(model, batch, config):
    return 0

def detached(model, batch, config):
    return model.token.weight.detach().abs().sum()

def negative(t, config):
    return 2 - t

def adagrad(parameters, config):
    return torch.optim.Adagrad(parameters, config.learning_rate, weight_decay=config.weight_decay)

class Normed(nn.Module):
    def __init__(self, config, depth):
        super().__init__()
        self.token, self.norm = nn.Embedding(8, 7), nn.BatchNorm1d(7)

    def forward(self, tokens):
        return self.norm(self.token(tokens).sum(1))
"""


@pytest.fixture(autouse=True, scope="module")
def _own_module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "updates.py").write_text(OWN)
    own_code.adopt(own_code.find_sources(["updates:lasso"], str(folder)))
    yield
    sys.modules.pop("updates", None)


def small(**settings):
    return Config(**SMALL | settings)


def branch(parent, epoch, **changes):
    inherited = parent.model_dump(exclude={"parent", "branch_epoch", "branch_optimizer", "rewind"})
    return Config(**inherited | changes, parent=parent, branch_epoch=epoch)


def ours(config, updates, engine="plain", pauses=()):
    """The state after so many updates, with a new learner at each pause and each branch."""
    state = None
    for end in sorted({*pauses, *config.branch_epochs, updates}):
        with contextlib.closing(Learner(Trajectory(config, 1, 2, 1), engine, state=state)) as learner:
            while learner.epoch < end:
                learner.step(end - learner.epoch, 1.0)
            state = learner.state()
    return state


def factor_of(config, t):
    u = min(1, (t - 1) / (config.schedule_epochs or 1))
    shape = {"cosine": (1 + math.cos(math.pi * u)) / 2, "linear": 1 - u}.get(config.schedule, 1)
    factor = config.schedule_floor + (1 - config.schedule_floor) * shape
    if config.schedule == "updates:halving":
        factor = 0.5 ** (t // config.params["every"])
    return factor * (min(1, t / config.warmup) if config.warmup else 1)


def new_optimizer(config, weights):
    kind = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD, "updates:adagrad": torch.optim.Adagrad}
    momentum = {"momentum": config.momentum} if config.optimizer == "sgd" else {}
    return kind[config.optimizer](weights, config.learning_rate, **momentum)


def plain_loop(*stretches):
    """The weights after each (config, last update) in turn, trained as a researcher would write it."""
    model = models.seeded(stretches[0][0], 1, 1)
    named = dict(model.named_parameters())
    initial = {name: weight.detach().clone() for name, weight in named.items()}
    optimizer, t, made = None, 0, 0
    for config, last in stretches:
        model.config = config
        train = split(config, 2)[0]
        if optimizer is None or config.branch_optimizer == "reset":
            optimizer, t = new_optimizer(config, named.values()), 0
        for name, weight in named.items():
            weight.requires_grad_(not any(fnmatch(name, pattern) for pattern in config.freeze))
            if any(fnmatch(name, pattern) for pattern in config.rewind):
                weight.data.copy_(initial[name])
                optimizer.state[weight] = new_optimizer(config, [weight]).state[weight]
        for epoch in range(made, last):
            t += 1
            torch.manual_seed(random.Random(f"1@{epoch}").getrandbits(32))  # for dropout
            optimizer.param_groups[0].update(
                lr=config.learning_rate * factor_of(config, t), weight_decay=config.weight_decay
            )
            optimizer.zero_grad()
            logits = model(train.tokens)
            loss = torch.nn.functional.cross_entropy(logits, train.targets)
            if config.regularizer == "updates:lasso":
                loss += config.params["rate"] * (model.token.weight.abs().sum() + logits.square().mean())
            loss.backward()
            optimizer.step()
        made = last
    return {name: weight.detach().numpy() for name, weight in named.items()}


def assert_trains_as(config, expected):
    for engine in "plain", "auto":
        state = ours(config, 9, engine)
        for name, weight in expected.items():
            np.testing.assert_allclose(state[name], weight, rtol=0, atol=2e-5, err_msg=f"{engine}: {name}")
        np.testing.assert_equal(ours(config, 9, engine, pauses=range(1, 9)), state)


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "cosine", "schedule_epochs": 6, "schedule_floor": 0.1, "warmup": 3},
        {"schedule": "linear", "schedule_epochs": 6, "optimizer": "sgd", "momentum": 0.9},
        {"schedule": "updates:halving", "params": {"every": 3}, "warmup": 2},
        {"schedule": "linear", "schedule_epochs": 12, "optimizer": "updates:adagrad"},
        {"freeze": ["token.*", "*.mlp_in.bias"]},
        {"freeze": ["readout.weight"], "optimizer": "updates:adagrad"},
        {"regularizer": "updates:lasso", "params": {"rate": 0.01}},
        {"regularizer": "updates:lasso", "params": {"rate": 0.01}, "freeze": ["token.weight"]},
        {"regularizer": "updates:off"},
    ],
    ids=str,
)
def test_each_setting_of_an_update_is_the_plain_loops_and_resumes(settings):
    config = small(**settings)
    assert choose("auto", config, 1, "cpu") == "fused"
    assert_trains_as(config, plain_loop((config, 9)))


@pytest.mark.parametrize("settings", [{"dropout": 0.3}, {"init": "normal", "label_noise": 0.2}], ids=str)
def test_dropout_a_normal_start_and_label_noise_are_the_plain_loops_and_resume(settings):
    config = small(**settings)
    assert_trains_as(config, plain_loop((config, 9)))


COSINE = {"schedule": "cosine", "schedule_epochs": 8, "warmup": 2}


@pytest.mark.parametrize(
    ("before", "changes"),
    [
        ({"weight_decay": 0.0}, {"weight_decay": 3.0, "learning_rate": 3e-3}),
        (COSINE, {"freeze": ["blocks.*"]}),
        (COSINE, {"branch_optimizer": "reset"}),
        ({"freeze": ["token.*"]}, {"freeze": []}),
        ({}, {"rewind": ["position.*", "blocks.*", "readout.*"]}),
        ({}, {"optimizer": "sgd", "momentum": 0.5, "branch_optimizer": "reset"}),
        ({}, {"operation": "mul", "train_fraction": 0.4, "label_noise": 0.2}),
        ({}, {"regularizer": "updates:lasso", "params": {"rate": 0.01}}),
        (
            {"optimizer": "updates:adagrad"},
            {"learning_rate": 0.05, "weight_decay": 0.1, "rewind": ["token.*"]},
        ),
        ({"optimizer": "updates:adagrad", "warmup": 9}, {"warmup": 0}),
    ],
    ids=str,
)
def test_a_branch_is_the_plain_loops_and_resumes(before, changes):
    parent = small(**before)
    config = branch(parent, 4, **changes)
    assert choose("auto", config, 1, "cpu") == "fused"
    assert_trains_as(config, plain_loop((parent, 4), (config, 9)))


def test_a_branch_of_a_branch_counts_from_the_latest_reset():
    first = small(**COSINE)
    second = branch(first, 3, branch_optimizer="reset", freeze=["token.*"])
    third = branch(second, 6, freeze=[], weight_decay=0.0)
    assert_trains_as(third, plain_loop((first, 3), (second, 6), (third, 9)))
    assert branch(second, 2).branch_epochs == [2]  # it leaves before its parent has


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "muon", **COSINE},
        {"batch_size": 7, "grokfast": 2.0, "dropout": 0.1},
        {"optimizer": "updates:adagrad", "model": "updates:Normed"},
    ],
    ids=str,
)
def test_a_branch_that_changes_nothing_equals_its_parent(settings):
    parent = small(**settings)
    expected = ours(parent, 9, "auto")
    found = ours(branch(parent, 4), 9, "auto")
    np.testing.assert_equal({name: found[name] for name in expected}, expected)


def test_a_schedule_starts_at_the_full_rate_and_stays_at_its_floor():
    config = small(schedule="cosine", schedule_epochs=10, schedule_floor=0.2)
    assert [rate_factor(config, t) for t in (1, 6, 11, 500)] == pytest.approx([1, 0.6, 0.2, 0.2])


def test_muon_follows_a_schedule():
    config = small(optimizer="muon", schedule="linear", schedule_epochs=3)
    stopped, later = ours(config, 3), ours(config, 6)
    assert all(np.array_equal(stopped[name], later[name]) for name in stopped if name.startswith("blocks."))


def test_a_frozen_norm_keeps_its_running_statistics():
    state = ours(small(model="updates:Normed", freeze=["norm.*"]), 3)
    assert (state["norm.running_mean"] == 0).all() and (state["norm.weight"] == 1).all()


def test_the_gradients_norm_is_of_the_whole_objective_and_the_trained_weights():
    config = small(regularizer="updates:lasso", params={"rate": 0.5}, freeze=["blocks.*"])
    learner, train = Learner(Trajectory(config, 1, 2, 1), "plain"), split(config, 2)[0]
    model = learner.model
    loss = model.loss(train.tokens, train.targets) + own_code.resolve("updates:lasso")(model, train, config)
    gradients = torch.autograd.grad(loss, [model.token.weight, model.position.weight, model.readout.weight])
    expected = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
    assert learner.evaluator.measure("grad_norm") == {"grad_norm": pytest.approx(expected, rel=1e-5)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regularizer": "updates:detached"}, "must return a differentiable tensor"),
        ({"schedule": "updates:negative"}, "but gave -1 for update 3"),
        ({"schedule": "updates:halving"}, "raised KeyError: 'every'"),
    ],
)
def test_faulty_code_is_named(settings, message):
    with pytest.raises(GrokstoreError, match=message):
        ours(small(**settings), 3)
