import csv
import os
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from grokstore.errors import GrokstoreError
from grokstore.nn import embedding, models
from grokstore.nn.data import split
from grokstore.nn.engines import ENGINES, choose, lookup, plain, tiled, usable
from grokstore.nn.engines.cpu import fused, hybrid, linear, mixing, mlp
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.products import GAP
from grokstore.nn.learner import Learner
from grokstore.nn.transformer import Transformer
from grokstore.study import Config, Trajectory

NORMS = ["none", "sphere", "layernorm", "rmsnorm"]
LOSS_NAMES = ["cross-entropy", "cross-entropy-64", "stablemax", "mse"]
FOURIER = {"frequencies": (14, 35, 41, 42, 52)}
SPHERE = {"norm": "sphere", "unit_readout": True, "logit_scale": 10.0, "weight_decay": 0.0}
PAPER = {
    "baseline": {},
    "sphere-fourier": SPHERE | FOURIER,
    "sphere": SPHERE,
    "fourier-decay": FOURIER,
    "N0C1T1W1": {"unit_readout": True, "logit_scale": 10.0},
    "N1C0T0W1": {"norm": "sphere"},
    "layernorm": SPHERE | FOURIER | {"norm": "layernorm"},
    "rmsnorm": SPHERE | FOURIER | {"norm": "rmsnorm"},
    "mul-113": SPHERE | FOURIER | {"operation": "mul"},
    "add-59": SPHERE | FOURIER | {"modulus": 59},
    "baseline-uniform": {"attention": "uniform"},
    "soft-1": FOURIER | {"penalty": 1.0, "weight_decay": 0.0},
}
# Losses after 1 and 10 updates, from an independent float64 implementation.
LOSSES = list(csv.DictReader(Path(__file__).with_name("losses.csv").read_text().splitlines()))
RUNS = list(dict.fromkeys((row["config"], int(row["depth"])) for row in LOSSES))
# Ten plain epochs of every run take a minute, so most are left to GROKSTORE_THOROUGH=1.
QUICK, THOROUGH = {"add-59", "layernorm"}, os.environ.get("GROKSTORE_THOROUGH") == "1"


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("device", "engine"),
    [
        *(("cpu", engine) for engine in ("auto", "plain")),
        *(pytest.param("cuda:0", engine, marks=pytest.mark.cuda) for engine in ("triton", "tiled", "plain")),
    ],
)
@pytest.mark.parametrize(("name", "depth"), RUNS)
def test_reference_losses(name, depth, device, engine, request):
    learner = Learner(Trajectory(Config(**PAPER[name]), 42, 42, depth), engine, device)
    request.addfinalizer(learner.close)
    assert learner.notices == []
    for row in (row for row in LOSSES if (row["config"], int(row["depth"])) == (name, depth)):
        assert (row["seed"], row["partition"]) == ("42", "42")
        if engine == "plain" and row["epoch"] != "1" and name not in QUICK and not THOROUGH:
            continue
        while learner.epoch < int(row["epoch"]):
            learner.step()
        scores = learner.evaluate()
        for loss in "train_loss", "test_loss":
            assert scores[loss] == pytest.approx(float(row[loss]), rel=1e-5)


def require_gaps(patch):
    """The kernels read past a row's values, which on a bare matrix would be past the end of its memory."""
    linear_backward = linear.linear_backward
    mix_backward = mixing.mix_backward

    def checked_linear(x, panels, columns, d_out, *rest):
        assert x.shape[1] % PANEL == d_out.shape[1] % PANEL == GAP
        assert x.shape[1] >= columns + GAP
        assert d_out.shape[1] >= panels.shape[1] + GAP
        linear_backward(x, panels, columns, d_out, *rest)

    def checked_mix(rows, tables, share, work, d_out, *rest):
        assert d_out.shape[1] >= tables.out_weight.shape[1] + GAP
        assert work.values.shape[2] >= tables.maps.shape[1] + GAP
        mix_backward(rows, tables, share, work, d_out, *rest)

    patch.setattr(linear, "linear_backward", checked_linear)
    patch.setattr(mixing, "mix_backward", checked_mix)


def assert_engines_match_the_model(config, depth, tile):
    model, (examples, _) = models.seeded(config, depth, 1).double(), split(config, 1)
    generator = torch.Generator().manual_seed(2)
    with torch.no_grad():  # gains of one and offsets of zero would hide mistakes
        for weight in model.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator)

    def outcome(loss):
        gradients = {name: p.grad for name, p in model.named_parameters()}
        model.zero_grad()
        return gradients | {"loss": loss.detach()}

    loss = model.loss(examples.tokens, examples.targets)
    loss.backward()
    expected = outcome(loss)
    with pytest.MonkeyPatch.context() as patch:
        require_gaps(patch)
        for module in fused, hybrid, mlp, tiled, lookup, plain:
            patch.setattr(module, "TILE", tile)
        for name in usable(config, depth, "cpu"):
            engine = ENGINES[name](model, examples)
            torch.testing.assert_close(outcome(engine.backward()), expected, rtol=0, atol=1e-10)
            with torch.no_grad():
                logits = torch.cat([logits.clone() for logits, _ in engine.predictions()])
                torch.testing.assert_close(logits, model(engine.examples.tokens), rtol=0, atol=1e-10)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "intervention",
    [
        {},
        {"unit_readout": True, "logit_scale": 10.0, "frequencies": (2, 5), "operation": "sub"},
        {"attention": "uniform", "operation": "mul"},
        {"penalty": 0.7, "penalty_radius": 2.0},
        {"penalty": 0.7, "attention": "uniform"},
        {"causal": True, "biases": "all"},
        {"causal": True, "attention": "uniform", "biases": "none"},
        {"causal": True, "activation": "gelu", "batch_size": 64},
    ],
    ids=["bare", "readout", "uniform", "penalty", "uniform-penalty", "causal", "uniform-causal", "gelu"],
)
def test_float64_gradients_match_for_every_intervention(intervention, norm, depth):
    config = Config(modulus=17, train_fraction=0.6, width=16, mlp_width=40, norm=norm, **intervention)
    assert_engines_match_the_model(config, depth, tile=100)


@settings(max_examples=80)
@given(
    st.fixed_dictionaries(
        {
            "modulus": st.integers(2, 13),
            "train_fraction": st.sampled_from([0.3, 0.9]),
            "heads": st.integers(1, 7),
            "mlp_width": st.integers(1, 70),
            "norm": st.sampled_from(NORMS),
            "attention": st.sampled_from(["learned", "uniform"]),
            "penalty": st.sampled_from([0.0, 0.0, 1.0]),
            "norm_position": st.sampled_from(["post", "post", "pre"]),
            "activation": st.sampled_from(["relu", "relu", "gelu", "quadratic"]),
            "causal": st.booleans(),
            "biases": st.sampled_from(["mlp", "none", "all"]),
            "loss": st.sampled_from(LOSS_NAMES),
        }
    ),
    st.integers(3, 19),
    st.integers(1, 2),
    st.integers(7, 200),
)
def test_float64_gradients_match_on_odd_sizes(keys, head_width, depth, tile):
    if keys["norm"] == "none":
        keys["norm_position"] = "post"
    assert_engines_match_the_model(Config(width=keys["heads"] * head_width, **keys), depth, tile)


@pytest.mark.parametrize("loss", LOSS_NAMES)
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    "keys",
    [
        {"width": 10},
        {"embedding": "one-hot", "biases": "none"},
        {"width": 10, "activation": "gelu", "biases": "all"},
        {"embedding": "one-hot", "activation": "quadratic", "unit_readout": True},
    ],
)
def test_float64_gradients_match_for_the_mlp(keys, depth, loss, monkeypatch):
    config = Config(model="mlp", modulus=13, mlp_width=70, loss=loss, **keys)
    assert_engines_match_the_model(config, depth, tile=20)
    monkeypatch.setitem(ENGINES, "lookup", lookup.Lookup)  # the route on a GPU
    assert_engines_match_the_model(config, depth, tile=20)


@pytest.mark.parametrize("keys", [{"mlp_width": 9}, {"mlp_width": 70, "activation": "gelu", "biases": "all"}])
def test_float64_gradients_match_for_the_mlp_on_features(keys):
    config = Config(model="mlp", dataset="parity", bits=12, train_examples=50, **keys)
    assert usable(config, 2, "cpu") == ["lookup", "plain"]
    assert usable(config, 2, "cuda:0") == ["plain"]
    assert_engines_match_the_model(config, 2, tile=20)


@pytest.mark.parametrize("keys", [{}, {"penalty": 0.5}, {"model": "mlp"}])
def test_the_engines_for_apples_gpu_never_differentiate_a_lookup(keys, monkeypatch):
    class WithoutLookups(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            assert "embedding" not in str(operation)
            return operation(*arguments, **(keywords or {}))

    config = Config(modulus=7, width=8, mlp_width=8, **keys)
    model, (examples, _) = models.seeded(config, 2, 1), split(config, 1)
    monkeypatch.setitem(ENGINES, "lookup", lookup.Lookup)

    def gradients(name):
        model.zero_grad()
        ENGINES[name](model, examples).backward()
        return [weight.grad for weight in model.parameters()]

    expected = gradients("plain")
    monkeypatch.setattr(embedding, "BY_PRODUCT", {"cpu"})
    for name in usable(config, 2, "mps"):
        with WithoutLookups():
            actual = gradients(name)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("keys", "depth", "device", "engine"),
    [
        *(({"norm": norm}, 1, "cpu", "fused") for norm in NORMS),
        ({"attention": "uniform"}, 1, "cpu", "fused"),
        ({"modulus": 1000}, 1, "cpu", "fused"),
        ({}, 2, "cpu", "hybrid"),
        ({"penalty": 1.0}, 1, "cpu", "hybrid"),
        ({"penalty": 1.0, "norm": "sphere"}, 1, "cpu", "hybrid"),
        ({"norm": "layernorm", "norm_position": "pre", "batch_size": 512}, 2, "cpu", "hybrid"),
        ({"norm": "layernorm", "norm_position": "pre"}, 2, "cuda:0", "plain"),
        ({"modulus": 1000, "heads": 128}, 1, "cpu", "hybrid"),
        ({}, 1, "cuda:0", "tiled"),
        ({"modulus": 1000}, 2, "cuda:0", "tiled"),
        ({}, 2, "mps", "tiled"),
    ],
)
def test_auto_takes_the_fastest_engine_that_applies(keys, depth, device, engine):
    assert choose("auto", Config(**keys), depth, device) == engine


@pytest.mark.parametrize(("engine", "problem"), [("turbo", "is unknown"), ("fused", "cannot train")])
def test_a_wrong_engine_is_refused_with_the_choices(engine, problem):
    with pytest.raises(GrokstoreError, match=f"{problem}.*auto, hybrid, tiled, plain"):
        choose(engine, Config(), 2, "cpu")


@pytest.mark.parametrize("depth", [1, 2])
def test_a_nan_passes_the_relu_and_leaves_nothing_behind(depth):
    config = Config(modulus=7, width=12, mlp_width=20)
    model, (examples, _) = Transformer.seeded(config, depth, 1), split(config, 1)
    engine, bias = ENGINES[choose("auto", config, depth, "cpu")](model, examples), model.blocks[0].mlp_in.bias

    def outcome(first_bias):
        model.zero_grad()
        bias.data[0] = first_bias
        return torch.cat([engine.backward()[None], *(p.grad.flatten() for p in model.parameters())])

    expected = outcome(0.1)
    assert outcome(torch.nan)[0].isnan()
    assert torch.equal(outcome(0.1), expected)


@pytest.mark.parametrize(
    "keys", [{"penalty": 0.5}, {"norm": "layernorm", "norm_position": "pre"}, {"model": "mlp"}]
)
def test_an_engine_that_is_handed_batch_after_batch_gives_the_bits_of_a_new_one(keys):
    config = Config(modulus=11, train_fraction=0.9, width=12, mlp_width=20, batch_size=40, **keys)
    model, (examples, _) = models.seeded(config, 2, 1), split(config, 1)
    make = ENGINES[choose("auto", config, 2, "cpu")]

    def outcome(engine):
        model.zero_grad()
        return torch.cat([engine.backward()[None], *(p.grad.flatten() for p in model.parameters())])

    used = make(model, examples[:40])
    for batch in examples[40:80], examples[80:], examples[:40]:
        used = used.on(batch)
        assert torch.equal(outcome(used), outcome(make(model, batch)))


@pytest.mark.parametrize("depth", [1, 3])
def test_frozen_weights_get_no_gradient_and_the_others_are_right(depth):
    config = Config(modulus=7, width=12, mlp_width=20, norm="layernorm", biases="all")
    model, (examples, _) = models.seeded(config, depth, 1).double(), split(config, 1)
    for weight in list(model.parameters())[::2]:
        weight.requires_grad_(False)
    gradients = {}
    for name in usable(config, depth, "cpu"):
        model.zero_grad()
        ENGINES[name](model, examples).backward()
        gradients[name] = [weight.grad for weight in model.parameters()]
    for actual in gradients.values():
        torch.testing.assert_close(actual, gradients["plain"], rtol=0, atol=1e-10)
