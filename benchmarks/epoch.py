"""Time an epoch beside the plain module with torch.optim.AdamW, on one core.

    python benchmarks/epoch.py              # speed
    python benchmarks/epoch.py --compile    # with torch.compile as a second baseline; needs a C++ compiler
    python benchmarks/epoch.py --memory     # the peak memory of a training process

The routes take turns, so that a change in the machine's speed reaches them all. Times are medians of
CPU time. The baselines run in a process of their own, on one thread and otherwise as PyTorch comes.
A worker also tunes the memory allocator, so the plain module is timed with that setting too.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from grokstore.study import Config, Protocol, Trajectory
from grokstore.train.devices import configure, describe
from grokstore.train.learner import Learner
from grokstore.train.model import Transformer
from grokstore.train.task import split

FOURIER = {"frequencies": (14, 35, 41, 42, 52), "weight_decay": 0.0}
CONFIGS = {
    "sphere-fourier": Config(norm="sphere", unit_readout=True, logit_scale=10.0, **FOURIER),
    "baseline": Config(),
    "soft-1": Config(penalty=1.0, **FOURIER),
}
CASES = [(name, depth) for depth in (1, 2, 8) for name in CONFIGS if depth == 1 or name != "soft-1"]
ROUNDS = {1: 9, 2: 5, 8: 3}
SPAWN = multiprocessing.get_context("spawn")


def seconds(work, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


@lru_cache(maxsize=2)
def plain_epoch(config, depth, compiled):
    """An epoch as one would write it without this package: the whole batch at once."""
    model, (train, _) = Transformer.seeded(config, depth, 42), split(config, 42)
    optimiser = torch.optim.AdamW(
        model.parameters(), config.learning_rate, config.betas, weight_decay=config.weight_decay
    )
    torch.compiler.reset()  # or earlier cases would make this one compile for variable shapes
    loss = torch.compile(model.loss) if compiled else model.loss

    def epoch():
        optimiser.zero_grad()
        loss(train.tokens, train.targets).backward()
        optimiser.step()

    return epoch


def time_plain(config, depth, compiled):
    return seconds(plain_epoch(config, depth, compiled))


def product_flops(work):
    """The floating-point operations in the matrix products that `work` makes."""
    in_place = {torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        work()
    return counter.get_total_flops()


def speed(name, depth, compiled, stock):
    config = CONFIGS[name]
    learner = Learner(Trajectory(config, 42, 42, depth))
    square, out = torch.randn(1024, 1024), torch.empty(1024, 1024)
    routes = {
        "ours": lambda: seconds(learner.step, 5 if depth == 1 else 1),
        "plain": lambda: stock.submit(time_plain, config, depth, False).result(),
        "tuned": lambda: time_plain(config, depth, False),
        "sgemm": lambda: seconds(lambda: torch.mm(square, square, out=out), 3),
    }
    if compiled:
        routes["compiled"] = lambda: stock.submit(time_plain, config, depth, True).result()
    first_epoch = seconds(learner.step)
    _warm_up, *rounds = [{route: job() for route, job in routes.items()} for _ in range(1 + ROUNDS[depth])]
    took = {route: statistics.median(times[route] for times in rounds) for route in routes}
    rate = 2 * 1024**3 / took["sgemm"]
    share = product_flops(learner.step) / took["ours"] / rate
    evaluation = min(seconds(learner.evaluate) for _ in range(3 if depth == 1 else 1))
    row = {
        "Config": name,
        "Layers": depth,
        "Engine": learner.engine,
        "Plain, ms": f"{1e3 * took['plain']:,.0f}",
        "Ours, ms": f"{1e3 * took['ours']:,.1f}",
        "Ratio": f"{took['plain'] / took['ours']:.2f}",
        "Ratio, same allocator": f"{took['tuned'] / took['ours']:.2f}",
        "Share of sgemm": f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s",
        "Evaluation": f"{evaluation / (Protocol().eval_every * took['ours']):.1%}",
        "First epoch, s": f"{first_epoch:.1f}",
    }
    if compiled:
        row["Compiled, ms"] = f"{1e3 * took['compiled']:,.0f}"
        row["Ratio to compiled"] = f"{took['compiled'] / took['ours']:.2f}"
    return row


def memory(engine, depth):
    """Do all that a worker does with a model, in a fresh process."""
    configure("cpu")
    learner = Learner(Trajectory(CONFIGS["sphere-fourier"], 42, 42, depth), engine)
    for work in learner.step, learner.evaluate, learner.attention_entropy, learner.state, learner.step:
        work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"Engine": learner.engine, "Layers": depth, "Peak memory, MB": f"{peak / 1e6:,.0f}"}


def show(rows):
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--compile", action="store_true", help="also time the plain module compiled")
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead of speed")
    parser.add_argument("--depth", type=int, action="append", choices=ROUNDS, help="time these depths only")
    options = parser.parse_args()
    configure("cpu")
    print(f"{describe('cpu')}, one thread, PyTorch {torch.__version__}\n")
    if options.memory:
        with ProcessPoolExecutor(1, SPAWN, max_tasks_per_child=1) as pool:
            show(pool.map(memory, ["auto", "auto", "plain", "plain"], [1, 16, 1, 16]))
    else:
        cases = [(name, depth) for name, depth in CASES if depth in (options.depth or ROUNDS)]
        with ProcessPoolExecutor(1, SPAWN, torch.set_num_threads, (1,)) as stock:
            show(speed(name, depth, options.compile, stock) for name, depth in cases)


if __name__ == "__main__":
    main()
