"""A store at the paper's size and at ten times that: python benchmarks/scale.py

The stores have the paper's cells, and then ten times its seeds. Every history is made up and runs to the
horizon, which is the most that a cube can have to read. Only the additions that are timed have weights of
the paper's size; the other runs have a small checkpoint each, to spare the disk.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import grokstore
from grokstore.runs import METRICS, History, Run
from grokstore.study import Cell, Status, paper

CELLS = [cell for group in paper().groups.values() for cell in group.cells()]
ADDITIONS = 15
# About as long as a trained run's, since opening a cube parses it.
PROVENANCE = {"engine": "made up", "versions": {f"library {n}": "0.0.0" * 6 for n in range(12)}}


def made_up(cell: Cell, repeat: int, weights: int) -> Run:
    labels = cell.labels._replace(seed=cell.labels.seed + 10_000 * repeat)
    rng = np.random.default_rng(int(labels.run_id, 16))
    epochs = np.array(cell.protocol.evaluations())
    rise = np.clip(epochs / rng.uniform(500, 80_000), 0, 1)
    values = rise[:, None] * rng.uniform(0.945, 1, (len(epochs), len(METRICS)))
    return Run(
        labels,
        labels.run_id,
        cell.config.model_dump(mode="json"),
        vars(replace(cell.protocol, early_stop=False)),
        Status.COMPLETE,
        History(epochs, values),
        {int(epochs[-1]): {"weights": rng.random(weights, np.float32)}},
        PROVENANCE,
    )


def build(path: Path, repeats: int) -> None:
    store = grokstore.open(path, "a")
    with store.transaction():
        for repeat in range(repeats):
            for cell in CELLS:
                store.records.put_run(made_up(cell, repeat, 16))


def seconds(call: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def read(path: Path) -> dict[str, str]:
    """Run in a new process, so that the peak of memory is that of reading, with all the imports."""
    from grokstore import stats

    def whole_cube() -> None:
        cube = store.cube()
        stats.summary(cube)
        stats.first_crossing(cube)
        stats.persistence(cube)

    store = grokstore.open(path)
    store.cube(group="ablation")  # the first call imports xarray's indexes
    opening = statistics.median(seconds(store.cube) for _ in range(3))
    one_group = seconds(lambda: store.cube(group="depth").test_acc.max("epoch"))
    summary = seconds(lambda: stats.summary(store.cube()))
    three = seconds(whole_cube)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "`cube()`, median of 3": f"{opening:.3f} s",
        '`cube(group="depth").test_acc.max("epoch")`': f"{one_group:.2f} s",
        "`cube()` and `summary`": f"{summary:.2f} s",
        "`cube()`, `summary`, `first_crossing` and `persistence`": f"{three:.2f} s",
        "Peak memory of the process that did all these": f"{peak / 1e6:,.0f} MB",
    }


def add(paths: list[Path]) -> list[float]:
    """The stores take turns, so that a slow moment of the disk falls on both."""
    stores, cell = [grokstore.open(path, "a") for path in paths], CELLS[0]
    runs = [made_up(cell, 100 + n, cell.config.parameters(depth=1)) for n in range(ADDITIONS)]
    times = [[seconds(store.records.put_run, run) for store in stores] for run in runs]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        paths = {repeats: Path(folder, f"{repeats}.h5") for repeats in (1, 10)}
        columns = []
        for repeats, path in paths.items():
            print(f"Building and reading {repeats * len(CELLS):,} runs...", file=sys.stderr)
            pool.submit(build, path, repeats).result()
            columns.append(pool.submit(read, path).result())
        for column, cost in zip(columns, add(list(paths.values())), strict=True):
            column[f"Adding a run with 0.9 MB of weights, median of {ADDITIONS} commits"] = (
                f"{cost * 1e3:.1f} ms"
            )
    print("| |", " | ".join(f"{repeats * len(CELLS):,} runs" for repeats in paths), "|\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")


if __name__ == "__main__":
    main()
