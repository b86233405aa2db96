import runpy
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import grokstore
from grokstore import stats
from grokstore.errors import StoreError
from grokstore.store.schema.array_pool import ArrayPool

RUN = {"group": "g", "config": "c", "seed": 1}
PROGRAM = """
import sys, time, grokstore
from grokstore.store.logger import writer
writer.INTERVAL = 0.05
store = grokstore.open(sys.argv[1], "a")
with store.log_run(group="g", config="c", seed=int(sys.argv[2]), horizon=30) as run:
    for epoch in range(1, int(sys.argv[3]) + 1):
        run.log(epoch, gap=epoch)
        time.sleep(0.01)
    if epoch < 30:
        while not store.runs().query("seed == 0").last_epoch.eq(epoch).any():
            time.sleep(0.05)
        print(flush=True)
        time.sleep(60)
assert "torch" not in sys.modules
"""


def state(store):
    return store.runs()[["status", "last_epoch"]].to_numpy().tolist()


def test_calls_for_one_epoch_join_and_tensors_are_numbers(store):
    with store.log_run(**RUN, horizon=20, params={"lr": 0.1}) as run:
        run.log(10, test_acc=torch.tensor(0.99), gap=None)
        run.log(np.int64(10), gap=torch.ones((), requires_grad=True))
        run.log(20, test_acc=1)
    cube = store.cube().squeeze()
    assert (cube.test_acc.values.tolist(), cube.gap[0], cube.lr, cube.origin) == ([0.99, 1], 1, 0.1, "logged")
    assert state(store) == [["complete", 20]] and store.verify() == []


def test_an_exception_leaves_it_unfinished_and_it_goes_on(store):
    with pytest.raises(KeyboardInterrupt), store.log_run(**RUN, horizon=30) as run:
        run.log(10, gap=1)
        raise KeyboardInterrupt
    assert state(store) == [["unfinished", 10]]
    with store.log_run(**RUN) as run:
        assert run.last_epoch == 10
        run.log(20, gap=2)
        run.stop()
    assert state(store) == [["stopped", 20]] and store.runs().horizon[0] == 30


def test_a_restart_from_an_earlier_checkpoint_goes_on_from_there(store):
    with store.log_run(**RUN, horizon=40) as run:
        for epoch in (10, 20, 30):
            run.log(epoch, test_acc=0.99 if epoch == 30 else 0.1)
            run.checkpoint(epoch, {"w": np.full(2, epoch)})
    with store.log_run(**RUN) as run:
        run.log(25, test_acc=0.2)
        run.log(40, test_acc=0.3)
    assert store.cube().test_acc.squeeze().to_series().to_dict() == {10: 0.1, 20: 0.1, 25: 0.2, 40: 0.3}
    assert store.checkpoint(run.run_id)["w"][0] == 20 and store.manifest(run.run_id)["restarts"] == [[30, 25]]
    with pytest.raises(StoreError, match="is complete at epoch 40"), store.log_run(**RUN) as run:
        run.log(0, test_acc=0.0)
    assert state(store) == [["complete", 40]] and store.verify() == []


def test_a_loss_that_recovers_is_no_divergence(store):
    with store.log_run(**RUN, horizon=30) as run:
        for epoch, loss in ((10, np.inf), (20, np.nan), (30, 1.0)):
            run.log(epoch, test_acc=0.99 * (epoch == 30), train_loss=loss, best_val_loss=np.inf)
            run.checkpoint(epoch, {"w": np.full(2, epoch)})
    np.testing.assert_array_equal(store.history(run.run_id).train_loss, [np.inf, np.nan, 1])
    assert not run.diverged and state(store) == [["complete", 30]]
    assert store.cube().grok.summary().crossings == 1 and store.checkpoint(run.run_id, 20)["w"][0] == 20


@pytest.mark.parametrize("name", ["train_loss", "loss", "val/loss"])
def test_a_loss_that_stays_not_finite_is_divergence_and_every_row_is_kept(store, name):
    with pytest.raises(KeyboardInterrupt), store.log_run(**RUN, horizon=90) as run:
        for epoch, loss in ((10, 1.0), (20, np.nan), (30, np.inf)):
            run.log(epoch, test_acc=0.1, **{name: loss})
        raise KeyboardInterrupt
    assert state(store) == [["unfinished", 30]]  # it has not ended, so it may yet recover
    with store.log_run(**RUN) as run:
        run.log(40, test_acc=0.1, **{name: np.nan})
    assert run.diverged and state(store) == [["diverged", 40]] and store.cube().diverged_at == 20
    assert store.history(run.run_id).test_acc.count() == 4
    for epoch in (50, 20, 0):
        with pytest.raises(StoreError, match="is diverged"), store.log_run(**RUN) as run:
            run.log(epoch, test_acc=0.1)
    with store.log_run(**RUN, restart=True) as run:  # back to a checkpoint from before it
        run.log(20, test_acc=0.2)
    assert not run.diverged and state(store) == [["unfinished", 20]]


def test_a_divergence_that_is_logged_over_is_kept_as_an_attempt(store):
    for loss in (np.nan, 1.0):
        with store.log_run(**RUN, horizon=90, restart=True) as run:
            run.log(10, train_loss=loss)
    assert state(store) == [["unfinished", 10]] and store.attempts().status.tolist() == ["diverged"]


@pytest.mark.parametrize("reopened", [False, True])
def test_a_closing_checkpoint_does_not_hide_a_divergence(store, reopened):
    with suppress(KeyboardInterrupt), store.log_run(**RUN, horizon=100) as run:
        for epoch, loss in ((29, 1.0), (30, np.nan)):
            run.log(epoch, test_acc=0.01, train_loss=loss)
        run.checkpoint(50, {"embed": np.eye(3)}, token_table="embed")
        if reopened:
            raise KeyboardInterrupt
        run.checkpoint(100, {"embed": np.eye(3)}, token_table="embed")
    if reopened:
        with store.log_run(**RUN) as run:
            run.checkpoint(100, {"embed": np.eye(3)}, token_table="embed")
    assert run.diverged and state(store) == [["diverged", 100]] and store.cube().diverged_at == 30
    assert store.cube().grok.summary().rmst == 100 and store.verify() == []


def manual_example(store, weights, horizon=30, **labels):
    with store.log_run(**RUN | labels, horizon=horizon) as run:
        for epoch in range(run.last_epoch + 10, horizon + 1, 10):
            run.log(epoch, test_acc=epoch / 100)
        run.checkpoint(horizon, {"w": np.array([weights])})
    return run


def test_a_finished_run_is_never_changed(store):
    first = manual_example(store, 1.0)
    content = store.path.read_bytes()
    assert not first.finished and manual_example(store, 1.0).finished
    with pytest.raises(StoreError, match=r"complete at epoch 30.*run\.finished"):
        manual_example(store, 2.0)
    with store.log_run(**RUN) as run:
        run.log(30, test_acc=0.3)
        run.stop()
        for epoch, metrics in ((30, {"test_acc": 0.4}), (30, {"gap": 1}), (40, {"gap": 1}), (0, {"gap": 1})):
            with pytest.raises(StoreError, match="would change"):
                run.log(epoch, **metrics)
    assert store.path.read_bytes() == content
    assert not manual_example(store, 2.0, horizon=50).finished and state(store) == [["complete", 50]]
    assert store.checkpoint(first.run_id, 30)["w"] == 1 and store.attempts().empty


def test_a_stopped_run_goes_on_only_to_a_later_horizon(store):
    with store.log_run(**RUN, horizon=30) as run:
        run.log(10, test_acc=1.0)
        run.stop()
    with pytest.raises(StoreError, match="stopped at epoch 10"):
        manual_example(store, 1.0)
    assert state(store) == [["stopped", 10]]
    manual_example(store, 1.0, horizon=40)
    assert state(store) == [["complete", 40]]


def test_a_run_without_a_horizon_may_go_on_but_not_back(store):
    for epoch in (10, 20):
        with store.log_run(**RUN) as run:
            run.log(epoch, gap=1)
    with pytest.raises(StoreError, match="would change"), store.log_run(**RUN) as run:
        run.log(20, gap=2)
    assert state(store) == [["complete", 20]]


@pytest.mark.parametrize(
    ("code", "last", "status"), [(0, 20, "complete"), (1, 20, "unfinished"), (None, 10, "unfinished")]
)
def test_an_exit_with_success_at_the_horizon_is_complete(store, code, last, status):
    with pytest.raises(SystemExit), store.log_run(**RUN, horizon=20) as run:
        run.log(1.0, gap=1)
        run.log(torch.tensor(float(last)), gap=1)
        sys.exit(code)
    assert state(store) == [[status, last]]


def test_a_run_that_failed_after_its_last_row_is_completed_by_the_next_job(store):
    with pytest.raises(ZeroDivisionError), store.log_run(**RUN, horizon=20) as run:
        run.log(20, gap=1)
        raise ZeroDivisionError
    with store.log_run(**RUN):
        pass
    assert state(store) == [["complete", 20]]


@pytest.mark.parametrize("horizon", [20, None])
@pytest.mark.parametrize("saved", [True, False])
def test_a_job_that_failed_at_its_end_takes_no_weights_from_an_empty_loop(store, horizon, saved):
    with suppress(KeyError), store.log_run(**RUN, horizon=horizon) as run:
        run.log(20, test_acc=1.0)
        if saved:
            run.checkpoint(20, {"w": np.ones(1)})
        raise KeyError
    before = store.manifest(run.run_id)
    with pytest.raises(StoreError, match="may be untrained"), store.log_run(**RUN) as run:
        run.checkpoint(20, {"w": np.zeros(1)})
    assert store.manifest(run.run_id) == before
    with store.log_run(**RUN, restart=True) as run:
        run.checkpoint(20, {"w": np.zeros(1)})
    assert state(store) == [["complete", 20]] and store.cube().test_acc == 1
    assert store.checkpoint(run.run_id)["w"] == 0 and len(store.attempts()) == saved


def test_a_job_that_failed_at_its_horizon_takes_only_the_values_that_it_has(store):
    with suppress(KeyError), store.log_run(**RUN, horizon=20) as run:
        run.log(20, test_acc=1.0)
        raise KeyError
    with store.log_run(**RUN) as run:
        run.log(20, test_acc=1.0)
        for metrics in ({"test_acc": 0.01}, {"train_acc": 0.01}):
            with pytest.raises(StoreError, match="may be untrained"):
                run.log(20, **metrics)
    assert state(store) == [["complete", 20]] and store.cube().test_acc == 1


def test_a_later_horizon_does_not_let_other_weights_replace_the_trained_ones(store):
    manual_example(store, 1.0)
    with pytest.raises(StoreError, match="may be untrained"), store.log_run(**RUN, horizon=60) as run:
        run.checkpoint(30, {"w": np.zeros(1)})
    assert state(store) == [["complete", 30]] and store.checkpoint(run.run_id)["w"] == 1


def test_other_weights_at_the_last_epoch_leave_its_values(store):
    with store.log_run(**RUN, horizon=20) as run:
        run.log(10, gap=1)
        run.checkpoint(10, {"w": np.ones(1)})
    with store.log_run(**RUN) as run:
        run.checkpoint(10, {"w": np.zeros(1)})
    (attempt,) = store.attempts().attempt_id
    assert store.cube().gap == 1 and store.checkpoint(attempt)["w"] == 1


def test_a_restart_may_have_a_horizon_that_the_attempt_had_passed(store):
    with store.log_run(**RUN, horizon=1_000) as run:
        run.log(500, gap=1)
    with store.log_run(**RUN, horizon=100) as run:
        for write in (run.stop, lambda: run.log(501, gap=1), lambda: run.checkpoint(100, {"w": np.ones(1)})):
            with pytest.raises(StoreError, match="past this horizon"):
                write()
    assert state(store) == [["unfinished", 500]] and store.runs().horizon[0] == 1_000
    with store.log_run(**RUN, horizon=100) as run:
        run.log(1, gap=2)
        run.log(100, gap=2)
    assert state(store) == [["complete", 100]] and store.attempts().last_epoch.tolist() == [500]


def test_rows_past_the_horizon_and_values_logged_twice_are_kept(store):
    with store.log_run(**RUN, horizon=10) as run:
        run.log(11, gap=1)
        run.checkpoint(11, {"w": np.zeros(1)})
        run.log(11, gap=2)
        run.log(11, gap=3)
        run.checkpoint(11, {"w": np.ones(1)})
    assert state(store) == [["complete", 11]] and store.cube().gap == 3
    assert store.replaced_values(run.run_id).to_numpy().tolist() == [[11, "gap", 1], [11, "gap", 2]]
    (attempt,) = store.attempts().attempt_id
    assert (store.checkpoint(attempt)["w"], store.checkpoint(run.run_id)["w"]) == (0, 1)


def test_a_run_is_in_the_cube_as_soon_as_it_is_opened(store):
    manual_example(store, 1.0, seed=2)
    with pytest.raises(ZeroDivisionError), store.log_run(**RUN, horizon=30) as run:
        assert store.cube().grok.summary().unfinished == 1 and store.history(run.run_id).empty
        raise ZeroDivisionError
    manual_example(store, 1.0)
    assert store.cube().epoch.values.tolist() == [10, 20, 30] and store.attempts().empty


def test_a_label_whose_runs_logged_nothing_may_take_other_params(store):
    for seed, lr in ((1, 1.0), (2, 1.0), (1, 0.1)):
        with store.log_run(**RUN | {"seed": seed}, params={"lr": lr}) as run:
            if lr < 1:
                run.log(1, gap=1)
    assert store.runs().lr.tolist() == [0.1] and store.verify() == []
    with pytest.raises(StoreError, match="other settings"), store.log_run(**RUN, params={"lr": 2.0}):
        pass


def test_a_long_run_is_continued_and_restarted_without_reading_all_of_it(store, monkeypatch):
    def log(first, last, sign=1):
        with store.log_run(**RUN, horizon=10_000) as run:
            for epoch in range(first, last + 1):
                run.log(epoch, gap=sign * epoch, **({"late": 1} if epoch > 4_500 else {}))
        return run.run_id

    log(1, 6_500)
    reads, read = [], ArrayPool.read
    with monkeypatch.context() as patch:
        patch.setattr(ArrayPool, "read", lambda pool, digest: reads.append(digest) or read(pool, digest))
        log(6_501, 6_600)
        assert reads == []
        run_id = log(6_000, 8_192, sign=-1)
        assert len(reads) == 1
    gap = store.cube().gap.squeeze()
    np.testing.assert_array_equal(gap, np.where(gap.epoch < 6_000, 1, -1) * np.arange(1, 8_193))
    assert store.history(run_id).late.count() == 8_192 - 4_500
    assert store.history(store.attempts().attempt_id[0]).gap.tolist() == list(range(1, 6_601))
    assert store.verify() == []


@pytest.mark.parametrize(
    ("epoch", "metrics", "message"),
    [
        (20, {"test_acc": 97}, "fraction"),
        (20, {"gap": "1"}, "one number"),
        (20, {"gap": torch.ones(2)}, "one number"),
        (20, {"status": 1}, "cube has its own"),
        (5, {"gap": 1}, "comes after 10"),
        (2.5, {"gap": 1}, "whole number"),
        ("20", {"gap": 1}, "whole number"),
        (np.nan, {"gap": 1}, "whole number"),
        (-1, {"gap": 1}, "from 0 to"),
    ],
)
def test_a_wrong_call_is_refused_and_earlier_rows_are_kept(store, epoch, metrics, message):
    with pytest.raises(StoreError, match=message), store.log_run(**RUN, horizon=50) as run:
        run.log(10, gap=1)
        run.log(epoch, **metrics)
    assert state(store) == [["unfinished", 10]]


def test_a_run_of_another_origin_or_program_is_not_written_over(make_store, make_run):
    store = make_store("runs", make_run(partition=42))
    with pytest.raises(StoreError, match="was trained"), store.log_run(**RUN):
        pass
    with store.log_run(**RUN, partition=1) as first:
        first.log(1, gap=1)
        with pytest.raises(StoreError, match="Another job"), store.log_run(**RUN, partition=1):
            pass
        first.log(2, gap=2)
    assert store.cube().gap.sum() == 3 and [file.name for file in store.path.parent.iterdir()] == ["runs.h5"]


def test_fourier_measures_need_a_modulus(store):
    for config, modulus in (("given", 7), ("unknown", None)):
        with store.log_run(**RUN | {"config": config}) as run:
            run.checkpoint(1, {"embed": np.eye(7)}, token_table="embed", modulus=modulus)
    assert list(store.history(run.run_id)) == ["effective_dim"]
    np.testing.assert_array_equal(store.cube().modulus, [7, np.nan])


def test_the_geometry_of_a_named_token_table_leaves_out_the_other_tokens(store, tmp_path):
    angles = 2 * np.pi * 3 * np.arange(11) / 11
    table = torch.tensor(np.vstack([np.c_[np.cos(angles), np.sin(angles)], [[9, 9], [7, 1]]]))
    with store.log_run(**RUN, params={"modulus": 11}) as run:
        run.checkpoint(
            5, {"embed.weight": table, "gain": torch.ones(2).bfloat16()}, token_table="embed.weight"
        )
    store.export_slim(tmp_path / "slim.h5", token_tables="g")
    for each in store, grokstore.open(tmp_path / "slim.h5"):
        cube = each.cube(embeddings=True)
        measures = stats.geometry(cube, "last", frequencies=[3])
        assert [measures.fve_given.item(), cube.effective_dim.item()] == pytest.approx([1, 2])


def start(store, seed, last):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, store.path, str(seed), str(last)], stdout=subprocess.PIPE
    )


def test_eight_processes_log_beside_a_reader_and_a_kill_loses_no_commit(store):
    writers = [start(store, seed, 30 if seed else 7) for seed in range(8)]
    with writers[0] as killed:
        killed.stdout.readline()
        killed.send_signal(signal.SIGKILL)
    for writer in writers[1:]:
        with writer:
            assert store.cube().gap.max() <= 30
        assert writer.returncode == 0
    assert state(store) == [["unfinished", 7], *[["complete", 30]] * 7] and store.verify() == []


def test_the_example_loop_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_loop.py"))["main"](horizon=100)
    cube = grokstore.open().cube(embeddings=True)
    assert cube.status.item() == "complete" and cube.grad_norm.count() == 2 and cube.sizes["token"] == 47
