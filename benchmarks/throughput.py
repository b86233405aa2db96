"""What evaluation and storing add to the bare epoch, and what a second job gives.

python benchmarks/throughput.py
"""

import tempfile
import time
from pathlib import Path

from grokstore.study import Trajectory, paper
from grokstore.train import devices, pools, train
from grokstore.train.learner import Learner

EPOCHS = 1_000


def bare_epoch() -> float:
    learner = Learner(Trajectory(paper().configs["sphere-fourier"], 42, 42, 1))
    learner.step()
    start = time.perf_counter()
    for _ in range(EPOCHS // 4):
        learner.step()
    return (time.perf_counter() - start) / (EPOCHS // 4)


def whole_epoch(jobs: int) -> float:
    """Seconds for each epoch of `train`, from the end of the first slice, when the workers have loaded."""
    first: list[tuple[float, int]] = []
    exchange = pools._exchange

    def timed(process, work):
        progress = exchange(process, work)
        if work.epoch == 0:
            first.append((time.perf_counter(), progress.epoch))
        return progress

    pools._exchange = timed
    with tempfile.TemporaryDirectory() as folder:
        selection = {"group": "partitions", "config": "sphere-fourier", "partition": 42, "depth": 1}
        seeds = [42, 137][:jobs]
        train(Path(folder) / "runs.h5", **selection, seed=seeds, max_epochs=EPOCHS, jobs=jobs, quiet=True)
        end = time.perf_counter()
    pools._exchange = exchange
    return 1 / sum((EPOCHS - epoch) / (end - start) for start, epoch in first)


def main() -> None:
    devices.configure("cpu")
    rounds = [(bare_epoch(), whole_epoch(1), whole_epoch(2)) for _ in range(2)]
    bare, one, two = map(min, zip(*rounds, strict=True))
    print(f"{devices.describe('cpu')}; Sphere+Fourier, one layer, {EPOCHS:,} epochs a run\n")
    print("| Work | ms an epoch | Ratio |\n|---|---|---|")
    print(f"| Updates alone | {bare * 1e3:.1f} | |")
    print(f"| `train --jobs 1`, with evaluation and storing | {one * 1e3:.1f} | {one / bare - 1:+.1%} time |")
    print(f"| `train --jobs 2` | {two * 1e3:.1f} | {one / two:.2f}× the throughput |")


if __name__ == "__main__":
    main()
