import subprocess
import sys
import time
from concurrent.futures import Future
from dataclasses import replace

import pytest

import grokstore
from grokstore.store.disk.transaction import snapshots
from grokstore.train import train
from grokstore.train.execution.executors import local
from grokstore.train.trajectory import loop

# `quick` groks in 100 to 150 epochs of about a millisecond; `slow` never does; `wild` overflows.
CONFIGS = """
[defaults]
seeds = [1, 2]
horizon = 200
eval_every = 10

[configs.quick]
base = "sphere"
modulus = 11
train_fraction = 0.9
width = 32
heads = 2
mlp_width = 64
frequencies = [1, 2, 3]
learning_rate = 1e-2
attention = "uniform"

[configs]
slow = { modulus = 11, width = 16, heads = 2, mlp_width = 16 }
wild = { base = "slow", learning_rate = 1e3 }
"""

# `grokstore train` with a snapshot after every slice. While the file `crawl` exists, a slice is one epoch
# and a pause, so that a test can catch runs in flight however busy the machine is.
COMMAND = """
import os, time
from grokstore.cli import main
from grokstore.train.execution import active_run, scheduler

def submit(self, run, submit=scheduler.Scheduler._submit_slice):
    crawl = os.path.exists("crawl")
    self.executor.slice_seconds = 0 if crawl else 0.1
    time.sleep(0.3 * crawl)
    submit(self, run)

scheduler.Scheduler._submit_slice = submit
active_run.SNAPSHOT_SECONDS = 0
main()
"""


class InlinePool:
    """Runs slices of at most `epochs` updates in this process, which saves loading torch in a worker."""

    slice_seconds = 60.0
    epochs = 37

    def __init__(self):
        self.updates = 0
        self.before_slice = lambda work: None

    def fit(self, trajectories):
        pass

    def capacity(self):
        return 2

    processors = capacity

    def submit(self, slot, work):
        future = Future()
        try:
            self.before_slice(work)
            progress = loop.advance(replace(work, max_epochs=min(work.max_epochs, work.epoch + self.epochs)))
            self.updates += progress.epoch - work.epoch
            future.set_result(progress)
        except Exception as error:
            future.set_exception(error)
        return future

    def in_each_slot(self, task, slots):
        return [task("cpu") for _ in range(slots)]

    def close(self):
        vars(loop._last).clear()


@pytest.fixture
def pool(monkeypatch):
    pool = InlinePool()
    monkeypatch.setattr(local, "LocalExecutor", lambda jobs, devices: pool)
    return pool


class Lab:
    """A folder with a study file and stores."""

    def __init__(self, folder):
        self.folder, self.study, self.processes = folder, folder / "study.toml", []

    def groups(self, text):
        self.study.write_text(CONFIGS + text)

    def train(self, store="runs.h5", **options):
        options.setdefault("all_groups", "group" not in options)
        return train(self.folder / store, study=self.study, **options)

    def open(self, store="runs.h5", mode="r"):
        return grokstore.open(self.folder / store, mode)

    def results(self, store="runs.h5", **labels):
        """Each run's status and the hashes of its history and checkpoints."""
        opened = self.open(store)
        return {
            run.run_id: (run.status, {k: v for k, v in opened.manifest(run.run_id).items() if "sha256" in k})
            for run in opened.runs(**labels).itertuples()
        }

    def spawn(self, *arguments):
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.folder,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.processes.append(process)
        return process

    def command(self, *arguments):
        return self.spawn("-c", COMMAND, "train", "--study", "study.toml", "--all", *arguments)

    def snapshots(self):
        return list(snapshots(self.folder / "runs.h5").values())

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 180
        while not (found := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return found


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    for process in lab.processes:
        with process:
            process.kill()
