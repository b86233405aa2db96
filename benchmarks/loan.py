"""Make the most of a machine that is borrowed for minutes and has no network.

    python benchmarks/loan.py results --device cuda --minutes 20

In order, each in processes of its own: a check of the eager route, the GPU tests, one update under
compute-sanitizer, the benchmark, the time of each route, and training of the runs that the shipped store
lacks. Results are written as they come. Only a failure of the first stage calls training off: each run checks
its own engine and graph, and goes on without one that is wrong. keep.py saves the new runs and the state of
those in flight, for `grokstore merge`. grokstore and pytest must be installed.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import grokstore

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ROOT / "data" / "replication.h5"
GROKSTORE = [sys.executable, "-m", "grokstore"]
KEEP_SECONDS = 30
CHECK_SECONDS = 600
# What decides the paper's claims comes first. A run that the store has is skipped.
SELECTIONS = [
    *(f"--group depth --depth {depth} --jobs 3" for depth in (*range(3, 13), 16)),  # few are left unfinished
    "--group partitions",
    "--group factorial",
    "--all",
]
EAGER = """
import sys
import pytest
from grokstore.study import Trajectory, paper
from grokstore.train.benchmark.tasks import train_briefly

device = "cuda:0" if sys.argv[1] == "cuda" else sys.argv[1].split(",")[0]
for config, depth in ("baseline", 1), ("sphere-fourier", 2):
    run = Trajectory(paper().configs[config], 42, 42, depth)
    ours = train_briefly(run, "tiled", False, (5,), device)
    print(config, ours)
    assert ours.losses == pytest.approx(train_briefly(run, "plain", False, (5,), "cpu").losses, rel=1e-4)
    assert ours == train_briefly(run, "tiled", False, (2, 3), device), "it does not resume bit for bit"
"""
ONE_UPDATE = """
from grokstore.study import Config, Trajectory
from grokstore.nn.learner import Learner

config = Config(modulus=23, norm="layernorm", penalty=0.1)
learner = Learner(Trajectory(config, 1, 1, 2), "triton", "cuda:0")
learner.step()
assert learner.engine == "triton", learner.notices
print(learner.evaluate())
"""


def run(command, log, seconds=None):
    """Whether a command succeeded. Its output is added to `log`."""
    started = time.monotonic()
    with log.open("a") as file:
        try:
            status = subprocess.run(command, stdout=file, stderr=file, timeout=seconds, cwd=ROOT).returncode
        except subprocess.TimeoutExpired:
            status = "none, it timed out"
    print(f"{log.name}: exit status {status}, after {time.monotonic() - started:.0f} s", flush=True)
    return status == 0


def eager(options):
    """What training falls back on: the losses of the plain module on the CPU, and exact resume."""
    return run([sys.executable, "-c", EAGER, options.device], options.out / "eager.log", CHECK_SECONDS)


def tests(options):
    chosen = ["tests/nn/test_graphs.py"] if options.device == "cpu" else ["-m", "cuda"]
    return run([sys.executable, "-m", "pytest", "-q", *chosen], options.out / "tests.log", CHECK_SECONDS)


def sanitizer(options):
    if options.device == "cpu" or not shutil.which("compute-sanitizer"):
        print("sanitizer: skipped, since it needs a card and compute-sanitizer")
        return True
    command = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", sys.executable]
    return run([*command, "-c", ONE_UPDATE], options.out / "sanitizer.log", CHECK_SECONDS)


def benchmark(options):
    depths = ["--depth", "1"] if options.device == "cpu" else []  # a rehearsal should be short
    command = [*GROKSTORE, "benchmark", "--device", options.device, *depths]
    return run(command, options.out / "benchmark.log", CHECK_SECONDS)


def routes(options):
    if options.device == "cpu":
        print("routes: skipped, since it needs a card")
        return True
    return run([sys.executable, ROOT / "benchmarks" / "card.py"], options.out / "routes.log", CHECK_SECONDS)


def train(options):
    store = options.work / "runs.h5"
    log = options.out / "train.log"
    deadline = time.monotonic() + 60 * options.minutes
    options.work.mkdir(parents=True, exist_ok=True)
    if not store.exists():
        shutil.copy(SHIPPED, store)
        grokstore.open(store, "a").merge(*sorted(ROOT.glob("pending/*.h5")))
    command = [*GROKSTORE, "train", "--store", store]
    keep = [sys.executable, ROOT / "benchmarks" / "keep.py", store, options.out]

    def take(selection):
        limits = ["--device", options.device, "--time-limit", f"{deadline - time.monotonic():.0f}s"]
        return deadline - time.monotonic() < 1 or run([*command, *limits, *shlex.split(selection)], log)

    # On a card, a second command keeps it busy while the first starts up or waits for its last run.
    with ThreadPoolExecutor(1 if options.device == "cpu" else 2) as commands:
        takes = [commands.submit(take, selection) for selection in options.select or SELECTIONS]
        while wait(takes, timeout=KEEP_SECONDS).not_done:
            run(keep, log)  # the machine may go without warning
    passed = all(each.result() for each in takes)
    passed &= run([*command, "--all", "--reuse-only"], log)
    return run(keep, log) and passed


STAGES = {stage.__name__: stage for stage in (eager, tests, sanitizer, benchmark, routes, train)}


def run_stages(options):
    """The names of the stages that failed."""
    failed = []
    for name, stage in STAGES.items():
        called_off = name == "train" and "eager" in failed
        if name in (options.stage or STAGES) and not called_off and not stage(options):
            failed.append(name)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder for the logs and the stores")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=20, help="of training")
    parser.add_argument("--stage", action="append", choices=STAGES, help="run only these")
    parser.add_argument("--select", action="append", help="flags for `grokstore train`, in place of the plan")
    parser.add_argument("--work", type=Path, default="loan-work", help="the folder for the full store")
    options = parser.parse_args()
    options.out = options.out.resolve()
    options.work = options.work.resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    failed = run_stages(options)
    sys.exit(f"Failed: {', '.join(failed)}. The logs are in {options.out}." if failed else 0)


if __name__ == "__main__":
    main()
