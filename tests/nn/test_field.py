"""The tasks, models and updates of the grokking literature."""

import contextlib
import csv
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from grokstore.nn import models
from grokstore.nn.data import split
from grokstore.nn.engines import ENGINES, usable
from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory, own_code
from grokstore.study.datasets import DataReader

ROWS = list(csv.DictReader(Path(__file__).with_name("field-losses.csv").read_text().splitlines()))
DRAWS = 60
CHOICES = {
    "operation": ["div", "a**3 - 2*b", "S3", "A4"],
    "model": ["mlp"],
    "activation": ["gelu", "quadratic"],
    "norm": ["sphere", "layernorm", "rmsnorm"],
    "norm_position": ["pre"],
    "causal": [True],
    "attention": ["uniform"],
    "penalty": [0.3],
    "unit_readout": [True],
    "frequencies": [(1, 2)],
    "init_scale": [0.5],
    "init": ["normal"],
    "biases": ["none", "all"],
    "embedding": ["one-hot"],
    "dropout": [0.2],
    "label_noise": [0.2],
    "loss": ["cross-entropy-64", "stablemax", "mse"],
    "optimizer": ["adam", "sgd", "muon"],
    "warmup": [4],
    "schedule": ["cosine", "linear"],
    "freeze": [("readout.*",)],
    "batch_size": [7],
    "grokfast": [2.0],
    "orthogonal_gradients": [True],
}
BRANCH_CHOICES = {
    "branch_optimizer": ["reset"],
    "rewind": [("readout.*",), ("*",)],
    "freeze": [(), ("readout.weight",)],
    "weight_decay": [0.0],
    "grokfast": [0.0, 1.0],
    "batch_size": [0, 5],
    "label_noise": [0.3],
}
DATA_SETS = [
    {"dataset": "parity", "bits": 5, "model": "mlp"},
    {"dataset": "images.npz", "model": "mlp"},
    {"dataset": "tokens.npz", "width": 8},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    np.savez(folder / "images.npz", x=rng.integers(0, 256, (40, 3, 3), np.uint8), y=np.arange(40) % 3)
    np.savez(folder / "tokens.npz", x=rng.integers(0, 6, (40, 5)), y=np.arange(40) % 3)
    return DataReader(folder)


def drawn(number, data):
    """A valid run with a random choice of settings. Every fourth is on a data set.

    The others take the choices in turn, so that none is left out by chance.
    """
    rng = random.Random(number)
    choices = [{key: value} for key, values in CHOICES.items() for value in values]
    while True:
        settings = {key: rng.choice(values) for key, values in CHOICES.items() if rng.random() < 0.25}
        settings |= rng.choice([{"train_fraction": 0.6}, {"train_examples": 20}])
        if number % 4 == 3:
            settings |= DATA_SETS[number % 3]
        else:
            settings |= choices[(number - number // 4) % len(choices)]
            settings |= {} if settings.get("operation") in ("S3", "A4") else {"modulus": 9}
            settings |= {"model": "mlp"} if "embedding" in settings else {"width": 8}
        if "schedule" in settings:
            settings |= {"schedule_epochs": 6, "schedule_floor": 0.1}
        try:
            config = data.identified(Config(mlp_width=12, learning_rate=1e-2, **settings), "drawn")
        except ValidationError as error:
            assert "means nothing with" in str(error)
            continue
        own_code.adopt(own_code.Sources(data_files=data.files))
        return Trajectory(config, 1, 2, rng.choice([1, 1, 2]))


def after(updates, learner):
    while learner.epoch < updates:
        learner.step(updates - learner.epoch, 1.0)
    return learner


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("engine", ["auto", "plain"])
@pytest.mark.parametrize("case", dict.fromkeys(row["case"] for row in ROWS))
def test_losses_agree_with_an_independent_implementation(case, engine, device, request):
    rows = [row for row in ROWS if row["case"] == case]
    labels = (int(rows[0][name]) for name in ("seed", "partition", "depth"))
    learner = Learner(Trajectory(Config(**json.loads(rows[0]["settings"])), *labels), engine, device)
    request.addfinalizer(learner.close)
    assert not learner.notices
    for row in rows:
        found = after(int(row["epoch"]), learner).evaluate()
        for name in ("train_loss", "test_loss"):
            assert found[name] == pytest.approx(float(row[name]), rel=1e-5)


@pytest.mark.parametrize("number", range(DRAWS))
def test_every_engine_has_the_plain_gradient_and_every_setting_resumes(number, data):
    run = drawn(number, data)
    model, examples = models.seeded(run.config, run.depth, 1).double(), split(run.config, 2)[0]
    model.eval()  # without dropout, whose draws differ from call to call
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    loss = model.loss(examples.tokens, examples.targets)
    expected = torch.autograd.grad(loss, trained)
    for name in usable(run.config, run.depth, "cpu"):
        model.zero_grad()
        torch.testing.assert_close(
            ENGINES[name](model, examples).backward(), loss.detach(), rtol=0, atol=1e-9
        )
        torch.testing.assert_close([weight.grad for weight in trained], list(expected), rtol=0, atol=1e-9)
    paused = after(3, Learner(run))
    paused.evaluator.measure("grad_norm")
    np.testing.assert_equal(
        after(8, Learner(run, state=paused.state())).state(), after(8, Learner(run)).state()
    )


def trained_on(device, run, *epochs):
    """The state and the scores at the last of these epochs, with a new learner from each to the next."""
    state = None
    for epoch in epochs:
        with contextlib.closing(Learner(run, device=device, state=state)) as learner:
            assert not learner.notices
            state = after(epoch, learner).state()
            scores = learner.evaluate() | learner.evaluator.measure("grad_norm")
    return state, scores


@pytest.mark.cuda
@pytest.mark.parametrize("number", range(DRAWS))
def test_every_setting_trains_on_a_card_as_on_a_cpu_and_resumes(number, data):
    run = drawn(number, data)
    np.testing.assert_equal(trained_on("cuda:0", run, 3, 8), trained_on("cuda:0", run, 8))
    if not run.config.dropout:  # a card draws other numbers
        tolerance = 3e-2 if run.config.optimizer == "muon" else 1e-3  # Muon works in bfloat16
        assert trained_on("cuda:0", run, 3)[1]["train_loss"] == pytest.approx(
            trained_on("cpu", run, 3)[1]["train_loss"], rel=tolerance
        )


@pytest.mark.cuda
def test_runs_with_unlike_settings_share_a_card_and_keep_their_bits(data):
    runs = [drawn(number, data) for number in range(0, DRAWS, 3)]
    alone = [trained_on("cuda:0", run, 4, 12) for run in runs]
    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(lambda run: trained_on("cuda:0", run, 4, 12), runs))
    np.testing.assert_equal(together, alone)


@pytest.mark.parametrize("number", range(0, DRAWS, 3))
def test_a_branch_of_any_run_resumes_and_equals_its_parent_if_it_changes_nothing(number, data):
    parent = drawn(number, data)
    rng = random.Random(number)
    changes = {key: rng.choice(values) for key, values in BRANCH_CHOICES.items() if rng.random() < 0.4}
    at_branch = after(3, Learner(parent)).state()

    def branch(**changes):
        settings = parent.config.model_dump() | {"parent": parent.config, "branch_epoch": 3} | changes
        return Trajectory(Config(**settings), 1, 2, parent.depth)

    idle = after(8, Learner(branch(), state=at_branch))
    np.testing.assert_equal(idle.weights(), after(8, Learner(parent)).weights())
    paused = after(5, Learner(branch(**changes), state=at_branch))
    resumed = Learner(branch(**changes), state=paused.state())
    np.testing.assert_equal(after(8, resumed).state(), after(8, paused).state())


@pytest.mark.parametrize("model", ["transformer", "mlp"])
def test_muon_is_pytorchs_in_a_plain_loop(model):
    config = Config(modulus=11, width=8, mlp_width=16, model=model, optimizer="muon", learning_rate=1e-2)
    plain, examples = models.seeded(config, 2, 1), split(config, 2)[0]
    named = dict(plain.named_parameters())
    inner = [named.pop(n) for n in list(named) if named[n].ndim == 2 and n.startswith(("blocks", "hidden"))]
    both = [
        torch.optim.Muon(inner, lr=1e-2, weight_decay=1.0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(named.values(), lr=1e-2, weight_decay=1.0, fused=True),
    ]
    for _ in range(5):
        plain.zero_grad()
        plain.loss(examples.tokens, examples.targets).backward()
        for optimizer in both:
            optimizer.step()
    ours = after(5, Learner(Trajectory(config, 1, 2, 2), "plain")).model
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_what_lies_outside_the_network_keeps_the_fast_engines():
    outside = {"operation": "S4", "loss": "stablemax", "optimizer": "muon", "warmup": 3, "init_scale": 2.0}
    config = Config(**outside, grokfast=1.0, orthogonal_gradients=True)
    assert [usable(config, depth, "cpu")[0] for depth in (1, 2)] == ["fused", "hybrid"]
    assert usable(Config(model="mlp"), 1, "cpu") == ["lookup", "plain"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"operation": "__import__('os').getcwd()"}, "has no place"),
        ({"operation": "a^2 + b"}, r"with \+, -, \* and \*\*"),
        ({"operation": "a**b"}, "must be a whole number"),
        ({"operation": "a**9**9**9"}, "must be a whole number"),
        ({"operation": "ad"}, "Did you mean 'add'"),
        ({"operation": "S5", "frequencies": (1,)}, "frequencies means nothing with operation 'S5'"),
        ({"model": "mlp", "causal": True}, "causal means nothing with model 'mlp'"),
        ({"norm_position": "pre"}, "norm_position means nothing"),
        ({"momentum": 0.9}, "momentum means nothing"),
        ({"optimizer": "moun"}, "Did you mean 'muon'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_reason(settings, message):
    with pytest.raises(ValidationError, match=message):
        Config(**settings)


def test_the_built_in_metrics():
    run = Trajectory(Config(modulus=5, width=8, mlp_width=8, train_fraction=0.8, logit_scale=1e6), 1, 1, 1)
    learner, examples = Learner(run), split(run.config, 1)[0]
    loss = learner.model.loss(examples.tokens, examples.targets)
    norm = torch.cat(
        [each.flatten() for each in torch.autograd.grad(loss, list(learner.model.parameters()))]
    ).norm()
    assert learner.evaluator.measure("grad_norm") == {"grad_norm": pytest.approx(norm.item())}
    assert (
        learner.evaluator.measure("softmax_collapse")["softmax_collapse"]
        == learner.evaluate()["train_acc"]
        > 0
    )
    assert np.linalg.norm(list(learner.evaluator.measure("tensor_norms").values())) == pytest.approx(
        learner.evaluate()["weight_norm"]
    )
