"""What each of the field's settings costs on one core: python benchmarks/settings.py

The learners take turns. Each time is the processor time of the fastest epoch, so other load matters least.
"""

import time

from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory

ROUNDS = 30
CASES = [
    {},
    {"operation": "div"},
    {"operation": "a**2 + a*b + b**2"},
    {"operation": "S5"},
    {"init_scale": 0.5},
    {"logit_scale": 30},  # as confident as a softmax late in training, and so with subnormal floats
    {"warmup": 1000},
    {"schedule": "cosine", "schedule_epochs": 1000},
    {"freeze": ["token.*"]},
    {"branch_epoch": 1, "rewind": ["readout.*"]},  # from the baseline
    *({"loss": loss} for loss in ("cross-entropy-64", "stablemax", "mse")),
    *({"optimizer": optimizer} for optimizer in ("adam", "sgd", "muon")),
    {"grokfast": 2.0},
    {"orthogonal_gradients": True},
]


def fastest(learners):
    times = [[] for _ in learners]
    for _ in range(ROUNDS):
        for learner, own in zip(learners, times, strict=True):
            started = time.process_time()
            learner.step()
            own.append(1e3 * (time.process_time() - started))
    return map(min, times)


def learner(settings, engine="auto"):
    if "branch_epoch" not in settings:
        return Learner(Trajectory(Config(**settings), 42, 42, 1), engine)
    branch = Trajectory(Config(**settings, parent=Config()), 42, 42, 1)
    parent = Learner(branch, engine)
    parent.step()
    return Learner(branch, engine, state=parent.state())


learners = list(map(learner, CASES))
times = list(fastest(learners))
print("| Setting | Engine | Epoch, ms | Against the baseline |\n|---|---|---|---|")
for settings, one, ms in zip(CASES, learners, times, strict=True):
    name = ", ".join(f"`{key} = {value}`" for key, value in settings.items()) or "The baseline"
    print(f"| {name} | {one.engine} | {ms:.1f} | {ms / times[0]:.2f} |")

print("\n| MLP | Plain, ms | Lookup, ms | Speed-up |\n|---|---|---|---|")
for size in ({}, {"modulus": 47, "width": 64, "mlp_width": 256, "train_fraction": 0.5}):
    plain, lookup = fastest([learner({"model": "mlp", **size}, engine) for engine in ("plain", "lookup")])
    config = Config(**size)
    print(
        f"| p = {config.modulus}, width {config.width} | {plain:.1f} | {lookup:.1f} | {plain / lookup:.1f} |"
    )
