"""Print the speed table of docs/engines.md, from `grokstore benchmark`.

python benchmarks/epoch.py              # measure one core
grokstore benchmark --device cuda --json > card.json && python benchmarks/epoch.py card.json
"""

import sys
from pathlib import Path

from grokstore.train.benchmark import Results, run_benchmark

found = Results.model_validate_json(Path(sys.argv[1]).read_bytes()) if sys.argv[1:] else run_benchmark(jobs=1)
print(f"{found.hardware}, PyTorch {found.torch}\n")
print(f"| Config | Layers | Engine | Plain, ms | Alone, ms | {found.jobs} at once, ms | Speed-up |")
print("|---" * 7 + "|")
for s in found.speeds:
    times = " | ".join(f"{ms:,.{3 if ms < 10 else 1}f}" for ms in (s.plain_ms, s.alone_ms, s.together_ms))
    print(f"| {s.config} | {s.depth} | {s.engine} | {times} | {s.speed_up:.1f} |")
