"""The user's own parts, as docs/extending.md writes them."""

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
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "mine.py").write_text("\n".join([*BLOCKS, ODD]))
    (tmp_path / "mine.toml").write_text(STUDY)
    return tmp_path / "mine.toml"


@pytest.fixture
def inline(pool):
    pool.each = lambda task, slots: [task("cpu")]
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
    ],
)
def test_faulty_code_gets_one_message_before_training(study, inline, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(GrokstoreError, match=message):
        run(study)
    assert not study.with_name("runs.h5").exists()


def test_a_run_is_not_continued_under_changed_source(study, inline):
    run(study, max_epochs=10)
    study.with_name("mine.py").write_text("\n".join(BLOCKS))
    with pytest.raises(GrokstoreError, match="another version of the module 'mine'"):
        run(study)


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
    assert (
        "Estimated time"
        in train(study.with_name("runs.h5"), study=study, all_groups=True, dry_run=True, jobs=1).message
    )
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        store = run(study, scheduler=cluster.scheduler_address)
    np.testing.assert_equal(last_weights(store), last_weights(run(study, "local.h5", jobs=1)))
