"""The wait for a short command: one epoch of one 8-layer run, from the shell to the store.

    python benchmarks/start.py

The first of its rounds warms the caches, and is left out.
"""

import resource
import subprocess
import sys
import tempfile
import time

ROUNDS = 3
FLAGS = "--group depth --config baseline --depth 8 --seed 42 --max-epochs 1"


def processor_seconds():
    """Of the commands so far, and their workers."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def one_round():
    started = time.perf_counter()
    before = processor_seconds()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "grokstore", "train", *FLAGS.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started, processor_seconds() - before


one_round()
wall, processor = map(min, zip(*(one_round() for _ in range(ROUNDS)), strict=True))
print(f"grokstore train {FLAGS}: {wall:.1f} s, and {processor:.1f} s of processor time")
