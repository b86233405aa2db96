"""What `train` stores: reuse, continuing, refusing, and failing without loss."""

import fcntl
import os
import re
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import grokstore
from grokstore import stats
from grokstore.errors import GrokstoreError, StoreError
from grokstore.nn.data import split
from grokstore.nn.faults import CaptureError, OutOfMemory
from grokstore.nn.learner import Learner
from grokstore.report.results import Results
from grokstore.report.status import warn_of_conflicts
from grokstore.runs import METRICS
from grokstore.store.disk.transaction import SNAPSHOT_SUFFIX, work_folder
from grokstore.store.repository import Records
from grokstore.study import Labels, StudyError, read_study
from grokstore.train import load_model, train
from grokstore.train.execution import active_run
from grokstore.train.execution.executors.cluster import DaskExecutor
from grokstore.train.execution.snapshots import TrajectoryClaim
from grokstore.train.replay import replay
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.entropy import attention_entropy

pytestmark = pytest.mark.usefixtures("pool")

EARLY = '[groups.early]\nconfigs = ["quick"]\n'
FULL = '[groups.full]\nconfigs = ["quick"]\nearly_stop = false\ncheckpoints = [1, 55, 200]\n'
SPARSE = '[groups.sparse]\nconfigs = ["quick"]\neval_every = 45\neval_first = false\n'
SLOW = '[groups.g]\nconfigs = ["slow"]\n'


def test_a_run_records_every_variable_and_stops_at_the_first_solved_evaluation(lab):
    lab.groups(EARLY)
    outcome = lab.train(seed=1)
    assert (outcome.runs, outcome.done, outcome.trained, outcome.stopped_by) == (1, 1, 1, None)
    store = lab.open()
    run = store.cube().squeeze()
    solved = ((run.train_acc > 0.99) & (run.test_acc > 0.99)).values
    assert solved.tolist() == [False] * (len(solved) - 1) + [True]
    assert run.epoch.values.tolist() == [1, *range(10, int(run.last_epoch) + 1, 10)]
    assert run.status == "stopped"
    assert all(run[name].notnull().all() for name in METRICS if name != "attention_entropy")
    assert run.attention_entropy[-1] == pytest.approx(np.log(3))
    weights = store.checkpoint(run.run_id.item())
    assert run.weight_norm[-1] == pytest.approx(np.sqrt(sum((w**2).sum() for w in weights.values())))
    table = store.cube(embeddings=True).token_embedding
    assert run.effective_dim[-1] == pytest.approx(stats.effective_dim(table).item())
    manifest = store.manifest(run.run_id.item())
    assert (manifest["code_sha256"], manifest["engine"]) == (provenance.CODE_SHA256, "fused")
    assert store.verify() == []
    assert sorted(path.name for path in lab.folder.iterdir()) == ["runs.h5", "study.toml"]


def test_a_cell_is_the_same_whatever_else_was_trained_and_in_any_order(lab, pool):
    alone = {}
    for number, group in enumerate([EARLY, FULL, SPARSE]):
        lab.groups(group)
        lab.train(f"alone{number}.h5", seed=1)
        alone |= lab.results(f"alone{number}.h5")
    lab.groups(EARLY + FULL + SPARSE)
    for number, order in enumerate([["early", "sparse", "full"], ["full", "early", "sparse"], [None]]):
        pool.updates = 0
        for group in order:
            lab.train(f"{number}.h5", seed=1, **({"group": group} if group else {}))
        assert lab.results(f"{number}.h5") == alone
        assert pool.updates == 200


def test_a_checkpoint_nobody_had_asked_for_is_trained_from_the_start(lab, pool):
    lab.groups(EARLY)
    lab.train(seed=1)
    before, pool.updates = lab.results(), 0
    lab.groups(EARLY + FULL)
    lab.train(seed=1)
    assert pool.updates == 200
    assert lab.results(group="early") == before
    assert lab.open().checkpoint(Labels("full", "quick", 1, 42, 1).run_id, 55)["token.weight"].shape == (
        12,
        32,
    )


def test_reuse_only_fills_what_is_covered_and_trains_nothing(lab, pool):
    lab.groups(EARLY + FULL)
    lab.train(group="full", seed=1)
    lab.train(group="early", seed=2)
    pool.updates = 0
    assert lab.train(reuse_only=True).done == 3
    assert pool.updates == 0
    stopped_at = lab.open().runs(group="early", seed=2).last_epoch.item()
    begun = lab.open().runs(group="full", seed=2)
    assert begun[["status", "last_epoch"]].values.tolist() == [["unfinished", stopped_at]]


@pytest.mark.parametrize(
    ("later", "reached"),
    [
        ("early_stop = false", None),
        ("checkpoints = [30]", 20),
        ("eval_every = 5", 1),
        ("eval_every = 5\neval_first = false", 0),
    ],
)
def test_reuse_brings_every_run_of_a_row_and_not_only_those_that_it_finishes(lab, later, reached):
    first = '[groups.first]\nconfigs = ["quick", "slow"]\nseeds = [1]\n'
    lab.groups(first)
    lab.train()
    lab.groups(first.replace("first", "later") + later)
    lab.train("straight.h5")
    lab.train(reuse_only=True)
    store = lab.open()
    quick = store.runs(group="later", config="quick").iloc[0]
    stopped_at = store.runs(group="first", config="quick").last_epoch.item()
    assert (quick.status, quick.last_epoch) == ("unfinished", stopped_at if reached is None else reached)
    assert len(store.runs(group="later")) == 2
    assert store.verify() == []
    lab.train()
    assert lab.results(group="later") == lab.results("straight.h5")


@pytest.mark.parametrize(("protocol", "reached"), [("", 30), ("eval_every = 100\neval_first = false", 0)])
def test_a_run_is_in_the_cube_as_unfinished_from_its_first_slice(lab, pool, protocol, reached):
    def look(work):
        if work.epoch == 74:
            seen.append(lab.open().runs()[["status", "last_epoch"]].values.tolist())
            assert stats.summary(lab.open().cube()).unfinished.item() == 2

    lab.groups(SLOW + protocol)
    seen, pool.before_slice = [], look
    assert lab.train().done == 2
    assert seen[0] == [["unfinished", reached]] * 2


def test_a_long_run_is_brought_up_to_date_in_the_store(lab, pool, monkeypatch):
    lab.groups(SLOW + "seeds = [1]")
    lab.train("straight.h5")
    monkeypatch.setattr(active_run, "REFRESH_SECONDS", 0)
    seen = []
    pool.before_slice = lambda work: seen.extend(lab.open().runs().last_epoch)
    lab.train()
    assert seen == [30, 70, 110, 140]
    assert lab.results() == lab.results("straight.h5")


def test_after_a_failed_capture_a_run_goes_on_without_a_graph(lab, pool, capsys):
    def capture(work):
        if work.setup.graphs:
            raise CaptureError("operation not permitted", out_of_memory=False)

    lab.groups(SLOW + "horizon = 50")
    lab.train("straight.h5")
    pool.before_slice = capture
    assert lab.train().done == 2
    assert lab.results() == lab.results("straight.h5")
    assert capsys.readouterr().err.count("without a CUDA graph, which is slower: the capture") == 1


@pytest.mark.parametrize("options", [{}, {"engine": "plain"}, {"depth": 2}], ids=str)
def test_pausing_changes_no_bit(lab, pool, options):
    lab.groups(SLOW + "horizon = 60\nseeds = [1]\ndepths = [1, 2]")
    options = {"depth": 1} | options
    lab.train("straight.h5", **options)
    pool.epochs = 7
    assert lab.train(max_epochs=20, **options).done == 0
    paused = lab.open().cube().squeeze()
    assert (paused.status, paused.last_epoch, paused.horizon) == ("unfinished", 20, 60)
    assert paused.attention_entropy.notnull().values.tolist() == [False, False, True]
    assert "token.weight" in lab.open().checkpoint(paused.run_id.item(), 20)
    assert lab.train(max_epochs=20, **options).trained == 0
    lab.train(**options)
    assert lab.results() == lab.results("straight.h5")
    assert pool.updates == 120


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stores_the_runs_in_flight(lab, pool, number):
    lab.groups(SLOW + "seeds = [1]")
    lab.train("straight.h5")
    handler = signal.getsignal(number)
    pool.before_slice = lambda work: work.epoch == 37 and os.kill(os.getpid(), number)
    assert lab.train().stopped_by == number.name
    assert signal.getsignal(number) is handler
    assert lab.open().runs()[["status", "last_epoch"]].values.tolist() == [["unfinished", 70]]
    lab.train()
    assert lab.results() == lab.results("straight.h5")
    assert pool.updates == 400


def test_the_time_limit_stops_a_run_that_would_not_end(lab):
    lab.groups(SLOW + "seeds = [1]\nhorizon = 10_000_000\neval_every = 10_000")
    assert lab.train(time_limit="1.5s").stopped_by == "time limit"
    assert lab.open().runs().status.tolist() == ["unfinished"]


def test_the_store_does_not_grow_with_the_number_of_pauses(lab):
    lab.groups('[groups.g]\nconfigs = ["quick"]\nseeds = [1]\nsweep.width = [128]\neval_every = 2')
    sizes = []
    for epoch in range(2, 22, 2):
        lab.train(max_epochs=epoch)
        sizes.append((lab.folder / "runs.h5").stat().st_size)
    one_checkpoint = 4 * 4 * 128 * 128
    assert sizes[-1] - sizes[2] < one_checkpoint


def test_a_longer_horizon_continues_the_runs(lab, pool):
    both = '[groups.g]\nconfigs = ["slow", "quick", "wild"]\nseeds = [1]\n'
    lab.groups(both + "horizon = 250")
    lab.train("straight.h5")
    lab.groups(both + "horizon = 195")
    lab.train()
    lab.groups(both + "horizon = 250")
    pool.updates = 0
    assert lab.train().done == 3
    assert pool.updates == 55
    assert lab.results() == lab.results("straight.h5")


def test_a_slim_store_counts_as_done_and_is_retrained_to_go_further(lab, pool):
    lab.groups(SLOW + "seeds = [1]\nhorizon = 30\n" + EARLY + "seeds = [1]")
    lab.train()
    lab.open().export_slim(lab.folder / "slim.h5")
    assert lab.train("slim.h5").trained == 0
    lab.groups(SLOW + "seeds = [1]\nhorizon = 50\n" + EARLY + "seeds = [1]\nhorizon = 300")
    lab.train()
    lab.train("slim.h5", max_epochs=10)
    assert lab.open("slim.h5").runs(group="g").last_epoch.tolist() == [30]
    lab.train("slim.h5")
    assert lab.results("slim.h5") == lab.results()
    assert lab.open("slim.h5").verify() == []


def test_a_diverged_run_is_flagged_and_the_others_go_on(lab):
    lab.groups('[groups.g]\nconfigs = ["wild", "slow"]\nseeds = [1]\nhorizon = 40')
    assert lab.train().done == 2
    cube = lab.open().cube().squeeze()
    assert cube.status.sel(config=["slow", "wild"]).values.tolist() == ["complete", "diverged"]
    wild = cube.sel(config="wild")
    assert 1 < wild.last_epoch < 40
    assert wild.test_acc.sel(epoch=wild.last_epoch).isnull()
    assert stats.summary(cube.expand_dims("seed"), dim="seed").rmst.values.tolist() == [40, 40]
    assert "token.weight" in lab.open().checkpoint(wild.run_id.item())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("horizon = 10", "group 'g'.*horizon is 20 there and 10 here"),
        ("horizon = 20\neval_every = 20\nseeds = [7]", "eval_every is 10 there and 20 here"),
        ("horizon = 40\nearly_stop = 0.97", "early_stop is true there and 0.97 here"),
    ],
)
def test_another_protocol_under_the_same_labels_is_refused(lab, change, message):
    lab.groups(SLOW + "horizon = 20")
    lab.train()
    before = (lab.folder / "runs.h5").read_bytes()
    lab.groups(SLOW + change)
    with pytest.raises(GrokstoreError, match=message):
        lab.train()
    assert (lab.folder / "runs.h5").read_bytes() == before


def test_other_settings_under_the_same_config_label_are_refused(lab):
    lab.groups(SLOW + "horizon = 10")
    lab.train()
    lab.study.write_text(
        lab.study.read_text().replace("width = 16,", "width = 8,").replace("groups.g", "groups.h")
    )
    with pytest.raises(GrokstoreError, match=r"config 'slow'.*width is 16 there and 8 here"):
        lab.train()


def test_an_imported_history_is_never_trained_over(lab):
    lab.groups(SLOW + "horizon = 10")
    labels = {"group": "g", "config": "slow", "seed": 1, "partition": 42, "depth": 1}
    lab.open(mode="a").add_history({"epoch": [1, 5], "test_acc": [0.25, 0.5]}, **labels)
    outcome = lab.train()
    assert (outcome.trained, outcome.done) == (1, 2)
    assert lab.open().cube(seed=1).test_acc.values.ravel().tolist() == [0.25, 0.5]


def test_a_store_remembers_its_study(lab):
    lab.groups(SLOW + "horizon = 10")
    lab.train(seed=1)
    assert train(lab.folder / "runs.h5", group="g").done == 2


def test_a_failed_commit_keeps_the_result_for_the_next_command(lab, pool, monkeypatch):
    lab.groups(SLOW + "horizon = 30\nseeds = [1]\n" + EARLY)
    lab.train("straight.h5", group="g")

    def full_disk(self, trace):
        raise StoreError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(GrokstoreError, match=r"No space left.*It is kept in"):
        patch.setattr(Records, "put_trace", full_disk)
        lab.train(group="g")
    assert lab.results() == {}
    assert lab.train(group="early", reuse_only=True).trained == 0
    assert lab.results() == lab.results("straight.h5")
    assert lab.snapshots() == []


def test_a_third_signal_leaves_a_locked_store_and_loses_nothing(lab, pool, monkeypatch):
    def locked(*_):
        for _ in range(3):
            signal.raise_signal(signal.SIGINT)
        pytest.fail("it went on waiting")

    lab.groups(SLOW + "horizon = 50")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(active_run, "commit_trace", locked)
        lab.train()
    assert len(lab.snapshots()) == 2
    assert set(lab.open().runs().status) == {"unfinished"}
    pool.updates = 0
    assert (lab.train().done, pool.updates) == (2, 50 - pool.epochs)  # one slice was under way


def test_a_dropped_run_does_not_come_back_from_its_snapshot(lab, pool, monkeypatch):
    lab.groups(SLOW + "horizon = 30")
    lab.train(max_epochs=10, engine="plain")
    with monkeypatch.context() as patch, pytest.raises(GrokstoreError, match="It is kept in"):
        patch.setattr(Records, "put_trace", lambda *_: os.close(-1))
        lab.train(engine="plain")
    lab.open(mode="a").drop(seed=1)
    lab.train()
    assert [lab.open().manifest(run)["engine"] for run in lab.open().runs().run_id] == ["fused", "plain"]


def test_a_store_that_cannot_be_written_is_refused_before_training(lab, pool, monkeypatch):
    lab.groups(SLOW + "horizon = 10")
    lab.train(seed=1)
    (lab.folder / "runs.h5.work").touch()
    with pytest.raises(GrokstoreError, match="Cannot keep runs in flight"):
        lab.train()
    (lab.folder / "runs.h5.work").unlink()
    monkeypatch.setenv("GROKSTORE_LOCK_TIMEOUT", "0")
    with (lab.folder / "runs.h5").open() as viewer, pytest.raises(StoreError, match="still locked"):
        fcntl.flock(viewer, fcntl.LOCK_SH)
        lab.train()
    assert pool.updates == 10


def test_a_checkpoint_asked_for_later_at_the_epoch_of_a_pause_is_kept(lab):
    later = '[groups.later]\nconfigs = ["slow"]\nhorizon = 60\ncheckpoints = [20]\n'
    lab.groups(later + SLOW + "horizon = 60")
    lab.train("straight.h5", seed=1)
    lab.groups(SLOW + "horizon = 60")
    lab.train(seed=1, max_epochs=20)
    lab.groups(later + SLOW + "horizon = 60")
    assert lab.train(seed=1).done == 2
    assert lab.results() == lab.results("straight.h5")


def test_an_edit_to_stored_runs_outside_the_selection_is_noticed(lab, capsys):
    lab.groups('[groups.g]\nconfigs = ["slow", "quick"]\nhorizon = 10')
    lab.train(seed=1)
    lab.study.write_text(lab.study.read_text().replace("width = 16,", "width = 8,"))
    with pytest.raises(GrokstoreError, match=r"config 'slow'.*width is 16 there and 8 here"):
        lab.train(config="quick")
    warn_of_conflicts(Results(lab.open(), lab.study))
    assert "width is 16 there and 8 here" in capsys.readouterr().err


def test_merged_runs_continue_under_the_longest_horizon(lab, pool):
    lab.groups(SLOW + "horizon = 40")
    lab.train("straight.h5")
    lab.train(seed=1, max_epochs=30)
    lab.groups(SLOW + "horizon = 20")
    lab.train("later.h5", seed=2)
    lab.open(mode="a").merge(lab.folder / "later.h5")
    pool.updates = 0
    assert train(lab.folder / "runs.h5", group="g").done == 2
    assert (lab.results(), pool.updates) == (lab.results("straight.h5"), 30)


def test_a_damaged_snapshot_is_set_aside(lab, capsys):
    lab.groups(SLOW + "horizon = 10\nseeds = [1]")
    (cell,) = read_study(lab.study).groups["g"].cells()
    (lab.folder / "runs.h5.work").mkdir()
    (lab.folder / "runs.h5.work" / f"{cell.trajectory.id}.safetensors").write_bytes(b"torn")
    assert lab.train().done == 1
    assert "is unreadable" in capsys.readouterr().err


def test_a_run_that_keeps_failing_is_named_and_the_others_finish(lab, pool):
    def fail(work):
        if work.trajectory.seed == 1 and work.epoch:
            raise MemoryError("out of memory")

    lab.groups(SLOW + "horizon = 50")
    pool.before_slice = fail
    with pytest.raises(GrokstoreError, match="g/slow seed 1 partition 42 depth 1: out of memory"):
        lab.train()
    assert lab.open().runs().last_epoch.tolist() == [30, 50]


def test_a_worker_with_other_code_is_refused(lab, pool, monkeypatch):
    lab.groups(SLOW)
    pool.before_slice = lambda work: monkeypatch.setattr(provenance, "CODE_SHA256", work.code_sha256[::-1])
    with pytest.raises(GrokstoreError, match="has other grokstore code"):
        lab.train(seed=1)
    assert lab.results() == {}


def test_a_run_resumed_on_other_code_says_so(lab, monkeypatch):
    lab.groups(SLOW + "horizon = 30")
    lab.train(max_epochs=10)
    lab.train(seed=1)
    monkeypatch.setattr(provenance, "CODE_SHA256", "f" * 64)
    lab.train(seed=2)
    same, other = (lab.open().manifest(run_id) for run_id in lab.open().runs().run_id)
    assert same["resumed_with"] == []
    assert [(part["from_epoch"], part["code_sha256"]) for part in other["resumed_with"]] == [(10, "f" * 64)]
    assert other["code_sha256"] == same["code_sha256"]


def test_shards_merge_into_the_whole(lab):
    lab.groups(SLOW + "horizon = 10\nseeds = [1, 2, 3]\n" + '[groups.h]\nconfigs = ["slow"]\nhorizon = 20')
    lab.train("whole.h5")
    assert sum(lab.train(f"{i}.h5", shard=f"{i}/2").trained for i in (1, 2)) == 3
    lab.open(mode="a").merge(lab.folder / "1.h5", lab.folder / "2.h5")
    assert lab.results() == lab.results("whole.h5")


def test_cheap_depths_come_first_within_each_round_of_seeds(lab, pool):
    lab.groups(SLOW + "horizon = 1\ndepths = [3, 1, 2]")
    depths = []
    pool.before_slice = lambda work: depths.append(work.trajectory.depth)
    lab.train()
    assert depths == [1, 2, 3, 1, 2, 3]


def test_a_killed_command_loses_under_a_minute_of_any_run(lab, pool, monkeypatch):
    clock, saved, save = [time.monotonic()], [time.monotonic()], TrajectoryClaim.save

    def take_a_clusters_slice(work):
        clock[0] += DaskExecutor.slice_seconds

    monkeypatch.setattr(active_run, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(
        TrajectoryClaim, "save", lambda *arguments: (saved.append(clock[0]), save(*arguments))
    )
    pool.before_slice = take_a_clusters_slice
    lab.groups(SLOW)
    lab.train(seed=1)
    assert len(saved) > 3
    assert np.diff(saved).max() <= 60


def test_a_full_card_means_fewer_runs_at_once_and_no_other_result(lab, pool, capsys):
    def overflow(work):
        if work.trajectory.seed == 2 and work.epoch == 37 and not full:
            full.append(len(starts))
            raise OutOfMemory("cuda:0 is out of memory")
        starts.append(work.trajectory.seed)

    lab.groups(SLOW + "seeds = [1, 2, 3]")
    lab.train("roomy.h5")
    full, starts, pool.before_slice = [], [], overflow
    assert lab.train().done == 3
    assert lab.results() == lab.results("roomy.h5")
    assert starts[full[0] :] == sorted(starts[full[0] :])  # one after the other
    assert starts.count(2) == starts.count(1)  # no slice was made twice
    assert "cuda:0 is out of memory. Going on with fewer runs at once" in capsys.readouterr().err


def test_a_run_that_does_not_fit_alone_is_named_and_the_others_finish(lab, pool):
    def overflow(work):
        if work.trajectory.seed == 1:
            raise OutOfMemory("cuda:0 is out of memory")

    lab.groups(SLOW + "seeds = [1, 2, 3]\nhorizon = 50")
    pool.before_slice = overflow
    with pytest.raises(GrokstoreError, match=r"seed 1 .*: cuda:0 is out of memory, even for this run alone"):
        lab.train()
    assert lab.open().runs().seed.tolist() == [2, 3]


def test_the_engine_and_the_time_left_are_said(lab, capsys):
    lab.groups(SLOW)
    lab.train(engine="tiled")
    said = capsys.readouterr().err
    assert said.count("Training with the tiled engine on ") == said.count("left, at the speed so far") == 1
    manifest = lab.open().manifest(lab.open().runs().run_id[0])
    assert (manifest["engine"], manifest["route"]) == ("tiled", "eager")
    assert replay(lab.open(), lab.open().runs().run_id[0]).repeats


def test_the_entropy_at_a_pause_ignores_the_callers_default_dtype(lab, request):
    lab.groups(SLOW)
    lab.train("usual.h5", seed=1, max_epochs=20)
    weights = lab.open("usual.h5").checkpoint(lab.open("usual.h5").runs().run_id[0])
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    trajectory = read_study(lab.study).groups["g"].cells()[0].trajectory
    assert attention_entropy(trajectory, weights) == lab.open("usual.h5").cube().attention_entropy.max()
    assert torch.get_default_dtype() == torch.float64


def test_a_dry_run_counts_and_writes_nothing(lab):
    lab.groups(EARLY + FULL)
    message = lab.train(dry_run=True).message
    assert (
        "4 runs selected: 4 to train.\nThat is 2 trajectories and at most 400 epochs.\nEstimated" in message
    )
    assert list(lab.folder.iterdir()) == [lab.study]
    assert "leave it out" not in message


def test_a_dry_run_says_that_it_does_not_count_snapshots(lab):
    lab.groups(EARLY)
    folder = work_folder(lab.folder / "runs.h5")
    folder.mkdir()
    (folder / f"left{SNAPSHOT_SUFFIX}").touch()
    last = lab.train(dry_run=True).message.splitlines()[-1]
    assert "has progress on 1 run" in last
    assert last.endswith("The figures above leave it out.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"all_groups": False}, "either --group or --all. The groups are: g"),
        ({"group": "g", "all_groups": True}, "either --group or --all"),
        ({"max_epochs": 14}, "Try 10 or 20"),
        ({"max_epochs": 0}, "Try 1 or 10"),
        ({"time_limit": "2"}, "needs a unit"),
        ({"time_limit": "0s"}, "above zero"),
        ({"shard": "0/4"}, "from 1 to N"),
        ({"jobs": 0}, "at least 1"),
        ({"engine": "fast"}, "auto, triton, fused, hybrid, tiled, lookup, plain"),
        ({"engine": "triton"}, "cannot train this model on cpu"),
        ({"device": "cuda:99"}, "not available"),
        ({"seed": []}, "selects nothing"),
        ({"seed": 3}, "Choose from: 1, 2"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(lab, options, message):
    lab.groups(SLOW)
    with pytest.raises((GrokstoreError, StudyError), match=message):
        lab.train(**options)
    assert list(lab.folder.iterdir()) == [lab.study]


def test_replay_tells_a_run_that_repeats_from_one_that_does_not(lab, monkeypatch):
    lab.groups(SLOW + "horizon = 50")
    lab.train(seed=1)
    lab.train(seed=2, max_epochs=20, engine="plain")
    assert replay(lab.open(), lab.open().runs().run_id[1]).repeats
    lab.train(seed=2)
    assert all(replay(lab.open(), run_id).repeats for run_id in lab.open().runs().run_id)

    evaluate = Learner.evaluate
    monkeypatch.setattr(
        Learner,
        "evaluate",
        lambda one: evaluate(one) | {"test_loss": 9.0} if one.epoch > 20 else evaluate(one),
    )
    mixed = replay(lab.open(), lab.open().runs().run_id[1])
    assert not mixed.repeats
    assert "first differs at epoch 30" in mixed.message
    assert "resumed at epoch 20 on other code or hardware" in mixed.message


@pytest.mark.parametrize(
    ("engine", "earlier", "cause"),
    [
        ("fused", {"hardware": "Z80"}, "What changed: hardware was Z80 and is [^;]*$"),
        ("fused", {"versions": {"torch": "1.0", "grokstore": "0"}}, "changed: torch was 1.0 and is [^;]*$"),
        (
            "fused",
            {"code_sha256": "0"},
            "changed: grokstore's code has changed, .* the fused engine's rounding",
        ),
        ("plain", {"code_sha256": "0", "hardware": "Z80"}, "What changed: hardware was Z80 and is [^;]*$"),
        ("plain", {"code_sha256": "0"}, "names nothing that would round differently"),
    ],
)
def test_a_replay_that_differs_says_what_changed(lab, monkeypatch, engine, earlier, cause):
    environment, evaluate = provenance.environment, Learner.evaluate
    lab.groups(SLOW + "horizon = 10")
    with monkeypatch.context() as then:
        then.setattr(provenance, "environment", lambda *arguments: environment(*arguments) | earlier)
        then.setattr(Learner, "evaluate", lambda learner: evaluate(learner) | {"weight_norm": 1.0})
        lab.train(seed=1, engine=engine)
    assert re.search(cause, replay(lab.open(), lab.open().runs().run_id[0]).message)


def test_a_checkpoint_loads_back_into_the_plain_model(lab):
    lab.groups(FULL)
    lab.train(seed=1, max_epochs=60)
    run = lab.open().cube().squeeze()
    model = load_model(lab.open(), run.run_id.item(), 55)
    _, held_out = split(model.config, 42)
    loss = torch.nn.functional.cross_entropy(model(held_out.tokens), held_out.targets)
    assert loss.item() == pytest.approx(run.test_loss.sel(epoch=55).item(), rel=1e-4)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("examples/*.toml")), ids=lambda p: p.stem
)
def test_the_example_studies_train(path, tmp_path):
    groups = read_study(path).groups
    for name, group in groups.items():
        last = list(group.configs)[-1]
        train(tmp_path / "runs.h5", study=path, group=name, config=last, seed=42, depth=1, max_epochs=1)
    losses = grokstore.open(tmp_path / "runs.h5").cube().train_loss
    assert losses.count() == len(groups)
