"""`grokstore benchmark`: whether training is right on this machine, and how fast it is."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.study import Protocol, Trajectory, paper
from grokstore.train.benchmark import tasks
from grokstore.train.benchmark.findings import Benchmark, Check, GroupTime, Speed
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import LocalExecutor
from grokstore.train.execution.speed import Probe
from grokstore.train.planning import cost
from grokstore.train.planning.pace import Pace
from grokstore.train.planning.plan import make_plan

DEPTHS = (1, 2, 8, 16)
ROUNDS, SECONDS = 5, 0.5  # the routes take turns, so that a change in the machine's speed reaches them all
LOSS_TOLERANCE = 1e-4


def run_benchmark(
    device: str = "cpu", depths: Sequence[int] | None = None, jobs: int | None = None
) -> Benchmark:
    if jobs is not None and jobs < 1:
        raise GrokstoreError(f"--jobs must be at least 1, not {jobs}")
    names, depths, display = (
        devices.parse_devices(device),
        sorted(set(depths or DEPTHS)),
        Display(quiet=False),
    )
    one_layer = [("sphere-fourier", 1), ("soft-1", 1)] if 1 in depths else []
    cases = sorted([*(("baseline", depth) for depth in depths), *one_layer], key=lambda case: case[1])
    with (
        contextlib.closing(LocalExecutor(jobs, names)) as executor,
        contextlib.closing(LocalExecutor(1, names)) as stock,
    ):
        stock.call(0, torch.get_num_threads)  # starts the process that runs PyTorch as it comes
        executor.fit(_run(*case) for case in cases)
        (hardware,) = executor.each(devices.describe, 1)
        display.say(f"Checking {hardware}.")
        checked = [("baseline", 1), ("sphere-fourier", min(depths[-1], 2))]
        checks = [check for case in checked for check in _checks(executor, *case)]
        speeds, pace = [], Pace()
        for name, depth in cases:
            display.say(f"Timing {name} at depth {depth}.")
            speeds.append(_speed(executor, stock, name, depth, pace))
    return Benchmark(
        hardware=hardware,
        torch=torch.__version__,
        processors=executor.processors(),
        jobs=executor.capacity(),
        checks=checks,
        speeds=speeds,
        groups=list(_group_times(pace, executor.processors())),
    )


def _run(config: str, depth: int) -> Trajectory:
    return Trajectory(paper().configs[config], 42, 42, depth)


def _checks(executor: LocalExecutor, config: str, depth: int) -> Iterator[Check]:
    def after(engine: str, stretches: tuple[int, ...], slots: int = 1) -> list[tasks.Trained]:
        return executor.each(partial(tasks.train_briefly, _run(config, depth), engine, stretches), slots)

    (ours,), (plain,), (resumed,) = after("auto", (5,)), after("plain", (5,)), after("auto", (2, 3))
    error = max(abs(a - b) for a, b in zip(ours.losses, plain.losses, strict=True))
    repeats = all(again == ours for again in after("auto", (5,), executor.capacity()))
    findings = {
        f"losses after 5 updates are {error:.0e} from the plain module's": error <= LOSS_TOLERANCE,
        f"repeats bit for bit, {executor.capacity()} at once": repeats,
        "resumes bit for bit": resumed == ours,
    } | dict.fromkeys(ours.notices, False)
    for claim, passed in findings.items():
        yield Check(config=config, depth=depth, claim=claim, passed=passed)


def _speed(executor: LocalExecutor, stock: LocalExecutor, config: str, depth: int, pace: Pace) -> Speed:
    """Each route's fastest round, which other load disturbed least. `pace` gets the typical one."""
    probe, spacing = Probe(executor, _run(config, depth), "auto", executor.capacity()), Protocol().eval_every
    rounds = [
        (
            stock.each(partial(tasks.plain_epoch_seconds, _run(config, depth), SECONDS), 1)[0],
            probe.timing(spacing, SECONDS, runs=1).epoch,
            probe.timing(spacing).epoch,
        )
        for _ in range(ROUNDS)
    ]
    pace.record(_run(config, depth), 1, statistics.median(times[-1] for times in rounds))
    plain, alone, together = (1e3 * min(times) for times in zip(*rounds, strict=True))
    return Speed(
        config=config,
        depth=depth,
        engine=probe.engine,
        route=probe.route,
        plain_ms=plain,
        alone_ms=alone,
        together_ms=together,
    )


def _group_times(pace: Pace, processors: int) -> Iterator[GroupTime]:
    groups = {name: group.cells() for name, group in paper().groups.items()}
    groups["all"] = [cell for cells in groups.values() for cell in cells]
    for name, cells in groups.items():
        jobs = cost.ordered(make_plan(None, cells, math.inf).jobs, cells, math.inf)
        likely, most = (
            pace.seconds_left([(job.trajectory, epochs(job, math.inf)) for job in jobs], processors)
            for epochs in (cost.likely_epochs, cost.most_epochs)
        )
        yield GroupTime(group=name, runs=len(cells), likely_seconds=likely, most_seconds=most)
