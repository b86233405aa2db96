"""What evaluation and storing add to the updates of `train`, and what a second job gives.

    python benchmarks/throughput.py

The workers time their own updates, so the share that is not updates comes from one and the same run, and
a change in the machine's speed does not enter it. The clock starts after a run's first slice, which loads
the worker, and stops when `train` returns.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from grokstore.train import devices, pools, train

EPOCHS = 1_200
TIMED_WORKER = """
import dataclasses, time
from grokstore.train import learner, loop, worker

step, advance, times = learner.Learner.step, loop.advance, []

def timed_step(self):
    start = time.perf_counter()
    step(self)
    times.append(time.perf_counter() - start)

def timed_advance(work):
    times.clear()
    return dataclasses.replace(advance(work), seconds=sum(times))

learner.Learner.step, loop.advance = timed_step, timed_advance
worker.main()
"""


def measure(jobs):
    """Epochs a second over all jobs, and the time spent on anything but updates, relative to them."""
    exchange, popen = pools._exchange, subprocess.Popen
    starts, updating = [], []

    def timed_exchange(process, work):
        progress = exchange(process, work)
        if work.epoch:
            updating.append(progress.seconds)
        else:
            starts.append((time.perf_counter(), progress.epoch))
        return progress

    def timed_worker(_, **options):
        return popen([sys.executable, "-c", TIMED_WORKER], **options)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(pools, "_exchange", timed_exchange),
        mock.patch.object(pools, "subprocess", mock.Mock(Popen=timed_worker, PIPE=subprocess.PIPE)),
    ):
        selection = {"group": "partitions", "config": "sphere-fourier", "partition": 42, "depth": 1}
        seeds = [42, 137][:jobs]
        train(Path(folder) / "runs.h5", **selection, seed=seeds, max_epochs=EPOCHS, jobs=jobs, quiet=True)
        end = time.perf_counter()
    rate = sum((EPOCHS - epoch) / (end - start) for start, epoch in starts)
    return rate, sum(end - start for start, _ in starts) / sum(updating) - 1


def main():
    print(f"{devices.describe('cpu')}; Sphere+Fourier, one layer, {EPOCHS:,} epochs a run\n")
    (one, added), (two, _) = measure(1), measure(2)
    print("| Measure | Value |\n|---|---|")
    print(f"| Time that evaluation, snapshots and storing add to the updates | {added:.1%} |")
    print(f"| Epochs a second, `--jobs 1` | {one:.1f} |")
    print(f"| Epochs a second, `--jobs 2` | {two:.1f} ({two / one:.2f} times) |")


if __name__ == "__main__":
    main()
