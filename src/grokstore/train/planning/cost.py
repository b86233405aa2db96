"""How much work a job is, in epochs and in arithmetic: to order jobs, and to split them into shards."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from grokstore.study import Cell, Config, Trajectory
from grokstore.study.lengths import likely_length
from grokstore.train.planning.plan import Job

OVERRUN = 1.25  # a run that has outlived its hint is expected to go on to this multiple of its epoch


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


def most_epochs(job: Job, max_epochs: float) -> float:
    """The epochs left if nothing stops the job early."""
    return last_epoch(job, max_epochs) - job.epoch


def likely_epochs(job: Job, max_epochs: float = math.inf) -> float:
    """The epochs left, if the run stops early when the built-in study expects it to."""
    end = float(last_epoch(job, max_epochs))
    hint = likely_length(job.trajectory.config, job.trajectory.depth)
    if hint and all(cell.protocol.early_stop for cell in job.cells):
        end = min(end, max(hint, OVERRUN * job.epoch))
    return max(end - job.epoch, 0.0)


def likely_flops(job: Job, max_epochs: float = math.inf) -> float:
    return likely_epochs(job, max_epochs) * epoch_flops(job.trajectory)


def ordered(jobs: Iterable[Job], cells: Iterable[Cell], max_epochs: float) -> list[Job]:
    """One seed of every config and depth before the second of any, so that a time limit leaves a whole sweep.

    Within a round, shallow models and short runs go first.
    """
    seen: Counter[tuple[str, str, int]] = Counter()
    round_of = {}
    for cell in cells:
        row = (cell.labels.group, cell.labels.config, cell.labels.depth)
        round_of[cell.labels] = seen[row]
        seen[row] += 1

    def key(job: Job) -> tuple[int, int, float]:
        first_round = min(round_of[cell.labels] for cell in job.cells)
        return first_round, job.trajectory.depth, likely_flops(job, max_epochs)

    return sorted(jobs, key=key)


def shard(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """The cells of one of `count` shards of like cost, counted from 1.

    The split depends on the cells alone, never on a store or a machine, so that all shards agree on it.
    """
    jobs: dict[str, Job] = {}
    for cell in cells:
        jobs.setdefault(cell.trajectory.id, Job(cell.trajectory, None)).cells.append(cell)
    flops = {name: likely_flops(job) for name, job in jobs.items()}
    loads = [(0.0, number) for number in range(1, min(count, len(flops)) + 1)]
    mine = set()
    for name in sorted(flops, key=lambda name: (-flops[name], name)):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + flops[name], lightest))
        if lightest == index:
            mine.add(name)
    return [cell for cell in cells if cell.trajectory.id in mine]
