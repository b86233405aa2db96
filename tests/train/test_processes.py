"""`grokstore train` with real worker processes, real signals and a real Dask cluster."""

import contextlib
import json
import os
import re
import runpy
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch

import grokstore
from grokstore import stats
from grokstore.study import Config, Protocol, Trajectory
from grokstore.train import train
from grokstore.train.execution.executors.cluster import DaskExecutor
from grokstore.train.trajectory.trace import extended, new_trace, next_work
from grokstore.train.trajectory.work import Setup

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
STUDY = '[groups.g]\nconfigs = ["slow"]\nhorizon = 400\neval_every = 100\n'


@pytest.fixture
def straight(lab, pool):
    """The results of one job that is never stopped."""
    lab.groups(STUDY)
    lab.train("straight.h5")
    (lab.folder / "crawl").touch()
    return lab.results("straight.h5")


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_killed_workers_and_commands_change_no_bit(lab, straight):
    command = lab.command("--jobs", "2")
    lab.wait_for(lambda: len(lab.snapshots()) == 2)
    workers = psutil.Process(command.pid).children()
    command.kill()
    lab.wait_for(lambda: not any(map(alive, workers)))

    command = lab.command("--jobs", "1")
    lab.wait_for(lambda: not lab.snapshots())
    lab.wait_for(lab.snapshots)
    workers = psutil.Process(command.pid).children()
    command.send_signal(signal.SIGTERM)
    out, err = command.communicate()
    assert (command.returncode, err.count("recovered up to epoch")) == (143, 2)
    assert "Stopped by SIGTERM" in out
    assert workers and not any(map(alive, workers))
    assert set(lab.open().runs().status) == {"unfinished"}

    command = lab.command("--jobs", "2")
    lab.wait_for(lambda: len(lab.snapshots()) == 2)
    for worker in psutil.Process(command.pid).children():
        worker.kill()
    (lab.folder / "crawl").unlink()
    out, err = command.communicate()
    assert (command.returncode, out) == (0, "2 of 2 runs finished in runs.h5.\n"), err
    assert lab.results() == straight
    assert not (lab.folder / "runs.h5.work").exists()


def test_two_commands_share_a_store_without_training_a_run_twice(lab, straight):
    commands = [lab.command("--jobs", "1") for _ in range(2)]
    lab.wait_for(lambda: len(lab.snapshots()) == 2)
    (lab.folder / "crawl").unlink()
    outputs = [command.communicate() for command in commands]
    assert [out for out, _ in outputs] == ["2 of 2 runs finished in runs.h5.\n"] * 2, outputs
    assert sorted(re.findall(r"seed (\d).*: started", "".join(err for _, err in outputs))) == ["1", "2"]
    assert lab.results() == straight


def test_a_batch_that_was_kept_in_mid_run_ends_with_the_same_bits_elsewhere(lab, pool, straight):
    keep = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "keep.py"))["keep"]
    pending = lab.folder / "pending"
    command = lab.command("--jobs", "2")
    lab.wait_for(lambda: len(lab.snapshots()) == 2)
    assert keep(lab.folder / "runs.h5", pending).endswith("0 newly finished, 2 in flight")
    assert command.poll() is None
    command.kill()

    elsewhere = lab.folder / "elsewhere" / "runs.h5"
    elsewhere.parent.mkdir()
    lab.open(elsewhere, "a")
    assert keep(elsewhere, pending).endswith("2 in flight"), "a store that lacks them must not remove them"
    lab.open(elsewhere, "a").merge(*pending.iterdir())
    pool.updates = 0
    lab.train(elsewhere, seed=1)
    assert 0 < pool.updates < 400
    assert keep(elsewhere, pending).endswith("1 newly finished, 1 in flight")
    lab.train(elsewhere)
    assert keep(elsewhere, pending).endswith("1 newly finished, 0 in flight")
    assert keep(elsewhere, pending).endswith("0 newly finished, 0 in flight")
    assert sorted(path.name for path in pending.iterdir()) == ["runs-1.slim.h5", "runs-2.slim.h5"]
    lab.open("merged.h5", "a").merge(*pending.iterdir())
    assert lab.results("merged.h5") == straight


def dask_scheduler(lab):
    file = lab.folder / "scheduler.json"
    head = lab.spawn("-m", "dask", "scheduler", *LOCAL, "--port", "0", "--scheduler-file", file)
    lab.wait_for(lambda: file.exists() and file.read_text().endswith("}"))
    return head, json.loads(file.read_text())["address"]


def dask_worker(lab, address):
    return lab.spawn("-m", "dask", "worker", address, *LOCAL, "--no-nanny", "--nthreads", "1")


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() == "DEFAULT", reason="needs two instruction sets")
def test_a_run_keeps_to_one_kind_of_dask_worker_while_any_is_left(lab, monkeypatch):
    _, address = dask_scheduler(lab)
    dask_worker(lab, address)
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    unlike = dask_worker(lab, address)
    config, goal = Config(modulus=11, width=16, heads=2, mlp_width=16), (Protocol(),)
    runs = [Trajectory(config, seed, 1, 1) for seed in (1, 2)]
    traces = list(map(new_trace, runs))

    def submit(slot):
        return pool.submit(slot, next_work(traces[slot], runs[slot], goal, goal, Setup("plain"), seconds=0))

    def collect(slot, future):
        lab.wait_for(lambda: pool.capacity() and future.done())
        traces[slot] = extended(traces[slot], future.result())
        return " ".join(future.result().notices)

    def kinds(slot):
        return [part["runtime"]["cpu_capability"] for part in traces[slot].provenance["segments"]]

    with contextlib.closing(DaskExecutor(address, None)) as pool:
        lab.wait_for(lambda: pool.capacity() == 2)
        for slot in (0, 1, 1, 0, 0, 1, 0, 1):  # one at a time, so that either worker is free for each
            assert "Each run stays on one kind" in collect(slot, submit(slot))
        assert sorted([kinds(0), kinds(1)]) == sorted(
            [["DEFAULT"], [torch.backends.cpu.get_cpu_capability()]]
        )

        slot = int(kinds(1) == ["DEFAULT"])
        unlike.send_signal(signal.SIGSTOP)
        stranded = submit(slot)
        unlike.kill()
        assert "will not replay bit for bit" in collect(slot, stranded)
        assert len(kinds(slot)) == 2 and not collect(slot, submit(slot))


def test_a_send_to_a_lost_scheduler_logs_no_traceback(lab, caplog, monkeypatch):
    logger = pytest.importorskip("distributed.batched").logger
    closed = pytest.importorskip("distributed.comm").CommClosedError
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    with closing(DaskExecutor(dask_scheduler(lab)[1], None)):
        logger.error("lost", exc_info=closed())
        logger.error("another fault", exc_info=ValueError())
    logger.error("a client of the user's", exc_info=closed())
    assert caplog.messages == ["another fault", "a client of the user's"]


def test_a_dask_cluster_that_loses_a_worker_and_then_its_scheduler(lab, straight):
    head, address = dask_scheduler(lab)
    workers = [dask_worker(lab, address) for _ in "ab"]
    command = lab.command("--scheduler", address)
    lab.wait_for(lambda: len(lab.snapshots()) == 2)
    os.kill(workers[0].pid, signal.SIGKILL)
    (lab.folder / "crawl").unlink()
    out, err = command.communicate()
    assert (command.returncode, out) == (0, "2 of 2 runs finished in runs.h5.\n"), err
    assert lab.results() == straight

    lab.groups(STUDY.replace("400", "1_000_000"))
    command = lab.command("--scheduler", address, "--seed", "1")
    lab.wait_for(lab.snapshots)
    head.kill()
    _, err = command.communicate()
    assert (command.returncode, "lost the Dask scheduler" in err, "Traceback" in err) == (1, True, False), err
    assert lab.snapshots() == []


def test_the_papers_model_groks(tmp_path):
    train(tmp_path / "runs.h5", group="depth", config="sphere-fourier", depth=1, seed=42, max_epochs=2000)
    run = grokstore.open(tmp_path / "runs.h5").cube().squeeze()
    crossing = stats.first_crossing(run)
    assert crossing.event
    assert 400 <= crossing.time <= 1400
    assert run.test_acc.sel(epoch=1) < 0.05
