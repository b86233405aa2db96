"""The user's own parts, as docs/extending.md writes them."""

import hashlib
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import grokstore
from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.report.tables import build_tables
from grokstore.study import own_code
from grokstore.train import load_model, train
from grokstore.train.replay import replay

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
BLOCKS = re.findall(r"^```py\n(.*?)^```", PAGE, re.M | re.S)
(STUDY,) = re.findall(r"^```toml\n(.*?)^```", PAGE, re.M | re.S)
ODD = """
class Odd(Summed):
    def __init__(self, config, depth):
        super().__init__(config, depth)
        self.unused, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(config.modulus)

    def forward(self, tokens):
        return self.norm(super().forward(tokens))

def vandal(model, train, test):
    for weight in model.parameters():
        weight.data.zero_()
    train.targets.zero_()
    return {"noise": torch.rand(1), "nothing": float("nan")}

def narrow(config, depth):
    return nn.Sequential(nn.Embedding(20, 2), nn.Flatten())

def broken(*arguments):
    return 1 / 0

def ragged(config):
    return [[0, 1, 2], [1, 2, 0]]

def five(config):
    return np.arange(25).reshape(5, 5) % 6 - 1

def test_acc(*arguments):
    return 1

class Counting(Summed):
    calls = 0

    def forward(self, tokens):
        self.calls += self.training
        return super().forward(tokens) * (2 if self.calls > 500 else 1)

class Late(torch.optim.SGD):
    def __init__(self, parameters, config):
        super().__init__(parameters, lr=config.learning_rate)
        self.history = {"steps": 0}

    def step(self):
        self.history["steps"] += 1
        super().step()

def scheduled(parameters, config):
    optimizer = rmsprop(parameters, config)
    count = [0]
    optimizer.register_step_post_hook(lambda *_: count.append(1))
    return optimizer

class Tagging(Late):
    def step(self):
        weight = self.param_groups[0]["params"][0]
        weight.seen = getattr(weight, "seen", 0) + 1

class Listed(Late):
    def __init__(self, parameters, config):
        super().__init__(parameters, config)
        self.rates = iter([0.1] * 15 + [1.0] * 1000)

    def step(self):
        self.param_groups[0]["lr"] = next(self.rates)

SEEN = 0

def annealed(logits, targets):
    global SEEN
    SEEN += 1
    return smoothed(logits, targets)

class Noisy(Summed):
    def __init__(self, config, depth):
        super().__init__(config, depth)
        self.generator = torch.Generator()

    def forward(self, tokens):
        return super().forward(tokens) + torch.rand(1, generator=self.generator)

class Tidy(Summed):
    def __init__(self, config, depth):
        super().__init__(config, depth)
        self.register_buffer("calls", torch.zeros(()))
        self.first = self.token.weight.detach().clone()

    def forward(self, tokens):
        self.calls += self.training
        self.last_logits = super().forward(tokens) * (1 + np.random.rand() / self.calls.item())
        return self.last_logits
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "mine.py").write_text("\n".join([*BLOCKS, ODD]))
    (tmp_path / "mine.toml").write_text(STUDY)
    return tmp_path / "mine.toml"


@pytest.fixture
def inline(pool):
    pool.epochs = 7


def run(study, store="runs.h5", **options):
    train(study.with_name(store), study=study, all_groups=True, **options)
    return grokstore.open(study.with_name(store))


def last_weights(store):
    return [store.checkpoint(run_id) for run_id in store.runs().run_id]


def test_the_pages_example_trains_in_real_workers_and_loads(study):
    assert max(len(block.splitlines()) for block in BLOCKS) <= 20
    store = run(study, jobs=2)
    cube = store.cube(embeddings=True)
    assert cube.margin.count() == cube.grad_norm.count() == cube.effective_dim.count() == 10
    assert cube.fve_top5.count() == 0 and stats.geometry(cube, "last").fve_top5.count() == 0
    model = load_model(store, store.runs().run_id[0], study=study)
    assert type(model).__name__ == "Summed" and model(torch.tensor([[1, 2, 13]])).shape == (1, 13)
    assert replay(store, store.runs().run_id[0], study).repeats


@pytest.mark.parametrize("optimizer", ["mine:rmsprop", "adamw"])
def test_dropout_buffers_and_unused_weights_resume_and_no_metric_changes_a_weight(study, inline, optimizer):
    text = STUDY.replace("Summed", "Odd").replace("mine:rmsprop", optimizer)
    study.write_text(text.replace('"grad_norm", "mine:margin"', ""))
    straight = run(study, "straight.h5")
    study.write_text(text.replace("mine:margin", "mine:vandal"))
    run(study, max_epochs=20)
    paused = run(study)
    np.testing.assert_equal(last_weights(paused), last_weights(straight))
    assert paused.cube().noise.count() == 10 and "noise" not in straight.cube()


def test_a_table_of_any_size_keeps_the_fast_engine(study, inline):
    study.write_text(re.sub(r"(?m)^(model|modulus) = .*", "", STUDY.replace("larger", "five")))
    store = run(study)
    assert store.manifest(store.runs().run_id[0])["engine"] == "fused"
    assert store.cube(embeddings=True).sizes["token"] == 5


def test_a_group_shows_only_its_own_metrics_whatever_shares_its_trajectory(lab, pool):
    lab.groups('[groups.a]\nconfigs = ["slow"]\n[groups.b]\nconfigs = ["slow"]\nmetrics = ["tensor_norms"]')
    lab.train(group="a")
    updates = pool.updates
    lab.train(group="b")
    assert pool.updates == updates and "norm.token.weight" in lab.open().cube(group="b")
    assert "norm.token.weight" not in lab.open().cube(group="a")
    lab.groups('[groups.c]\nconfigs = ["slow"]\nmetrics = ["grad_norm"]')
    lab.train(group="c")
    cube = lab.open().cube(group="c")
    assert pool.updates == 2 * updates and cube.grad_norm.count() == cube.test_acc.count()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mine:Summed", "absent:Summed", "no module 'absent'"),
        ("mine:Summed", "mine:Sumed", "mine:Sumed raised AttributeError"),
        ("mine:Summed", "mine:narrow", r"to logits \(50, 13\), but gave \(50, 6\)"),
        ("mine:larger", "mine:ragged", "n × n table"),
        ("mine:rmsprop", "mine:broken", r"ZeroDivisionError: division by zero \(mine.py, line"),
        ("mine:smoothed", "mine:test_acc", "must return the mean loss"),
        ("mine:margin", "mine:test_acc", "two metrics are called 'test_acc'"),
        ("mine:Summed", "mine:Counting", r"Counting\.calls is state outside any state_dict"),
        ("mine:rmsprop", "mine:Late", r"Late\.history\['steps'\] is state outside"),
        ("mine:rmsprop", "mine:scheduled", r"RMSprop.*\.count\[2\] is state outside"),
        ("mine:rmsprop", "mine:Tagging", r"\.seen is state outside"),
        ("mine:rmsprop", "mine:Listed", r"Listed\.rates is state outside"),
        ("mine:smoothed", "mine:annealed", r"mine\.SEEN is state outside"),
        ("mine:Summed", "mine:Noisy", r"Noisy\.generator is state outside"),
    ],
)
def test_faulty_code_gets_one_message_before_training(study, inline, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(GrokstoreError, match=message):
        run(study)
    assert not study.with_name("runs.h5").exists()


def test_caches_constants_buffers_and_numpys_generator_pass_the_trial_and_resume(study, inline):
    study.write_text(STUDY.replace("Summed", "Tidy").replace('"grad_norm", "mine:margin"', ""))
    run(study, max_epochs=20)
    np.testing.assert_equal(last_weights(run(study)), last_weights(run(study, "straight.h5")))


TASK = """
import numpy as np
from helper import SHIFT

def table(config):
    return np.add.outer(range(7), range(7)) * SHIFT % 7
"""
SMALL = """
[configs.{label}]
operation = "task:table"
width = 8
mlp_width = 8

[groups.{label}]
configs = ["{label}"]
seeds = {seeds}
horizon = 20
eval_every = 10
"""


@pytest.fixture
def edited(tmp_path, inline):
    """Trains the label "old" to its tenth epoch, and then edits a file."""

    def edit(name, **options):
        (tmp_path / "task.py").write_text(TASK)
        (tmp_path / "helper.py").write_text("SHIFT = 1\n")
        study = tmp_path / "study.toml"
        study.write_text(SMALL.format(label="old", seeds=[1]))
        run(study, **options)
        (tmp_path / name).write_text((tmp_path / name).read_text() + "# an edit\n")
        return study

    return edit


@pytest.mark.parametrize(
    ("module", "before", "label", "seeds", "options"),
    [
        ("task", {"max_epochs": 10}, "old", [1], {}),
        ("task", {}, "old", [1], {}),
        ("task", {}, "old", [1, 2], {}),
        ("task", {}, "new", [1], {}),
        ("task", {}, "new", [1], {"reuse_only": True}),
        ("helper", {}, "new", [2], {}),
    ],
)
def test_edited_code_is_refused_until_the_user_vouches_for_it(edited, module, before, label, seeds, options):
    study = edited(f"{module}.py", **before)
    study.write_text(SMALL.format(label=label, seeds=seeds))
    stored = study.with_name("runs.h5").read_bytes()
    with pytest.raises(GrokstoreError, match=f"another version of the module '{module}'.*--harmless-edit"):
        run(study, **options)
    assert study.with_name("runs.h5").read_bytes() == stored

    store = run(study, harmless_edit=True, **options)
    manifest = store.manifest(store.runs(group=label, seed=seeds[-1]).run_id.item())
    now = hashlib.sha256(study.with_name(f"{module}.py").read_bytes()).hexdigest()
    then = store.manifest(store.runs(group="old", seed=1).run_id.item())["modules"][module]
    assert now != then and {now, then} <= set(manifest["harmless_edits"]["task:table"])

    study.write_text(SMALL.format(label=label, seeds=[*seeds, 3]))
    assert set(run(study).runs(group=label).status) == {"complete"}  # once is enough
    study.with_name("helper.py").write_text("SHIFT = 2  # another task\n")
    with pytest.raises(GrokstoreError, match="another version of the module 'helper'"):
        run(study)


def test_a_checkpoint_loads_after_an_edit_only_if_it_still_gives_its_stored_losses(study, inline):
    store = run(study, seed=1, max_epochs=10)
    module = study.with_name("mine.py")
    module.write_text(module.read_text() + "# a comment")
    assert type(load_model(store, store.runs().run_id[0], study=study)).__name__ == "Summed"
    module.write_text(module.read_text().replace("nn.ReLU()", "nn.Tanh()"))
    with pytest.raises(GrokstoreError, match="no longer gives the stored losses at epoch 10"):
        load_model(store, store.runs().run_id[0], study=study)


def test_an_edit_is_run_though_the_old_bytecode_has_its_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    module = tmp_path / "edited_at_once.py"
    for rate in (0.1, 0.2):
        module.write_text(f"rate = {rate}")
        os.utime(module, (0, 0))
        own_code.adopt(own_code.find_sources(["edited_at_once:rate"], str(tmp_path)))
        assert own_code.resolve("edited_at_once:rate") == rate


def test_an_edited_function_trains_under_a_new_name(edited):
    study = edited("task.py")
    study.with_name("task.py").write_text(TASK.replace("table", "other").replace("add", "subtract"))
    study.write_text(SMALL.format(label="new", seeds=[1]).replace("task:table", "task:other"))
    losses = run(study).cube().test_loss.sel(epoch=20).to_series().dropna()
    assert losses.nunique() == 2


def test_a_store_alone_never_runs_the_code_that_it_names(study, inline, monkeypatch):
    store = run(study, max_epochs=10)
    monkeypatch.chdir(study.parent)
    monkeypatch.syspath_prepend(study.parent)
    del sys.modules["mine"]
    store.cube(embeddings=True).load()
    assert store.verify() == [] and build_tables(store)
    grokstore.open("other.h5", "a").merge(store)
    train(store.path, all_groups=True, reuse_only=True)
    for attempt in (lambda: train(store.path, group="mine"), lambda: replay(store, store.runs().run_id[0])):
        with pytest.raises(GrokstoreError, match="--study"):
            attempt()
    assert "mine" not in sys.modules


def test_it_trains_on_dask_workers_and_gets_an_estimate(study):
    distributed = pytest.importorskip("distributed")
    arm = '[configs.arm]\nparent = "mine"\nbranch_epoch = 15\nfreeze = ["token.*"]\nlearning_rate = 1e-2\n'
    study.write_text(arm + STUDY.replace('configs = ["mine"]', 'configs = ["mine", "arm"]'))
    assert (
        "Estimated time"
        in train(study.with_name("runs.h5"), study=study, all_groups=True, dry_run=True, jobs=1).message
    )
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        store = run(study, scheduler=cluster.scheduler_address)
    np.testing.assert_equal(last_weights(store), last_weights(run(study, "local.h5", jobs=2)))
