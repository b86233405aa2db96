"""How much work a job is: to order jobs, to split them into shards, and to estimate the time left."""

import csv
import heapq
import math
from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib.resources import files

from grokstore.study import Cell, Config, Trajectory, paper
from grokstore.train.plan import Job

_LARGEST_PROBE = 1e11  # flops an epoch


def epoch_flops(trajectory: Trajectory) -> float:
    """The matrix products of one epoch, forward and backward, on the fast engines."""
    config, depth = trajectory.config, trajectory.depth
    block = config.width * (4 * config.width + 2 * config.mlp_width)  # for one position
    if config.penalty:
        weights = 3 * depth * block
    elif depth == 1:
        weights = config.width * config.mlp_width
    else:
        weights = (3 * depth - 2) * block
    return 6.0 * config.train_size * (weights + config.width * config.modulus)


@cache
def _published_epochs() -> dict[tuple[Config, int], float]:
    configs = paper().configs
    with (files("grokstore") / "data" / "published.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["statistic"] == "rmst"]
    return {(configs[row["config"]], int(row["depth"])): float(row["value"]) for row in rows}


def last_epoch(job: Job, max_epochs: float) -> int:
    """The epoch that a job reaches if nothing stops it early."""
    return int(min(max_epochs, max(cell.protocol.horizon for cell in job.cells)))


def likely_epochs(job: Job, max_epochs: float = math.inf) -> float:
    """The epochs left, if a run of the paper stops early a little after the paper's crossed."""
    end = float(last_epoch(job, max_epochs))
    published = _published_epochs().get((job.trajectory.config, job.trajectory.depth))
    if published and all(cell.protocol.early_stop for cell in job.cells):
        end = min(end, 1.25 * max(published, job.epoch))
    return max(end - job.epoch, 0.0)


def likely_flops(job: Job, max_epochs: float = math.inf) -> float:
    return likely_epochs(job, max_epochs) * epoch_flops(job.trajectory)


def shard(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """The cells of one of `count` shards of like cost, counted from 1.

    The split depends on the cells alone, never on a store or a machine, so that all shards agree on it.
    """
    jobs: dict[str, Job] = {}
    for cell in cells:
        jobs.setdefault(cell.trajectory.id, Job(cell.trajectory, None)).cells.append(cell)
    loads = [(0.0, number) for number in range(1, min(count, len(jobs)) + 1)]
    mine = set()
    for name in sorted(jobs, key=lambda name: (-likely_flops(jobs[name]), name)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + likely_flops(jobs[name]), number))
        if number == index:
            mine.add(name)
    return [cell for cell in cells if cell.trajectory.id in mine]


def estimate_seconds(
    jobs: list[Job], max_epochs: float, workers: int, engine: str, device: str
) -> tuple[float, float]:
    """The likely and the longest time for these jobs, from a few epochs timed here and scaled by flops."""
    kinds: dict[bool, list[Job]] = defaultdict(list)
    for job in jobs:
        kinds[job.trajectory.depth == 1 and not job.trajectory.config.penalty].append(job)
    likely, longest = [], []
    for members in kinds.values():
        rate = _seconds_per_flop(max((job.trajectory for job in members), key=epoch_flops), engine, device)
        for job in members:
            epoch = rate * epoch_flops(job.trajectory)
            likely.append(epoch * likely_epochs(job, max_epochs))
            longest.append(epoch * (last_epoch(job, max_epochs) - job.epoch))
    return max(*likely, sum(likely) / workers), max(*longest, sum(longest) / workers)


def _seconds_per_flop(trajectory: Trajectory, engine: str, device: str) -> float:
    from grokstore.train.probe import epoch_seconds  # loads torch

    probe = replace(trajectory, depth=min(trajectory.depth, 3))
    if epoch_flops(probe) > _LARGEST_PROBE:
        probe = replace(probe, config=Config())
    return epoch_seconds(probe, engine, device) / epoch_flops(probe)
