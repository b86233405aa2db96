"""CPU time, memory and size of each export of 1,000 runs: python benchmarks/export.py"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import grokstore

RUNS = 1_000
EVALUATIONS = 100


def full(run):
    """100 configs × 10 seeds, on one grid."""
    return f"c{run // 10}", run % 10, np.arange(EVALUATIONS) * 100


def sparse(run):
    """Each run has a config and a seed of its own."""
    return f"c{run}", run, np.arange(EVALUATIONS) * 100


def ragged(run):
    """Each run has epochs of its own."""
    return f"c{run // 10}", run % 10, np.arange(EVALUATIONS) * (100 + run)


def make_store(path, design):
    rng = np.random.default_rng(0)
    store = grokstore.open(path, "a")
    with store.transaction():
        for run in range(RUNS):
            config, seed, epochs = design(run)
            log = {name: rng.random(EVALUATIONS) for name in ("train_acc", "test_acc", "test_loss")}
            store.add_history(
                log | {"epoch": epochs}, group="g", config=config, seed=seed, partition=0, depth=1
            )


def measure(store, flag, target):
    command = [sys.executable, "-m", "grokstore", "export", "--store", store, flag, target]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    size = sum(path.stat().st_size for path in [target, *target.rglob("*")] if path.is_file())
    written = "refused" if status else f"{size / 1e6:.1f} MB written"
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB of memory, {written}"


for design in (full, sparse, ragged):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.h5")
        make_store(store, design)
        for flag in ("--histories", "--netcdf", "--tensorboard") if design is full else ("--netcdf",):
            print(
                f"{design.__name__:7}{flag:15}{measure(store, flag, Path(folder, flag.strip('-')))}",
                flush=True,
            )
