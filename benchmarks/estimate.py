"""Hold the estimate of `train --dry-run`, and the first one of `train` itself, against the time taken.

python benchmarks/estimate.py [DEVICE]
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from grokstore.train import train
from grokstore.train.execution import forecast
from grokstore.train.execution.display import Display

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
    ahead = []
    while_training = []  # each is the time so far plus the time left

    def estimate_ahead(*arguments, original=forecast.estimate_ahead):
        ahead.append(original(*arguments))
        return ahead[-1]

    def time_left(display, likely, longest):
        while_training.append(time.perf_counter() - started + longest)

    options = {"study": folder / "study.toml", "group": group, "device": DEVICE, "quiet": True}
    with mock.patch.object(forecast, "estimate_ahead", estimate_ahead):
        train(folder / f"{group}.h5", dry_run=True, **options)
    started = time.perf_counter()
    with mock.patch.object(Display, "time_left", time_left):
        train(folder / f"{group}.h5", **options)
    took = time.perf_counter() - started
    estimates = (ahead[0].longest, while_training[0])
    cells = " | ".join(f"{seconds:.1f} ({seconds / took - 1:+.0%})" for seconds in estimates)
    return f"| {group} | {took:.1f} | {cells} |"


with tempfile.TemporaryDirectory() as name:
    (Path(name) / "study.toml").write_text(STUDY)
    print("| Group | Taken, s | Dry run, s | First progress line, s |\n|---|---|---|---|")
    for group in "small-sweep", "one-layer", "deeper":
        print(row(Path(name), group), flush=True)
