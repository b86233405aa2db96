"""Invented runs with known answers, in the cells of the paper's study.

Nothing here is trained. Crossing times are laid out to resemble the published ones, and `plan` gives them.
To write a store from a shell: python tests/report/conftest.py OUT.h5 [--partial]
"""

import csv
import sys
from dataclasses import asdict, dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import pytest

import grokstore
from grokstore.runs import METRICS, History, Run
from grokstore.study import Status, paper

GROUPS = paper().groups


@dataclass(frozen=True)
class Plan:
    """What one invented run does."""

    crossing: int | None
    plateau: float = 0.3  # the last test accuracy of a run that never crosses
    dip: bool = False  # at epoch 45,000, test accuracy is 0.5
    train_dip: bool = False  # and so is training accuracy
    ends_below: bool = False  # at epoch 50,000, test accuracy is 0.6


@cache
def _published():
    found = {}
    for row in csv.DictReader(
        (files("grokstore") / "data" / "published.csv").read_text("utf-8").splitlines()
    ):
        group = GROUPS.get(row["group"])
        if group and row["config"] in group.configs:
            key = group.configs[row["config"]], int(row["depth"]), group.partitions, row["statistic"]
            found[key] = float(row["value"] or 0), float(row["sd"] or 0)
    return found


def plan(cell):
    """The plan of a cell of the paper. Cells that share a trajectory and a design share a plan."""
    _, label, seed, partition, depth = cell.labels
    group = GROUPS[cell.labels.group]
    position = group.partitions.index(partition) * len(group.seeds) + group.seeds.index(seed)
    if len(group.partitions) > 1:
        position = position * 7 % 25  # so that no partition holds all the fast runs

    def published(statistic, default=(0, 0)):
        return _published().get((cell.config, depth, group.partitions, statistic), default)

    crossings = int(published("crossings")[0])
    if position >= crossings:
        plateau = published("best_test_acc", (0.015 + 0.004 * cell.config.penalty, 0))[0]
        return Plan(None, round(min(plateau, 0.8) * (0.91 + 0.02 * (position % 10)), 4))
    mean, sd = published("conditional_epoch")
    spread = np.linspace(-1, 1, crossings)
    offset = sd * spread[position] / spread.std(ddof=1) if crossings > 1 else 0
    crossing = int(np.clip(round((mean + offset) / 200) * 200, 400, 49_000))
    if group.name != "partitions":
        return Plan(crossing)
    if depth == 1:
        return Plan(crossing, dip=label != "baseline" and position == 0)
    if label == "baseline":
        return Plan(crossing, dip=position < 22, train_dip=position < 19, ends_below=position in (0, 10))
    return Plan(crossing, dip=position < 7, train_dip=position == 6, ends_below=position < 5)


def frequency_count(cell, epoch):
    """A token table is this many equal waves, from frequency 1 up, and has twice as many dimensions."""
    if epoch <= 1_000:
        return 36
    return 40 if cell.config.norm == "sphere" else 10 + cell.labels.seed % 2 * 2


@cache
def _token_table(count):
    angles = 2 * np.pi * np.outer(np.arange(113), np.arange(1, count + 1)) / 113
    table = np.zeros((114, 128), np.float32)
    table[:113, : 2 * count] = np.hstack([np.cos(angles), np.sin(angles)])
    return table


def invent(cell, plan, until=None, diverge=None):
    """The run that a cell's protocol would record of a plan, cut at the epoch `until` or `diverge`."""
    epochs = np.array(cell.protocol.evaluations())
    train = np.where(epochs < 200, 0.01, 1.0)
    if plan.crossing is None:
        test = plan.plateau * np.minimum(epochs / 20_000, 1)
    else:
        rising = 0.01 + 0.9 * np.minimum(epochs / plan.crossing, 1) ** 6
        test = np.select([epochs < plan.crossing, epochs == plan.crossing], [rising, 0.97], 1.0)
    if cell.protocol.early_stop:
        test = np.minimum(test, 0.995 + cell.labels.seed % 2 * 0.002)
    test[(epochs == 45_000) & plan.dip] = 0.5
    train[(epochs == 45_000) & plan.train_dip] = 0.5
    test[(epochs == 50_000) & plan.ends_below] = 0.6
    waves = np.where(epochs <= 1_000, frequency_count(cell, 1), frequency_count(cell, 50_000))
    columns = {
        "train_acc": train,
        "test_acc": test,
        "train_loss": 4.7 * (1 - train) + 1 / epochs,
        "test_loss": 4.7 * (1 - test) + 1 / epochs,
        "weight_norm": 30 + 90 * np.exp(-epochs / 5_000),
        "effective_dim": 2.0 * waves,
        "fve_top5": 5 / waves,
        "attention_entropy": np.full(len(epochs), 0.975 if cell.config.norm == "sphere" else 0.823),
    }
    values, status, end = np.column_stack([columns[name] for name in METRICS]), Status.COMPLETE, len(epochs)
    if cell.protocol.early_stop and (test > 0.99).any():
        status, end = Status.STOPPED, int((test > 0.99).argmax()) + 1
    if (cut := until or diverge) and cut < epochs[end - 1]:
        status, end = Status.DIVERGED if diverge else Status.UNFINISHED, int((epochs <= cut).sum())
        if diverge:
            values[end - 1] = np.nan
    last = int(epochs[end - 1])
    saved = [epoch for epoch in (*cell.protocol.checkpoints, last) if epoch <= last]
    if cell.labels.group not in ("representation", "endpoint"):
        saved = []
    return Run(
        cell.labels,
        cell.trajectory.id,
        cell.config.model_dump(mode="json"),
        asdict(cell.protocol),
        status,
        History(epochs[:end], values[:end]),
        {epoch: {"token.weight": _token_table(frequency_count(cell, epoch))} for epoch in saved},
        {"engine": "invented"},
    )


def _partial_run(cell):
    """As after a few hours of training: the fast one-layer runs, and the start of some slow ones."""
    (group, label, seed, partition, depth), its = cell.labels, plan(cell)
    if depth > 1:
        return invent(cell, its) if (group, depth, seed) == ("depth", 2, 42) else None
    if group in ("partitions", "representation"):
        if partition > 43 or seed > 300 or (label == "baseline" and seed != 42):
            return None
        return invent(cell, its, until=None if seed == 42 else 3_000)
    if label == "scale-20":
        return invent(cell, its) if seed < 1_100 else None
    if label == "scale-100":
        return invent(cell, its, diverge=600) if seed == 42 else None
    if label in ("baseline", "N0C0T0W1", "layernorm"):
        return invent(cell, its, until=1_200) if seed < 200 else None
    if label == "N1C1T0W0":
        return invent(cell, its, until=5_000)
    return invent(cell, its) if its.crossing and its.crossing <= 5_000 else None


def write_store(path, partial=False):
    """All 960 cells, or the part that `_partial_run` keeps."""
    store = grokstore.open(path, "a")
    with store.transaction():
        for group in GROUPS.values():
            for cell in group.cells():
                if run := _partial_run(cell) if partial else invent(cell, plan(cell)):
                    store.records.put_run(run)
    return grokstore.open(path)


@pytest.fixture(scope="session")
def full_store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("full") / "runs.h5")


@pytest.fixture(scope="session")
def partial_store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("partial") / "runs.h5", partial=True)


@pytest.fixture
def empty_store(tmp_path):
    return grokstore.open(tmp_path / "runs.h5", "a")


@pytest.fixture(scope="session")
def invented():
    """This module's `plan`, `Plan`, `invent` and `frequency_count`, for tests that build their own store."""
    return sys.modules[__name__]


if __name__ == "__main__":
    print(write_store(sys.argv[1], partial="--partial" in sys.argv))
