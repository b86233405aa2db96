"""How much work a job is: to order jobs, to split them into shards, and to estimate the time left."""

import csv
import heapq
import math
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from grokstore.study import Cell, Config, Trajectory, paper
from grokstore.train.planning.plan import Job

Kind = tuple[int, ...]


def epoch_flops(trajectory: Trajectory) -> float:
    """The matrix products of one epoch, forward and backward, on the fast engines."""
    config, depth = trajectory.config, trajectory.depth
    block = config.width * (4 * config.width + 2 * config.mlp_width)  # for one position
    examples = min(config.batch_size or config.train_size, config.train_size)
    if config.dataset:  # on the plain engine, where every position passes through every block
        positions = config.shape.positions
        if config.model == "transformer":
            return 6.0 * examples * depth * positions * (block + 2 * positions * config.width)
        return 6.0 * examples * config.parameters(depth)
    if config.model == "mlp":
        return 6.0 * examples * config.mlp_width * ((depth - 1) * config.mlp_width + config.shape.classes)
    if config.penalty:
        weights = 3 * depth * block
    elif depth == 1:
        weights = config.width * config.mlp_width
    else:
        weights = (3 * depth - 2) * block
    return 6.0 * examples * (weights + config.width * config.shape.classes)


def kind(trajectory: Trajectory) -> Kind:
    """Runs of one kind take about the same time for each flop."""
    size = round(math.log2(epoch_flops(trajectory)))
    config = trajectory.config
    route = (
        config.model,
        config.activation,
        config.norm_position,
        config.loss,
        config.optimizer,
        config.causal,
    )
    other = zlib.crc32(repr((route, bool(config.batch_size), config.orthogonal_gradients)).encode())
    return min(trajectory.depth, 2), bool(config.penalty), size, other


@cache
def _published_epochs() -> dict[tuple[Config, int], float]:
    configs = paper().configs
    with (files("grokstore") / "data" / "published.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["statistic"] == "rmst"]
    return {(configs[row["config"]], int(row["depth"])): float(row["value"]) for row in rows}


def last_epoch(job: Job, max_epochs: float) -> int:
    """The epoch that a job reaches if nothing stops it early."""
    return int(min(max_epochs, max(cell.protocol.horizon for cell in job.cells)))


def most_epochs(job: Job, max_epochs: float) -> float:
    """The epochs left if nothing stops the job early."""
    return last_epoch(job, max_epochs) - job.epoch


def likely_epochs(job: Job, max_epochs: float = math.inf) -> float:
    """The epochs left, if a run of the paper stops early a little after the paper's crossed."""
    end = float(last_epoch(job, max_epochs))
    published = _published_epochs().get((job.trajectory.config, job.trajectory.depth))
    if published and all(cell.protocol.early_stop for cell in job.cells):
        end = min(end, 1.25 * max(published, job.epoch))
    return max(end - job.epoch, 0.0)


def likely_flops(job: Job, max_epochs: float = math.inf) -> float:
    return likely_epochs(job, max_epochs) * epoch_flops(job.trajectory)


def ordered(jobs: Iterable[Job], cells: Iterable[Cell], max_epochs: float) -> list[Job]:
    """One seed of every config and depth before the second of any, so that a time limit leaves a whole sweep.

    Within a round, shallow models and short runs go first.
    """
    rounds: Counter[tuple[str, str, int]] = Counter()
    place = {}
    for labels in (cell.labels for cell in cells):
        place[labels] = rounds[row := (labels.group, labels.config, labels.depth)]
        rounds[row] += 1

    def key(job: Job) -> tuple[int, int, float]:
        return (
            min(place[cell.labels] for cell in job.cells),
            job.trajectory.depth,
            likely_flops(job, max_epochs),
        )

    return sorted(jobs, key=key)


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


def makespan(times: Iterable[float], processors: int) -> float:
    """When the last job ends, if each in turn goes to the first processor that is free."""
    ends = [0.0] * processors
    for seconds in times:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)
