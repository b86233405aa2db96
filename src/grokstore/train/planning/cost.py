"""How much work a job is, in epochs and in arithmetic: to order jobs, and to split them into shards."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from grokstore.study import Cell, Config, Trajectory
from grokstore.study.lengths import likely_length
from grokstore.train.planning.families import Families, Fork, family_id
from grokstore.train.planning.plan import Job

OVERRUN = 1.25  # a run that has outlived its hint is expected to go on to this multiple of its epoch


class Epochs(NamedTuple):
    """How many updates a job has left."""

    likely: float  # if it stops early when the built-in study expects it to
    most: float  # if nothing stops it early


def epoch_flops(trajectory: Trajectory) -> float:
    """The arithmetic in the matrix products of one update, forward and backward, on the fast engines."""
    return _epoch_flops(trajectory.config, trajectory.depth)


@lru_cache(maxsize=4096)
def _epoch_flops(config: Config, depth: int) -> float:
    examples = min(config.batch_size or config.train_size, config.train_size)
    weights_used = (
        _mlp_weights(config, depth) if config.model == "mlp" else _transformer_weights(config, depth)
    )
    return 6.0 * examples * weights_used  # a product and a sum, once forward and twice backward


def _mlp_weights(config: Config, depth: int) -> int:
    """The weights that one example is multiplied by. On a table, the first layer is a lookup."""
    first = config.shape.positions if config.dataset else 0
    return config.mlp_width * (first + (depth - 1) * config.mlp_width + config.shape.classes)


def _transformer_weights(config: Config, depth: int) -> int:
    """The weights that one example is multiplied by, counted once for each position."""
    positions = config.shape.positions
    projection = config.width**2
    mlp_layer = config.width * config.mlp_width
    readout = config.width * config.shape.classes
    first_block = positions * mlp_layer  # all before its activation is looked up
    whole_block = positions * (4 * projection + 2 * mlp_layer)
    if config.dataset:  # on the plain engine, where nothing is left out
        return depth * (whole_block + 2 * positions**2 * config.width) + readout
    if config.penalty:  # which reads every position of every block
        return first_block + (depth - 1) * whole_block + readout
    if depth == 1:
        return mlp_layer + readout
    last_block = 2 * positions * projection + 2 * projection + 2 * mlp_layer  # one query
    return first_block + (depth - 2) * whole_block + last_block + readout


def last_epoch(job: Job, max_epochs: float) -> int:
    """The epoch that a job reaches if nothing stops it early."""
    return int(min(max_epochs, max(cell.protocol.horizon for cell in job.cells)))


def _likely_end(job: Job, max_epochs: float) -> float:
    end = last_epoch(job, max_epochs)
    hint = likely_length(job.trajectory.config, job.trajectory.depth)
    if hint and all(cell.protocol.early_stop for cell in job.cells):
        return min(end, max(hint, OVERRUN * job.epoch))
    return end


def epochs_left(jobs: Iterable[Job], max_epochs: float) -> list[Epochs]:
    """The updates left of each job, in starting order. A shared beginning counts for the first alone."""
    trained: set[Fork] = set()
    found = []
    for job in jobs:
        last = last_epoch(job, max_epochs)
        points = {fork._replace(epoch=min(fork.epoch, last)) for fork in job.forks if fork.epoch > job.epoch}
        start = max((fork.epoch for fork in points & trained), default=job.epoch)
        trained |= points
        found.append(Epochs(max(_likely_end(job, max_epochs) - start, 0), last - start))
    return found


def ordered(jobs: Iterable[Job], cells: Iterable[Cell], max_epochs: float) -> list[Job]:
    """One seed of every config and depth before the second of any, so that a time limit leaves a whole sweep.

    Within a round, shallow models go first, then parents before their branches, then short runs.
    """
    seen: Counter[tuple[str, str, int]] = Counter()
    round_of = {}
    for cell in cells:
        row = (cell.labels.group, cell.labels.config, cell.labels.depth)
        round_of[cell.labels] = seen[row]
        seen[row] += 1

    def key(job: Job) -> tuple[int, int, int, float]:
        first_round = min(round_of[cell.labels] for cell in job.cells)
        flops = (_likely_end(job, max_epochs) - job.epoch) * epoch_flops(job.trajectory)
        return first_round, job.trajectory.depth, len(job.trajectory.config.ancestry), flops

    return sorted(jobs, key=key)


def shard(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """The cells of one of `count` shards of like cost, counted from 1.

    The split depends on the cells alone, never on a store or a machine, so that all shards agree on it.
    """
    flops = family_flops(cells)
    loads = [(0.0, number) for number in range(1, min(count, len(flops)) + 1)]
    mine = set()
    for name in sorted(flops, key=lambda name: (-flops[name], name)):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + flops[name], lightest))
        if lightest == index:
            mine.add(name)
    return [cell for cell in cells if family_id(cell.trajectory) in mine]


def family_flops(cells: list[Cell]) -> dict[str, float]:
    """The likely arithmetic of each trajectory together with its branches, by `family_id`."""
    families = Families(cells)
    jobs: dict[str, Job] = {}
    for cell in cells:
        if cell.trajectory.id not in jobs:
            jobs[cell.trajectory.id] = Job(cell.trajectory, None, forks=families.forks(cell.trajectory))
        jobs[cell.trajectory.id].cells.append(cell)
    flops: dict[str, float] = defaultdict(float)
    for job, epochs in zip(jobs.values(), epochs_left(jobs.values(), math.inf), strict=True):
        flops[family_id(job.trajectory)] += epochs.likely * epoch_flops(job.trajectory)
    return flops
