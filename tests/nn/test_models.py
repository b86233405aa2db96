"""The settings of the models, each against a few lines of plain PyTorch."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from grokstore.nn import models
from grokstore.nn.data import split
from grokstore.nn.engines import usable
from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory

TABLE = {"modulus": 7, "mlp_width": 12, "train_fraction": 0.6, "learning_rate": 1e-2}


def trained(config, depth, updates, engine="auto"):
    learner = Learner(Trajectory(config, 1, 2, depth), engine)
    assert not learner.notices
    while learner.epoch < updates:
        learner.step()
    return learner


def plain_loop(parameters, forward, targets, updates):
    optimizer = torch.optim.AdamW(parameters, lr=1e-2, weight_decay=1.0)
    for _ in range(updates):
        optimizer.zero_grad()
        F.cross_entropy(forward(), targets).backward()
        optimizer.step()


@pytest.mark.parametrize("engine", ["auto", "plain"])
@pytest.mark.parametrize("biases", ["mlp", "none", "all"])
def test_the_one_hot_mlp_is_a_plain_loop(biases, engine):
    config = Config(**TABLE, model="mlp", embedding="one-hot", biases=biases)
    train = split(config, 2)[0]
    inputs = torch.cat([torch.eye(7)[train.tokens[:, 0]], torch.eye(7)[train.tokens[:, 1]]], 1)
    torch.manual_seed(1)
    plain = nn.Sequential(
        nn.Linear(14, 12, bias=biases != "none"),
        nn.ReLU(),
        nn.Linear(12, 12, bias=biases != "none"),
        nn.ReLU(),
        nn.Linear(12, 7, bias=biases == "all"),
    )
    plain_loop(plain.parameters(), lambda: plain(inputs), train.targets, 5)
    ours = trained(config, 2, 5, engine).model
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()), rtol=0, atol=1e-5)
    assert next(iter(ours.state_dict())) == "hidden.0.weight"


@pytest.mark.parametrize("engine", ["auto", "plain"])
@pytest.mark.parametrize("biases", ["none", "all"])
def test_the_transformers_biases_are_a_plain_loop(biases, engine):
    config = Config(**TABLE, width=8, heads=1, biases=biases, logit_scale=2.0)
    train = split(config, 2)[0]
    weights = dict(models.seeded(config, 1, 1).named_parameters())
    assert sum(name.endswith(".bias") for name in weights) == (7 if biases == "all" else 0)

    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def forward():
        x = weights["token.weight"][train.tokens] + weights["position.weight"]
        q, k, v = (linear(f"blocks.0.{name}", x) for name in ("query", "key", "value"))
        x = x + linear("blocks.0.output", F.scaled_dot_product_attention(q, k, v))
        x = x + linear("blocks.0.mlp_out", linear("blocks.0.mlp_in", x).relu())
        return 2 * linear("readout", x[:, -1])

    plain_loop(weights.values(), forward, train.targets, 5)
    ours = trained(config, 1, 5, engine).model
    torch.testing.assert_close(ours(train.tokens), forward(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"biases": "all"},
        {"biases": "none"},
        {"model": "mlp"},
        {"model": "mlp", "biases": "all"},
        {"model": "mlp", "embedding": "one-hot", "biases": "none"},
    ],
)
def test_the_limit_on_parameters_counts_the_real_ones(settings):
    config = Config(**TABLE, **settings)
    assert config.parameters(2) == sum(weight.numel() for weight in models.seeded(config, 2, 1).parameters())


@pytest.mark.parametrize(("settings", "tokens"), [({"norm": "layernorm"}, 32), ({"model": "mlp"}, 31)])
def test_normal_initial_weights(settings, tokens):
    config = Config(modulus=31, width=256, mlp_width=64, init="normal", init_scale=2.0, **settings)
    for name, weight in models.seeded(config, 1, 1).named_parameters():
        if "norm" in name:
            assert (weight == (1 if name.endswith("weight") else 0)).all()
        elif name.endswith("bias"):
            assert not weight.any()
        else:
            deviation = 2 / math.sqrt(tokens if name == "readout.weight" else 256)
            assert weight.std().item() == pytest.approx(deviation, rel=0.07)
            assert weight.abs().max() > 2 * deviation  # which a uniform draw never is


def test_dropout_acts_where_it_should_and_only_in_training():
    tokens = torch.tensor([[1, 2, 7], [6, 0, 7]])
    model = models.seeded(Config(**TABLE, width=8, heads=1, dropout=0.5), 1, 1)
    mlp = models.seeded(Config(**TABLE, width=8, model="mlp", dropout=0.5), 2, 1)

    def transformer_by_hand(drop):
        block, x = model.blocks[0], model.token(tokens) + model.position.weight
        x = x + drop(
            block.output(F.scaled_dot_product_attention(block.query(x), block.key(x), block.value(x)))
        )
        x = x + drop(block.mlp_out(block.mlp_in(x).relu()))
        return model.readout(x[:, -1])

    def mlp_by_hand(drop):
        x = drop(mlp.hidden[0](mlp.token(tokens[:, :2]).flatten(1)).relu())
        return mlp.readout(drop(mlp.hidden[1](x).relu()))

    for ours, by_hand in ((model, transformer_by_hand), (mlp, mlp_by_hand)):
        torch.manual_seed(3)
        expected = by_hand(nn.Dropout(0.5))
        torch.manual_seed(3)
        torch.testing.assert_close(ours(tokens), expected)
        torch.testing.assert_close(ours.eval()(tokens), by_hand(nn.Identity()))


def test_dropout_draws_anew_for_each_update_and_never_for_a_measurement():
    learner = trained(Config(**TABLE | {"learning_rate": 1e-30}, width=8, dropout=0.5), 2, 1)
    assert learner.evaluate() == learner.evaluate()
    without = trained(Config(**TABLE | {"learning_rate": 1e-30}, width=8), 2, 1, "plain")
    assert learner.evaluate() == without.evaluate()
    assert learner.evaluator.attention_entropy() == without.evaluator.attention_entropy()
    first = learner.model.readout.weight.grad.clone()
    learner.step()
    assert not torch.equal(first, learner.model.readout.weight.grad)


@pytest.mark.parametrize("settings", [{"init": "normal"}, {"label_noise": 0.1}, {"train_examples": 1000}])
def test_these_settings_keep_the_fastest_engine(settings):
    for model in ("transformer", "mlp"):
        for depth in (1, 2):
            fastest = usable(Config(model=model), depth, "cpu")[0]
            assert usable(Config(model=model, **settings), depth, "cpu")[0] == fastest
