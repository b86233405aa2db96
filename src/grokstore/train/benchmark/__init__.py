"""`grokstore benchmark`: whether training is right on this machine, and how fast it is."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.nn.faults import CaptureError
from grokstore.study import Protocol, Trajectory, paper
from grokstore.train.benchmark import tasks
from grokstore.train.benchmark.findings import Benchmark, Check, GroupTime, Speed
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import local
from grokstore.train.execution.probe import Probe
from grokstore.train.planning import cost
from grokstore.train.planning.pace import Pace
from grokstore.train.planning.plan import make_plan
from grokstore.train.trajectory.work import Progress, Setup

DEPTHS = (1, 2, 8, 16)
ROUNDS = 5  # the routes take turns, so that a change in the machine's speed reaches them all
SECONDS = 0.5  # of one turn
LOSS_TOLERANCE = 1e-4


def run_benchmark(
    device: str = "cpu", depths: Sequence[int] | None = None, jobs: int | None = None
) -> Benchmark:
    if jobs is not None and jobs < 1:
        raise GrokstoreError(f"--jobs must be at least 1, not {jobs}")
    names = devices.parse_devices(device)
    depths = sorted(set(depths or DEPTHS))
    cases = []
    for depth in depths:
        configs = ("baseline", "sphere-fourier", "soft-1") if depth == 1 else ("baseline",)
        cases += [(config, depth) for config in configs]
    display = Display(quiet=False)
    with (
        contextlib.closing(local.LocalExecutor(jobs, names)) as executor,
        contextlib.closing(local.LocalExecutor(1, names)) as stock,
    ):
        stock.call(0, torch.get_num_threads)  # starts its process, while the checks run
        executor.fit(_run(*case) for case in cases)
        (hardware,) = executor.in_each_slot(devices.describe, 1)
        display.say(f"Checking {hardware}.")
        bench = _Bench(executor, stock, on_cpu=names == ["cpu"])
        checks = [*bench.checks("baseline", 1), *bench.checks("sphere-fourier", min(depths[-1], 2))]
        speeds = []
        for config, depth in cases:
            display.say(f"Timing {config} at depth {depth}.")
            speeds.append(bench.speed(config, depth))
    return Benchmark(
        hardware=hardware,
        torch=torch.__version__,
        processors=executor.processors(),
        jobs=executor.capacity(),
        product_gflops=bench.product_rate / 1e9 or None,
        checks=checks,
        speeds=speeds,
        groups=list(_group_times(bench.pace, executor.processors())),
    )


def _run(config: str, depth: int) -> Trajectory:
    return Trajectory(paper().configs[config], 42, 42, depth)


class _Bench:
    """Our workers, and a `stock` one that runs PyTorch as it comes."""

    def __init__(self, executor: local.LocalExecutor, stock: local.LocalExecutor, on_cpu: bool) -> None:
        self._executor = executor
        self._stock = stock
        self._on_cpu = on_cpu
        self._graphs = True  # until a capture fails
        self.pace = Pace()
        self.product_rate = 0.0  # the highest so far

    def checks(self, config: str, depth: int) -> list[Check]:
        """Whether the fast route agrees with the plain module, repeats and resumes."""
        try:
            findings = self._findings(_run(config, depth))
        except CaptureError as error:
            self._graphs = False
            findings = {str(error): False} | self._findings(_run(config, depth))
        return [
            Check(config=config, depth=depth, claim=claim, passed=held) for claim, held in findings.items()
        ]

    def _findings(self, run: Trajectory) -> dict[str, bool]:
        def after(engine: str, stretches: tuple[int, ...], slots: int = 1) -> list[tasks.Trained]:
            task = partial(tasks.train_briefly, run, engine, self._graphs, stretches)
            return self._executor.in_each_slot(task, slots)

        (ours,) = after("auto", (5,))
        (plain,) = after("plain", (5,))
        (resumed,) = after("auto", (2, 3))
        together = after("auto", (5,), self._executor.capacity())
        error = max(abs(a - b) for a, b in zip(ours.losses, plain.losses, strict=True))
        return {
            f"losses after 5 updates are {error:.0e} from the plain module's": error <= LOSS_TOLERANCE,
            f"repeats bit for bit, {len(together)} at once": all(again == ours for again in together),
            "resumes bit for bit": resumed == ours,
        } | dict.fromkeys(ours.notices, False)

    def speed(self, config: str, depth: int) -> Speed:
        """Each route's fastest round, which other load disturbed least. `pace` gets all of ours."""
        run = _run(config, depth)
        copies = self._executor.capacity()
        sharing = copies / self._executor.processors()
        probe = Probe(run, Protocol(), Setup(graphs=self._graphs), copies)
        try:
            Probe(run, Protocol(), Setup(graphs=self._graphs), copies).run(self._executor, 0.0)  # a warm-up
            first = probe.run(self._executor, 0.0)  # builds each copy, and evaluates it once
        except CaptureError:
            self._graphs = False
            return self.speed(config, depth)
        for progress in first:
            self.pace.record(run, progress.timing, sharing)
        evaluation = min(progress.timing.evaluation_seconds for progress in first) / Protocol().eval_every

        plain = alone = together = math.inf
        product_rate = 0.0
        for _ in range(ROUNDS):
            (seconds,) = self._stock.in_each_slot(partial(tasks.plain_epoch_seconds, run, SECONDS), 1)
            plain = min(plain, seconds)
            if self._on_cpu:
                product_rate = max(product_rate, *self._executor.in_each_slot(tasks.product_rate, 1))
            alone = min(alone, _update_seconds(probe.run(self._executor, SECONDS, 1)))
            slices = probe.run(self._executor, SECONDS)
            together = min(together, _update_seconds(slices))
            for progress in slices:
                self.pace.record(run, progress.timing, sharing)
        self.product_rate = max(self.product_rate, product_rate)
        return Speed(
            config=config,
            depth=depth,
            engine=first[0].environment["engine"],
            route=first[0].environment["route"],
            plain_ms=1e3 * plain,
            alone_ms=1e3 * (alone + evaluation),
            together_ms=1e3 * (together + evaluation) / sharing,
            product_share=cost.epoch_flops(run) / alone / product_rate if product_rate else None,
        )


def _update_seconds(slices: list[Progress]) -> float:
    seconds = sum(progress.timing.update_seconds for progress in slices)
    return seconds / sum(progress.timing.updates for progress in slices)


def _group_times(pace: Pace, processors: int) -> Iterator[GroupTime]:
    groups = {name: group.cells() for name, group in paper().groups.items()}
    groups["all"] = [cell for cells in groups.values() for cell in cells]
    for name, cells in groups.items():
        jobs = cost.ordered(make_plan(None, cells, math.inf).jobs, cells, math.inf)
        likely, longest = pace.estimate(jobs, math.inf, processors)
        yield GroupTime(group=name, runs=len(cells), likely_seconds=likely, most_seconds=longest)
