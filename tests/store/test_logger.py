import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import grokstore
from grokstore import stats
from grokstore.errors import StoreError

RUN = {"group": "g", "config": "c", "seed": 1}
PROGRAM = """
import sys, time, grokstore
from grokstore.store import run_logger
run_logger.INTERVAL = 0.05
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


def test_a_restart_from_an_earlier_checkpoint_replaces_what_came_after(store):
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


def test_a_loss_that_is_not_finite_is_divergence(store):
    with store.log_run(**RUN, horizon=90) as run:
        for epoch, loss in ((10, 1.0), (20, np.inf), (30, 1.0)):
            run.log(epoch, test_acc=0.99 * (epoch > 10))
            run.log(epoch, loss=loss)
    summary = store.cube().grok.summary()
    assert (
        run.diverged and state(store) == [["diverged", 20]] and (summary.crossings, summary.rmst) == (0, 90)
    )


@pytest.mark.parametrize(
    ("epoch", "metrics", "message"),
    [
        (20, {"test_acc": 97}, "fraction"),
        (20, {"gap": "1"}, "one number"),
        (20, {"gap": torch.ones(2)}, "one number"),
        (20, {"status": 1}, "cube has its own"),
        (5, {"gap": 1}, "comes after 10"),
        (2.5, {"gap": 1}, "whole number"),
        (99, {"gap": 1}, "horizon"),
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
    with pytest.raises(StoreError, match="Another program"), store.log_run(**RUN, partition=1) as first:
        first.log(1, gap=1)
        with store.log_run(**RUN, partition=1) as second:
            second.log(1, gap=2)
    assert store.cube().gap.sum() == 2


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
