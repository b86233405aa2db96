"""How often `stats.scaling_law`'s interval holds the true exponent: python benchmarks/scaling_coverage.py

Four values of a setting, an exponent of −1, σ = 0.4, and evaluations every 200 epochs. It is seeded.
"""

import contextlib

import numpy as np
import xarray as xr

from grokstore import stats

TRIALS = 500
DECAYS = np.array([0.1, 0.3, 1, 3])
EXPONENT = -1.0
CASES = [(seeds, *case) for seeds in (3, 5, 10) for case in ((100_000, 0), (8_000, 0), (100_000, 0.1))]

rng = np.random.default_rng(0)
print("| Seeds | Runs censored | Never cross | Has an interval | It covers |\n|---|---|---|---|---|")
for seeds, horizon, stuck in CASES:
    epochs = np.arange(0, horizon + 1, 200)
    censored = []
    covered = []
    for _ in range(TRIALS):
        times = 2_000 * DECAYS[:, None] ** EXPONENT * rng.lognormal(0, 0.4, (len(DECAYS), seeds))
        times[rng.random(times.shape) < stuck] = np.inf
        curves = {"test_acc": (("config", "seed", "epoch"), 1.0 * (epochs >= times[..., None]))}
        cube = xr.Dataset(
            curves, {"config": DECAYS.astype(str), "epoch": epochs, "decay": ("config", DECAYS)}
        )
        censored.append(np.mean(times > horizon))
        with contextlib.suppress(ValueError):
            law = stats.scaling_law(cube, "decay")
            if law.lo.notnull():
                covered.append(law.lo.item() <= EXPONENT <= law.hi.item())
    shares = f"{np.mean(censored):.0%} | {stuck:.0%} | {len(covered) / TRIALS:.1%} | {np.mean(covered):.1%}"
    print(f"| {seeds} | {shares} |", flush=True)
