"""The peak memory of a worker of `grokstore train` that trains Sphere+Fourier on the CPU.

A deep run takes several slices of time here, since the state that passes between them adds to the peak.
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from grokstore.train import train

STUDY = """
[groups.memory]
configs = ["sphere-fourier"]
seeds = [42]
depths = [{depth}]
horizon = 16
eval_every = 8
"""


def row(engine, depth):
    """Train in a worker, which is the largest process that this one starts."""
    with tempfile.TemporaryDirectory() as name:
        study = Path(name) / "study.toml"
        study.write_text(STUDY.format(depth=depth))
        train(Path(name) / "runs.h5", study=study, group="memory", engine=engine, jobs=1, quiet=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"| {engine} | {depth} | {peak / 1e6:,.0f} |"


if __name__ == "__main__":
    print("| Engine | Layers | Peak memory, MB |\n|---|--:|--:|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        print(*pool.map(row, ["fused", "hybrid", "plain", "plain"], [1, 16, 1, 16]), sep="\n")
