"""Branches through `train`: the shared beginning, the store's operations, and what is refused."""

from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.nn.data import split
from grokstore.report import figures
from grokstore.store.schema.hashes import arrays_hash
from grokstore.study import Config, Trajectory, read_study
from grokstore.train import load_model, train
from grokstore.train.replay import replay

ARM = '[configs.arm]\nparent = "slow"\nbranch_epoch = 25\n'
GROUP = '[groups.g]\nconfigs = ["arm"]\nhorizon = 60\nseeds = [1]\n'
DECAYS = "sweep.weight_decay = [0.0, 1.0, 3.0]\n"
WITH_PARENT = GROUP.replace('"arm"', '"slow", "arm"')

pytestmark = pytest.mark.usefixtures("pool")


def manifests(store):
    return {run.config: store.manifest(run.run_id) for run in store.runs().itertuples()}


def alone(lab, group="g"):
    """The results of training each config from epoch 0, into a store of its own."""
    results = {}
    for number, label in enumerate(read_study(lab.study).groups[group].configs):
        lab.train(f"alone{number}.h5", group=group, config=label)
        results |= lab.results(f"alone{number}.h5")
    return results


def test_the_beginning_is_trained_once_and_the_arms_are_what_they_are_alone(lab, pool):
    lab.groups(ARM + GROUP.replace("[1]", "[1, 2]") + DECAYS)
    assert "6 trajectories and at most 260 epochs" in lab.train(dry_run=True).message
    pool.updates = 0
    assert lab.train().done == 6
    assert pool.updates == 2 * (25 + 3 * 35)
    assert lab.results() == alone(lab)
    cube = lab.open().cube(seed=1).squeeze()
    assert cube.epoch.values.tolist() == [1, 10, 20, 30, 40, 50, 60]
    distinct = [len(np.unique(cube.test_loss.sel(epoch=epoch))) for epoch in (20, 30)]
    assert distinct == [1, 3]
    assert lab.open().verify() == []


def test_the_dry_run_counts_eight_arms_as_nine_thousand_epochs(lab):
    sweep = f"sweep.weight_decay = {[n / 10 for n in range(8)]}"
    lab.groups(ARM.replace("25", "5000") + GROUP.replace("60", "5500") + sweep)
    assert "8 trajectories and at most 9,000 epochs" in lab.train(dry_run=True).message


def test_a_sweep_of_the_branch_epoch_shares_the_parents_run_which_an_idle_arm_equals(lab, pool):
    lab.groups(ARM + WITH_PARENT + "sweep.branch_epoch = [40, 5, 25]\ncheckpoints = [40]")
    assert "at most 170 epochs" in lab.train(dry_run=True).message
    pool.updates = 0
    lab.train()
    assert pool.updates == 60 + 20 + 55 + 35
    store = lab.open()
    found = manifests(store)
    assert list(found) == ["arm,branch_epoch=25", "arm,branch_epoch=40", "arm,branch_epoch=5", "slow"]
    assert len({str((run["history_sha256"], run["checkpoint_sha256"])) for run in found.values()}) == 1
    at_branch = arrays_hash(store.checkpoint(found["slow"]["run_id"], 40))
    assert found["arm,branch_epoch=40"]["branch_sha256"] == {"40": at_branch}
    assert store.runs(branch_epoch=5).config.tolist() == ["arm,branch_epoch=5"]


@pytest.mark.parametrize("pauses", [[10], [20, 30], [10, 50]], ids=str)
def test_pauses_change_no_bit_and_cost_no_epoch(lab, pool, pauses):
    lab.groups(ARM.replace("25", "20") + 'rewind = ["token.*"]\n' + GROUP + DECAYS)
    for epoch in pauses:
        lab.train(max_epochs=epoch)
        assert lab.open().runs().last_epoch.tolist() == [epoch] * 3
    lab.train()
    assert pool.updates == 20 + 3 * 40
    assert lab.results() == alone(lab)


def test_a_later_arm_starts_from_the_kept_state_and_is_the_same_without_it(lab, pool):
    lab.groups(ARM + WITH_PARENT + "sweep.branch_optimizer = ['keep']")
    lab.train()
    lab.open().export_slim(lab.folder / "slim.h5")
    lab.groups(ARM + WITH_PARENT + "sweep.branch_optimizer = ['keep', 'reset']")
    for name, cost in ("runs.h5", 35), ("slim.h5", 60):
        pool.updates = 0
        assert lab.train(name).done == 3
        assert pool.updates == cost
    assert lab.results("slim.h5") == lab.results()


def test_dropping_the_parent_harms_no_arm(lab):
    lab.groups(ARM + "weight_decay = 3.0\n" + WITH_PARENT)
    lab.train("straight.h5")
    lab.train(max_epochs=30)
    lab.open(mode="a").drop(config="slow")
    assert lab.train(config="arm").done == 1
    assert lab.results() == lab.results("straight.h5", config="arm")
    assert lab.open().verify() == []
    assert replay(lab.open(), lab.open().runs().run_id[0]).repeats


def test_an_arm_with_another_beginning_than_its_siblings_is_refused(lab):
    lab.groups(ARM + GROUP + DECAYS)
    lab.train(where={"weight_decay": 0}, engine="plain")
    lab.open().export_slim(lab.folder / "slim.h5")
    with pytest.raises(GrokstoreError, match="New arms would not share it"):
        lab.train("slim.h5")
    assert lab.open("slim.h5").runs().last_epoch.tolist() == [60, 20]
    lab.train()  # the full store has the state
    assert len({run["branch_sha256"]["25"] for run in manifests(lab.open()).values()}) == 1


def test_a_merge_of_arms_with_different_beginnings_is_refused(lab):
    lab.groups(ARM + GROUP + DECAYS)
    lab.train(where={"weight_decay": 0})
    lab.train("alike.h5", where={"weight_decay": 1})
    lab.train("unlike.h5", where={"weight_decay": 3}, engine="plain")
    assert lab.open(mode="a").merge(lab.folder / "alike.h5").added == 1
    with pytest.raises(GrokstoreError, match="branch at epoch 25 from different weights"):
        lab.open(mode="a").merge(lab.folder / "unlike.h5")
    assert lab.open().runs().weight_decay.tolist() == [0, 1]


def test_a_seeds_arms_stay_in_one_shard(lab, pool):
    lab.groups(ARM + GROUP.replace("[1]", "[1, 2]") + DECAYS)
    for number in 1, 2:
        lab.train(f"{number}.h5", shard=f"{number}/2")
    assert pool.updates == 2 * (25 + 3 * 35)
    lab.open(mode="a").merge(lab.folder / "1.h5", lab.folder / "2.h5")
    lab.train("whole.h5")
    assert lab.results() == lab.results("whole.h5")


def test_early_stopping_ends_no_arm_before_its_branch(lab, pool):
    arm = '[configs.arm]\nparent = "quick"\nbranch_epoch = 180\n'
    lab.groups(arm + '[groups.g]\nconfigs = ["quick", "arm"]\nseeds = [1]')
    lab.train()
    runs = lab.open().runs().set_index("config")
    assert runs.status.tolist() == ["stopped", "stopped"]
    assert runs.last_epoch["quick"] < 180
    assert (runs.last_epoch["arm"], pool.updates) == (190, 190)
    assert lab.results() == alone(lab)


def test_a_parent_that_diverges_takes_its_arms_with_it(lab, pool):
    lab.groups(ARM.replace("slow", "wild").replace("25", "50") + GROUP + DECAYS)
    lab.train()
    runs = lab.open().runs()
    assert set(runs.status) == {"diverged"}
    assert set(runs.last_epoch) == {pool.updates}


def test_each_part_has_its_own_engine_and_settings_in_training_replay_and_loading(lab):
    lab.groups(ARM + 'norm = "sphere"\ndropout = 0.1\n' + WITH_PARENT + "checkpoints = [20]")
    lab.train()
    store = lab.open()
    arm, parent = manifests(store).values()
    assert [arm["engine"], *(part["engine"] for part in arm["resumed_with"])] == ["fused", "plain"]
    assert arm["checkpoint_sha256"]["20"] == parent["checkpoint_sha256"]["20"]
    assert replay(store, arm["run_id"]).repeats
    for epoch in 20, 60:
        model = load_model(store, arm["run_id"], epoch)
        held_out = split(model.config, 42)[1]
        loss = torch.nn.functional.cross_entropy(model(held_out.tokens), held_out.targets).item()
        assert loss == pytest.approx(store.cube(config="arm").test_loss.sel(epoch=epoch).item(), rel=1e-4)


def test_arms_of_another_group_get_their_own_records_of_the_beginning(lab, pool):
    other = '[groups.h]\nconfigs = ["arm"]\nseeds = [1]\nhorizon = 42\neval_every = 7\ncheckpoints = [14]\n'
    lab.groups(ARM + GROUP.replace("arm", "slow") + other + 'metrics = ["grad_norm"]')
    lab.train(group="g")
    lab.train(group="h")
    assert pool.updates == 60 + 17
    assert lab.results(group="h") == alone(lab, "h")


def test_an_edited_parent_is_another_config(lab):
    lab.groups(ARM + "weight_decay = 2.0\n" + GROUP)
    lab.train()
    assert train(lab.folder / "runs.h5", group="g").done == 1
    lab.study.write_text(lab.study.read_text().replace("slow = {", "slow = { weight_decay = 0.0,"))
    with pytest.raises(GrokstoreError, match=r"parent.weight_decay is 1.0 there and 0.0 here"):
        lab.train()
    lab.train("edited.h5")
    with pytest.raises(GrokstoreError, match=r"config 'arm': parent\.weight_decay"):
        lab.open(mode="a").merge(lab.folder / "edited.h5")


def test_a_parent_is_stored_without_its_defaults():
    config = Config(parent=Config(modulus=7), branch_epoch=3, modulus=7)
    stored = config.model_dump(mode="json")
    assert stored["parent"] == {"modulus": 7}
    assert Trajectory(Config(**stored), 1, 1, 1).id == Trajectory(config, 1, 1, 1).id
    assert Config().model_dump(exclude_defaults=True) == {}  # or every released run would change its id
    of_baseline = Config(parent=Config(), branch_epoch=3)
    assert Config(**of_baseline.model_dump(mode="json")) == of_baseline


def test_params_are_swept_and_shown_under_their_own_names(lab):
    (lab.folder / "reg.py").write_text(
        "def l1(model, batch, config):\n    return config.params['rate'] * model.token.weight.abs().sum()"
    )
    arm = ARM + 'regularizer = "reg:l1"\nparams = { rate = 0.5, note = "x" }\n'
    for sweep in '{ "params.rate" = [0.0, 0.1] }', "{ params.rate = [0.0, 0.1] }":
        lab.groups(arm + GROUP + f"sweep = {sweep}")
        assert lab.train(where={"rate": 0.1}).runs == 1
    lab.train()
    store = lab.open()
    assert store.runs()[["config", "rate", "note"]].values.tolist() == [
        ["arm,rate=0.0", 0.0, "x"],
        ["arm,rate=0.1", 0.1, "x"],
    ]
    norms = grokstore.stats.by_settings(store.cube(), "rate").weight_norm.sel(epoch=60).squeeze()
    assert norms.sel(rate=0.1) < norms.sel(rate=0.0)
    assert replay(store, store.runs().run_id[1], lab.study).repeats
    lab.groups(arm.replace('note = "x"', 'note = "x", more = 1') + GROUP + "sweep.params.rate = [0.1]")
    with pytest.raises(GrokstoreError, match="with other settings: params is"):
        lab.train()


def test_a_misspelt_param_is_not_swept_in_vain(lab):
    arm = ARM + 'regularizer = "reg:l1"\n'
    lab.groups(arm + "params = { rate = 0.5 }\n" + GROUP + "sweep.params.rtae = [0.0, 0.1]")
    with pytest.raises(GrokstoreError, match=r"'arm' has no param 'rtae'\. Did you mean 'rate'\?"):
        lab.train()
    lab.groups(arm + GROUP + "sweep.params.rate = [0.0, 0.1]")
    assert list(read_study(lab.study).groups["g"].configs) == ["arm,rate=0.0", "arm,rate=0.1"]


def test_the_data_may_change_at_a_branch_and_a_store_alone_names_neither_file(lab):
    generator = np.random.default_rng(0)
    for name in "ab":
        np.savez(lab.folder / f"{name}.npz", x=generator.normal(size=(40, 3)), y=np.arange(40) % 2)
    first = '[configs.first]\ndataset = "a.npz"\nmodel = "mlp"\nmlp_width = 8\n'
    lab.groups(first + ARM.replace("slow", "first") + 'dataset = "b.npz"\n' + GROUP)
    lab.train(max_epochs=10)
    with pytest.raises(GrokstoreError, match="--study"):
        train(lab.folder / "runs.h5", group="g")
    lab.train()
    run_id = lab.open().runs().run_id[0]
    assert ".npz" not in str(lab.open().manifest(run_id))
    assert replay(lab.open(), run_id, lab.study).repeats
    np.savez(lab.folder / "a.npz", x=generator.normal(size=(40, 3)), y=np.arange(40) % 2)
    with pytest.raises(GrokstoreError, match="names that data, unchanged"):
        replay(lab.open(), run_id, lab.study)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ARM + "width = 32",
            r"cannot change a shape, but token.weight is \(12, 16\) before it and \(12, 32\)",
        ),
        (ARM + "modulus = 13", "the number of classes is 11 before it and 13 after"),
        (ARM + 'norm = "layernorm"', "embedding_norm.weight is absent before it"),
        (ARM + 'model = "mlp"\nheads = 4', "keeps its parent's model"),
        (ARM + "init_scale = 2.0", "init_scale acts only at the start"),
        (ARM + 'optimizer = "sgd"', 'needs branch_optimizer = "reset"'),
        (ARM + 'rewind = ["tokens.*"]', "rewind pattern 'tokens.*' matches no tensor.*token.weight"),
        (ARM + 'freeze = ["block.*"]', "freeze pattern 'block.*' matches no tensor"),
        (ARM + 'freeze = ["*"]', "nothing to train"),
        (ARM + 'freeze = "token.*"', "valid list"),
        (ARM.replace("25", "60"), "the horizon 60 ends it before its own settings hold"),
        (ARM.replace("25", "0"), "branch_epoch has 0"),
        (ARM.replace("slow", "slw"), "unknown parent 'slw'. Did you mean 'slow'"),
        (
            ARM.replace("slow", "b") + ARM.replace("arm", "b").replace("slow", "arm"),
            "circle: arm -> b -> arm",
        ),
        (ARM.replace("branch_epoch = 25", ""), "needs branch_epoch"),
        (ARM.replace("parent", "base"), "branch_epoch means nothing with no parent"),
        (ARM + 'schedule = "cosine"', "needs schedule_epochs"),
        (ARM + "schedule_epochs = 5", 'schedule_epochs means nothing with schedule "constant"'),
        (ARM + 'schedule = "cos"', "Did you mean 'cosine'"),
        (ARM + 'regularizer = "l1"', "module:name"),
        (ARM + "params = { rate = 1 }", "params means nothing with none of your own code"),
        (ARM + 'regularizer = "math:sin"\nparams = { rate = [1] }', "'rate' must be one finite number"),
        (ARM + 'regularizer = "math:sin"\nparams = { width = 1 }', "name of the setting 'width'"),
        (ARM + 'regularizer = "math:sin"\nparams = { seed = 1 }', "The cube has its own 'seed'"),
        (
            '[configs.muon]\nbase = "slow"\noptimizer = "muon"\n'
            + ARM.replace("slow", "muon")
            + 'attention = "uniform"',
            'Set branch_optimizer = "reset"',
        ),
    ],
    ids=lambda value: value.splitlines()[-1][:30],
)
def test_what_cannot_work_gets_one_message_before_training(lab, text, message):
    lab.groups(f"{text}\n{GROUP}")
    with pytest.raises(GrokstoreError, match=message):
        lab.train()
    assert list(lab.folder.iterdir()) == [lab.study]


def test_old_runs_show_the_new_keys_at_their_defaults():
    run = grokstore.example().runs(group="frequencies").iloc[0]
    assert (run.schedule, run.freeze, run.parent, run.branch_optimizer) == ("constant", (), None, "keep")


def test_the_transplanted_table_of_the_manual_is_kept_and_makes_a_fresh_model_generalise(tmp_path, pool):
    pool.epochs = 1000
    study = Path(__file__).parents[2] / "examples" / "transplant.toml"
    train(tmp_path / "runs.h5", study=study, all_groups=True, config="transplant", seed=42)
    store = grokstore.open(tmp_path / "runs.h5")
    accuracy = store.cube().test_acc.squeeze()
    assert accuracy.sel(epoch=200) < 0.5 < 0.95 < accuracy.sel(epoch=1000)  # the donor groks late
    assert accuracy.sel(epoch=1200) > 0.95  # with its table, 200 epochs are enough
    donor = read_study(study).groups["transplant"].cells()[0].trajectory
    (fork,) = store.records.traces([donor.id])[donor.id]
    last = store.checkpoint(store.runs().run_id[0])
    np.testing.assert_array_equal(last["token.weight"], fork.checkpoints[1000]["token.weight"])


def test_no_arm_is_drawn_in_its_parents_colour(lab):
    lab.groups(ARM + GROUP.replace("60", "30") + "sweep.weight_decay = [0, 1, 2, 3, 4, 5, 6]")
    lab.train()
    ax = figures.branches(lab.open().cube(), Figure().subplots())
    assert len({tuple(lines.get_color()[0][:3]) for lines in ax.collections}) == 1 + 7
