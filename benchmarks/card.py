"""Time an update on a CUDA card by each route, alone and with other runs, and print a Markdown table.

    python benchmarks/card.py --depth 1 --depth 16 --route triton+graph

Each figure is the card's time for one run's update, without evaluations, in the fastest of three turns.
"""

import argparse
import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

from grokstore.nn import devices
from grokstore.nn.data import Examples
from grokstore.nn.engines import ENGINES
from grokstore.nn.engines.tiled import Tiled
from grokstore.nn.learner import Learner
from grokstore.nn.transformer import Transformer
from grokstore.study import Trajectory, paper
from grokstore.train.benchmark.tasks import make_updates, plain_epoch_seconds
from grokstore.train.planning.cost import epoch_flops

CARD = "cuda:0"
ROUTES = ("pytorch", "tiled", "tiled+graph", "compiled+graph", "triton", "triton+graph")
AT_ONCE = (1, 4, 12)
TURNS = 3
SECONDS = 0.15  # of one turn


class Compiled(Tiled):
    """`tiled` under `torch.compile`."""

    def __init__(self, model: Transformer, examples: Examples) -> None:
        super().__init__(model, examples)
        self.logits = torch.compile(self.logits, dynamic=False)


def product_rate() -> float:
    """The FLOP/s of a large float32 product, without TF32."""
    devices.configure(CARD)
    side = 8_192
    left, right = torch.randn(2, side, side, device=CARD)
    seconds = []
    for _ in range(5):
        torch.cuda.synchronize()
        started = time.perf_counter()
        torch.mm(left, right)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


@contextlib.contextmanager
def learners(run: Trajectory, route: str, count: int) -> Iterator[list[Learner]]:
    engine, _, graph = route.partition("+")
    with contextlib.ExitStack() as stack:
        stack.callback(torch.cuda.empty_cache)
        if engine == "compiled":
            engine = "tiled"
            stack.enter_context(mock.patch.dict(ENGINES, tiled=Compiled))
        made = []
        for _ in range(count):
            learner = Learner(run, engine, CARD, graphs=bool(graph))
            stack.callback(learner.close)
            assert not learner.notices, learner.notices
            learner.step()
            made.append(learner)
        yield made


def update_seconds(sharing: Sequence[Learner]) -> float:
    """The time for each update, while these runs make equally many in threads of their own."""

    def turn(updates: int) -> float:
        started = time.perf_counter()
        list(threads.map(lambda learner: make_updates(learner, updates, stride_seconds=60.0), sharing))
        return (time.perf_counter() - started) / (updates * len(sharing))

    with ThreadPoolExecutor(len(sharing)) as threads:
        turn(1)
        updates = max(3, round(SECONDS / turn(3) / len(sharing)))
        return min(turn(updates) for _ in range(TURNS))


def route_seconds(run: Trajectory, route: str) -> list[float]:
    """For each of `AT_ONCE`. Eager runs are timed alone, since they would only take turns in Python."""
    if route == "pytorch":
        torch.use_deterministic_algorithms(False)  # as PyTorch comes
        return [min(plain_epoch_seconds(run, SECONDS, CARD) for _ in range(TURNS))]
    counts = AT_ONCE if route.endswith("+graph") else AT_ONCE[:1]
    with learners(run, route, counts[-1]) as made:
        return [update_seconds(made[:count]) for count in counts]


def print_row(run: Trajectory, route: str) -> None:
    seconds = route_seconds(run, route)
    times = [f"{1e3 * each:.3f}" for each in seconds] + [""] * (len(AT_ONCE) - len(seconds))
    rate = epoch_flops(run) / min(seconds) / 1e12
    print(f"| {run.depth} | {route} | {' | '.join(times)} | {rate:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default="baseline", choices=paper().configs, metavar="NAME")
    parser.add_argument("--depth", type=int, action="append")
    parser.add_argument("--route", action="append", choices=ROUTES)
    options = parser.parse_args()
    devices.parse_devices(CARD)
    print(f"{devices.describe(CARD)}, PyTorch {torch.__version__}: {product_rate() / 1e12:.1f} TFLOP/s\n")
    print(f"| Layers | Route | {' | '.join(f'{count} at once, ms' for count in AT_ONCE)} | TFLOP/s |")
    print("|--:|---" + "|--:" * (len(AT_ONCE) + 1) + "|")
    for depth in options.depth or (1, 2, 16):
        for route in options.route or ROUTES:
            print_row(Trajectory(paper().configs[options.config], 42, 42, depth), route)


if __name__ == "__main__":
    main()
