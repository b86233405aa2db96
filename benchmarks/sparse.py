"""Cubes that are almost all empty: python benchmarks/sparse.py

In the first, each run has its own grid of 250 epochs up to five million. In the last, each has its own
config, seed and partition. Every case is timed in a new process, from `cube()` to the result.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import grokstore
from grokstore.errors import GrokstoreError


def build(path: Path, runs: int, own_grids: bool) -> None:
    rng, store = np.random.default_rng(0), grokstore.open(path, "a")
    with store.transaction():
        for run in range(runs):
            epochs = np.sort(rng.choice(5_000_000, 250, replace=False)) if own_grids else np.arange(250) * 200
            history = {"epoch": epochs, "test_acc": np.clip(epochs / epochs[-1] / rng.uniform(0.2, 2), 0, 1)}
            apart = 0 if own_grids else run
            store.add_history(history, group="g", config=f"c{apart}", seed=run, partition=apart, depth=1)


def measure(path: Path, statistic: str) -> str:
    from grokstore import stats

    store = grokstore.open(path)
    store.cube(seed=0)  # the first call imports xarray's indexes
    started, outcome = time.perf_counter(), "result"
    try:
        getattr(stats, statistic)(store.cube())
    except (ValueError, GrokstoreError):
        outcome = "refused"
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"`{statistic}` | {outcome} | {seconds:.2f} s | {peak / 1e6:,.0f} MB"


def main() -> None:
    cases = [(runs, True, ["summary"]) for runs in (500, 1000, 2000)]
    cases.append((700, False, ["summary", "first_crossing"]))
    spawn = multiprocessing.get_context("spawn")
    print("| Runs | Statistic | Outcome | Time | Peak memory |\n|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        for runs, own_grids, statistics in cases:
            path = Path(folder, f"{runs}.h5")
            pool.submit(build, path, runs, own_grids).result()
            for statistic in statistics:
                name = f"{runs:,}, each with its own {'grid' if own_grids else 'labels'}"
                print(f"| {name} | {pool.submit(measure, path, statistic).result()} |", flush=True)


if __name__ == "__main__":
    main()
