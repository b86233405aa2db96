"""An update of the field's full-size models on one core, beside the plain module: python benchmarks/field.py

The two take turns, and each figure is the median processor time of an update.
"""

import statistics
import time

from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory

ROUNDS = 20
CAUSAL = {"modulus": 97, "train_fraction": 0.5, "norm": "layernorm", "causal": True, "batch_size": 512}
MLP = {"model": "mlp", "mlp_width": 200, "train_fraction": 0.4}
CASES = {
    "Causal, in batches": CAUSAL,
    "The same with GELU": CAUSAL | {"activation": "gelu"},
    "The same with pre-norm": CAUSAL | {"norm_position": "pre"},
    "MLP": MLP,
    "MLP with StableMax": MLP | {"loss": "stablemax"},
}


def milliseconds(learner):
    started = time.thread_time()
    learner.step()
    return 1e3 * (time.thread_time() - started)


print("| Model | Layers | Engine | Ours, ms | Plain, ms | Speed-up |\n|---|---|---|---|---|---|")
for name, settings in CASES.items():
    run = Trajectory(Config(**settings), 42, 42, 2)
    fast = Learner(run)
    plain = Learner(run, "plain")
    rounds = [(milliseconds(fast), milliseconds(plain)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {name} | 2 | {fast.engine} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.1f} |")
