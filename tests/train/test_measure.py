import shutil
from functools import partial

import h5py
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import grokstore
from grokstore.cli import app
from grokstore.errors import GrokstoreError
from grokstore.train import measure

STUDY = """
[configs.tiny]
modulus = 7
width = 8
heads = 2
mlp_width = 8

[groups.plain]
configs = ["tiny"]
seeds = [1, 2]
horizon = 4
eval_every = 2
checkpoints = [2]

[groups.recorded]
configs = ["tiny"]
seeds = [1]
horizon = 4
eval_every = 2
metrics = ["grad_norm"]
"""


def length(weights):
    return np.linalg.norm(weights["w"])


def log(store, seed=1, scale=1.0, epochs=(10, 20, 30)):
    with store.log_run(group="g", config="c", seed=seed, horizon=100) as run:
        for epoch in epochs:
            run.log(epoch, gap=scale)
            run.checkpoint(epoch, {"w": scale * epoch * np.array([0.6, 0.8])})
    return run.run_id


def lengths(store, seed=1):
    return store.cube(seed=seed).length.to_series().dropna().round(9).tolist()


@pytest.fixture
def logged(tmp_path):
    store = grokstore.open(tmp_path / "logged.h5", "a")
    log(store)
    return store


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "study.toml").write_text(STUDY)
    grokstore.train.train(
        store=folder / "runs.h5",
        study=folder / "study.toml",
        all_groups=True,
        engine="plain",
        jobs=1,
        quiet=True,
    )
    return folder / "runs.h5"


@pytest.fixture
def trained(trained_once, tmp_path):
    return grokstore.open(shutil.copy(trained_once, tmp_path), "a")


def test_a_built_in_metric_equals_what_training_records_and_changes_no_run(trained):
    manifests = {run_id: trained.manifest(run_id) for run_id in trained.runs().run_id}
    result = measure(trained, "grad_norm", quiet=True)
    assert (result.checkpoints, result.variables, len(result.left_out)) == (4, ("grad_norm",), 1)
    norms = trained.cube().grad_norm.sel(seed=1, epoch=[2, 4])
    np.testing.assert_allclose(norms.sel(group="plain"), norms.sel(group="recorded"), rtol=1e-6)
    for run_id, before in manifests.items():
        after = trained.manifest(run_id)
        if run_id not in result.left_out:
            assert after.pop("measures")["grad_norm"]["epochs"] == [2, 4]
        assert after == before
    assert trained.verify() == []


def test_a_function_gets_the_model_and_the_runs_own_examples(trained):
    def scores(model, train, test):
        loss = torch.nn.functional.cross_entropy(model(test.tokens), test.targets)
        model.readout.weight.data.zero_()
        return {"again": loss, "examples": len(train) + len(test)}

    measure(trained, scores, group="plain", quiet=True)
    measure(trained, lambda model: model.readout.weight.abs().sum(), name="readout", quiet=True)
    cube = trained.cube(group="plain").sel(epoch=[2, 4])
    np.testing.assert_allclose(cube.again, cube.test_loss, rtol=1e-5)
    assert (cube.examples == 49).all() and (cube.readout > 0).all()


def test_the_command_takes_a_module_in_the_working_folder(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "afterwards.py").write_text("def tensors(weights):\n    return len(weights)\n")
    arguments = ["measure", "--metric", "afterwards:tensors", "--seed", "2", "--where", "width=8"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "Measured 2 checkpoints" in result.stdout and "1 of 2 checkpoints" in result.stderr
    (run_id,) = trained.runs(seed=2).run_id
    assert trained.history(run_id).tensors.dropna().tolist() == [len(trained.checkpoint(run_id))] * 2
    assert list(trained.manifest(run_id)["measures"]["afterwards:tensors"]["modules"]) == ["afterwards"]


def test_it_can_be_stopped_and_continued(logged):
    seen = []

    def slow(weights):
        seen.append(round(length(weights)))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return length(weights)

    with pytest.raises(KeyboardInterrupt):
        measure(logged, slow, name="length", quiet=True)
    assert lengths(logged) == [10, 20]
    result = measure(logged, slow, name="length", quiet=True)
    assert (result.checkpoints, result.already) == (1, 2) and lengths(logged) == [10, 20, 30]
    assert seen == [10, 20, 30, 20, 30]  # one value is measured again, to see that the metric is the same


def test_a_changed_metric_is_never_pooled_with_the_old(logged):
    factor = [1]

    def scaled(weights):
        return factor[0] * length(weights)

    measure(logged, scaled, name="length", quiet=True)
    log(logged, seed=2)
    factor[0] = 2
    for changed in (scaled, length):
        with pytest.raises(GrokstoreError, match="--replace"):
            measure(logged, changed, name="length", seed=2, quiet=True)
    with pytest.raises(ZeroDivisionError):
        measure(logged, lambda weights: 1 / 0, name="length", replace=True, quiet=True)
    assert lengths(logged) == [10, 20, 30]
    measure(logged, scaled, name="length", seed=2, replace=True, quiet=True)
    assert logged.cube().length.sum("epoch").values.ravel().round(9).tolist() == [0, 120]


@pytest.mark.parametrize(
    "source",
    [
        "def small(weights, limit=LIMIT): return (weights['w'] < limit).sum()",
        "def small(weights, *, limit=LIMIT): return (weights['w'] < limit).sum()",
        "limit = LIMIT\ndef small(weights): return sum(w < limit for w in weights['w'])",
        "def below(w): return w < LIMIT\ndef small(weights): return below(weights['w']).sum()",
        "small = partial(lambda weights, limit: (weights['w'] < limit).sum(), limit=LIMIT)",
        "small = (lambda limit: lambda weights: (weights['w'] < limit).sum())(LIMIT)",
    ],
)
def test_another_constant_is_another_metric_though_the_last_value_is_the_same(logged, source):
    def with_limit(limit):
        names = {"partial": partial, "__name__": "notebook"}
        exec(source.replace("LIMIT", str(limit)), names)
        return names["small"]

    measure(logged, with_limit(1), name="small", quiet=True)
    assert measure(logged, with_limit(1), name="small", quiet=True).already == 3
    with pytest.raises(GrokstoreError, match="--replace"):
        measure(logged, with_limit(7), name="small", quiet=True)


def test_a_metric_that_counts_its_calls_or_calls_itself_stays_the_same(logged):
    calls = 0

    def counting(weights, again=True):
        nonlocal calls
        calls += 1
        return counting(weights, False) if again else length(weights)

    measure(logged, counting, quiet=True)
    assert measure(logged, counting, quiet=True).already == 3


def test_a_value_is_shown_only_with_the_weights_that_it_was_measured_on(logged):
    measure(logged, length, quiet=True)
    log(logged, scale=2.0, epochs=[20])
    assert lengths(logged) == [10]
    assert measure(logged, length, quiet=True).checkpoints == 1 and lengths(logged) == [10, 40]


def test_values_come_along_through_merge_slim_and_drop(logged, tmp_path):
    other = grokstore.open(tmp_path / "other.h5", "a")
    log(other, seed=2)
    measure(logged, length, quiet=True)
    measure(other, lambda weights: 0, name="length", quiet=True)
    logged.export_slim(tmp_path / "slim.h5")
    with pytest.raises(GrokstoreError, match="length with different code"):
        other.merge(tmp_path / "slim.h5")
    other.merge(tmp_path / "slim.h5", keep="theirs")
    assert other.cube().length.count() == 3
    other.drop(seed=2)
    assert lengths(other) == [10, 20, 30] and other.verify() == []
    with pytest.raises(GrokstoreError, match="slim store"):
        measure(other, length, name="again", quiet=True)
    with h5py.File(other.path, "r+") as file:
        file["measures/named"][0] = 5
    assert [damage.subject.split()[0] for damage in other.verify()] == ["measure"]


@pytest.mark.parametrize(
    ("metric", "name", "message"),
    [
        (lambda weights: 1, None, "no name"),
        (lambda weights: 1, "gap", "already has 'gap'"),
        (lambda weights: 1, "test_acc", "standard metric"),
        (lambda weights: 1, "seed", "cube has its own"),
        (lambda weights: weights["w"], "x", "one number"),
        (lambda weights, more: 1, "x", r"must take \(weights\)"),
        (lambda model, train, test: 1, "x", "function of `weights`"),
        ("grad_nrom", None, "Did you mean 'grad_norm'"),
        ("nowhere:f", None, "no module 'nowhere'"),
    ],
)
def test_a_wrong_metric_is_refused_and_stores_nothing(logged, metric, name, message):
    content = logged.path.read_bytes()
    with pytest.raises(GrokstoreError, match=message):
        measure(logged, metric, name=name, quiet=True)
    assert logged.path.read_bytes() == content


def test_a_run_whose_own_task_was_edited_is_measured_only_on_trust(lab, pool):
    module = lab.folder / "own_table.py"
    module.write_text("import numpy as np\ndef table(config):\n    return np.eye(11, dtype=int)\n")
    config = '[configs.own]\nbase = "slow"\noperation = "own_table:table"\n'
    lab.groups(config + '[groups.g]\nconfigs = ["own"]\nseeds = [1]\nhorizon = 2')
    lab.train()
    store = lab.open(mode="a")
    with pytest.raises(GrokstoreError, match="--study"):
        measure(store, "grad_norm", quiet=True)
    module.write_text(module.read_text() + "def size(model, train, test):\n    return len(train)\n")
    with pytest.raises(GrokstoreError, match="--harmless-edit"):
        measure(store, "own_table:size", study=lab.study, quiet=True)
    measure(store, "own_table:size", study=lab.study, harmless_edit=True, quiet=True)
    assert store.cube()["size"].max() == int(0.3 * 121)
