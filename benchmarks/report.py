"""How long the report commands take, start-up included, on invented runs in all 960 cells of the study.

Run from the checkout: python benchmarks/report.py
"""

import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 3
COMMANDS = ("tables", "tables --table S11", "compare")


def seconds(command: str, store: Path) -> tuple[float, float]:
    """Wall time and CPU time."""
    start, before = time.perf_counter(), os.times()
    words = [sys.executable, "-m", "grokstore", "report", *command.split(), "--store", str(store)]
    subprocess.run(words, check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    invented = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "report" / "conftest.py"))
    with tempfile.TemporaryDirectory() as folder:
        store = invented["write_store"](Path(folder) / "runs.h5").path
        print(f"| `grokstore report` | First run | Median of {REPEATS} more | Their CPU time |")
        print("|---|--:|--:|--:|")
        for command in COMMANDS:
            (first, _), *rest = (seconds(command, store) for _ in range(1 + REPEATS))
            wall, cpu = map(statistics.median, zip(*rest, strict=True))
            print(f"| `{command}` | {first:.1f} s | {wall:.1f} s | {cpu:.1f} s |")


if __name__ == "__main__":
    main()
