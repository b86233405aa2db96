"""The cost of a logger's call, and of a commit as a run grows: python benchmarks/logger.py

Each length is measured in a process of its own, which opens the run again and commits one row at a time.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grokstore

LENGTHS = (1_000, 100_000, 1_000_000)
METRICS = [f"metric_{number}" for number in range(20)]
COMMITS = 25
CALLS = 200_000


def open_run(path):
    return grokstore.open(path, "a").log_run(group="g", config="c", seed=1, horizon=2 * max(LENGTHS))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(path, length):
    with open_run(path) as run:
        for epoch in range(run.last_epoch + 1, length + 1):
            run.log(epoch, **dict.fromkeys(METRICS, 1 / epoch))
        run._writer.commit()
        wall, processor = [], []
        for epoch in range(length + 1, length + 1 + COMMITS):
            run.log(epoch, **dict.fromkeys(METRICS, 1 / epoch))
            started = time.perf_counter()
            used = time.process_time()
            run._writer.commit()
            wall.append(time.perf_counter() - started)
            processor.append(time.process_time() - used)
    data = run.last_epoch * len(METRICS) * 8
    size = Path(path).stat().st_size
    times = " | ".join(f"{1e3 * statistics.median(seconds):.0f} ms" for seconds in (wall, processor))
    print(f"| {length:,} | {times} | {peak_megabytes():.0f} MB | {size / 1e6:.1f} MB, {size / data:.2f} × |")


def calls(path):
    import torch

    for kind, value in (("floats", 0.5), ("tensors", torch.tensor(0.5))):
        used = time.process_time()
        with grokstore.open(path, "a").log_run(group="calls", config=kind, seed=1) as run:
            for epoch in range(CALLS):
                run.log(epoch, test_acc=value, grad_norm=value)
        print(f"A call with two {kind}, with commits: {(time.process_time() - used) / CALLS * 1e6:.1f} µs")


def main():
    with tempfile.TemporaryDirectory() as folder:
        print("| Steps of 20 metrics | A commit | Its CPU time | Peak memory | File, over the values |")
        print("|--:|--:|--:|--:|--:|")
        for length in LENGTHS:
            sys.stdout.flush()
            command = [sys.executable, __file__, f"{folder}/long.h5", str(length)]
            subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        calls(f"{folder}/calls.h5")


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
