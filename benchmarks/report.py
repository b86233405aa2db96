"""How long the report commands take, start-up included, on invented runs in all 960 cells of the study.

Run from the checkout: python benchmarks/report.py
"""

import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 5
COMMANDS = ("tables", "tables --format latex", "tables --table S11", "compare")


def seconds(command: str, store: Path) -> float:
    start = time.perf_counter()
    words = [sys.executable, "-m", "grokstore", "report", *command.split(), "--store", str(store)]
    subprocess.run(words, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    invented = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "report" / "conftest.py"))
    with tempfile.TemporaryDirectory() as folder:
        store = invented["write_store"](Path(folder) / "runs.h5").path
        print(f"| `grokstore report` | First run | Median of the next {REPEATS} |\n|---|--:|--:|")
        for command in COMMANDS:
            first, *rest = (seconds(command, store) for _ in range(1 + REPEATS))
            print(f"| `{command}` | {first:.2f} s | {statistics.median(rest):.2f} s |")


if __name__ == "__main__":
    main()
