"""Print the times of `grokstore benchmark` as a Markdown table.

python benchmarks/epoch.py              # measure one core
grokstore benchmark --device cuda --json > card.json && python benchmarks/epoch.py card.json
"""

import sys
from pathlib import Path

from grokstore.train.benchmark import run_benchmark
from grokstore.train.benchmark.findings import Benchmark, milliseconds

if sys.argv[1:]:
    found = Benchmark.model_validate_json(Path(sys.argv[1]).read_bytes())
else:
    found = run_benchmark(jobs=1)
product = f", fastest product {found.product_gflops:.0f} GFLOP/s" if found.product_gflops else ""
print(f"{found.hardware}, PyTorch {found.torch}{product}\n")
print(f"| Config | Layers | Engine | Plain, ms | Alone, ms | {found.jobs} at once, ms | Speed-up | Share |")
print("|---" * 8 + "|")
for speed in found.speeds:
    times = " | ".join(map(milliseconds, (speed.plain_ms, speed.alone_ms, speed.together_ms)))
    share = "" if speed.product_share is None else f"{speed.product_share:.0%}"
    print(f"| {speed.config} | {speed.depth} | {speed.engine} | {times} | {speed.speed_up:.1f} | {share} |")
