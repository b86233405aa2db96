"""Hold the estimate of `train --dry-run` against the time that `train` then takes.

python benchmarks/estimate.py [DEVICE]
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from grokstore.train import speed, train

DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"
SCALE = 1 if DEVICE == "cpu" else 20
STUDY = f"""
[defaults]
early_stop = false

[configs]
tiny = {{ modulus = 23, width = 32, mlp_width = 64 }}

[groups.small-sweep]
configs = ["tiny"]
seeds = [1, 2, 3]
sweep.weight_decay = [0.0, 0.1, 1.0, 3.0]
horizon = {2000 * SCALE}
eval_every = 50

[groups.one-layer]
configs = ["baseline", "sphere-fourier"]
seeds = [1, 2, 3]
horizon = {400 * SCALE}

[groups.deeper]
configs = ["baseline"]
seeds = [1, 2]
depths = [2, 4]
horizon = {40 * SCALE}
"""


def row(folder, group):
    def recorded(*arguments, estimate=speed.estimate_seconds):
        estimates.append(estimate(*arguments))
        return estimates[-1]

    estimates, options = [], {"study": folder / "study.toml", "group": group, "device": DEVICE, "quiet": True}
    with mock.patch.object(speed, "estimate_seconds", recorded):
        train(folder / f"{group}.h5", dry_run=True, **options)
    started = time.perf_counter()
    train(folder / f"{group}.h5", **options)
    took, estimate = time.perf_counter() - started, estimates[0][1]
    return f"| {group} | {estimate:.1f} | {took:.1f} | {estimate / took - 1:+.0%} |"


with tempfile.TemporaryDirectory() as name:
    (Path(name) / "study.toml").write_text(STUDY)
    print("| Group | Estimate, s | Taken, s | Error |\n|---|---|---|---|")
    for group in "small-sweep", "one-layer", "deeper":
        print(row(Path(name), group), flush=True)
