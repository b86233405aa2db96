"""The peak memory of a process that trains Sphere+Fourier on the CPU."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from grokstore.nn.learner import Learner
from grokstore.study import Trajectory, paper


def row(engine, depth):
    """Do all that a worker does with a model."""
    learner = Learner(Trajectory(paper().configs["sphere-fourier"], 42, 42, depth), engine, "cpu")
    entropy = learner.evaluator.attention_entropy
    for work in learner.step, learner.evaluate, entropy, learner.state, learner.step:
        work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"| {learner.engine} | {depth} | {peak / 1e6:,.0f} |"


if __name__ == "__main__":
    print("| Engine | Layers | Peak memory, MB |\n|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        print(*pool.map(row, ["auto", "auto", "plain", "plain"], [1, 16, 1, 16]), sep="\n")
