"""What the report commands cost, start-up included, on the shipped results and on invented sweeps.

Run from the checkout: python benchmarks/report.py [FOLDER]. With a folder, the stores and reports are kept.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import grokstore

OPTIMIZERS = ["adam", "adamw", "adagrad", "adadelta", "adamax", "asgd", "lion", "nadam", "radam"]
OPTIMIZERS += ["rmsprop", "sgd-momentum", "sgd-nesterov"]
EPOCHS = np.arange(0, 20_001, 100)


def add_run(store, config, params, seed, median, random):
    """A run that memorises at epoch 300 and crosses at a log-normal time, or never."""
    crossing = median * random.lognormal(0, 0.3)
    history = {
        "epoch": EPOCHS,
        "train_acc": np.minimum(EPOCHS / 300, 1),
        "test_acc": 0.5 + 0.5 * np.tanh(8 * (EPOCHS / crossing - 0.8)),
    }
    label = ",".join([config, *(f"{name}={value}" for name, value in params.items())])
    labels = {"group": "sweep", "config": label, "seed": seed, "partition": 0, "depth": 1}
    store.add_history(history, **labels, horizon=EPOCHS[-1], params=params)


def write_optimizers(path):
    """12 optimisers × 15 training fractions × 5 seeds."""
    store = grokstore.open(path, "a")
    random = np.random.default_rng(0)
    with store.transaction():
        for (rank, name), step, seed in product(enumerate(OPTIMIZERS), range(15), range(5)):
            alpha = round(0.2 + 0.05 * step, 2)
            add_run(store, name, {"alpha": alpha}, seed, 300 * 1.3**rank * alpha**-2, random)


def write_thousand(path):
    """40 decays × 25 widths, with one seed."""
    store = grokstore.open(path, "a")
    random = np.random.default_rng(0)
    with store.transaction():
        for step, width in product(range(1, 41), range(16, 401, 16)):
            decay = round(0.05 * step, 2)
            add_run(store, "mlp", {"decay": decay, "width": width}, 0, 2e4 / decay / width**0.5, random)


def write_study(path):
    """All 960 cells of the paper."""
    invented = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "report" / "conftest.py"))
    invented["write_store"](path)


def measure(command, store, out):
    """The CPU seconds of one command, and the megabytes that it writes."""
    before = sum(os.times()[2:4])
    words = [sys.executable, "-m", "grokstore", "report", *command.split(), "--store", str(store)]
    subprocess.run([*words, "--out", str(out)], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before, sum(path.stat().st_size for path in out.iterdir()) / 1e6


def main(folder):
    cases = [
        ("The shipped results", None, ["html"]),
        ("12 × 15 configs, 5 seeds", write_optimizers, ["html"]),
        ("1,000 configs", write_thousand, ["html", "figures"]),
        ("All 960 cells", write_study, ["tables", "compare"]),
    ]
    print("| Store | `grokstore report` | CPU time | Written |\n|---|---|--:|--:|")
    for name, write, commands in cases:
        store = folder / f"{write.__name__.removeprefix('write_')}.h5" if write else grokstore.example().path
        if not store.exists():
            write(store)
        for command in commands:
            seconds, size = measure(command, store, folder / f"{store.stem}-{command.split()[0]}")
            print(f"| {name} | `{command}` | {seconds:.1f} s | {size:.1f} MB |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary))
