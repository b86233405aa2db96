"""How often `stats.scaling_law`'s interval holds the true exponent: python benchmarks/scaling_coverage.py

Four values of a setting, an exponent of −1, σ = 0.4, and evaluations every 200 epochs. It is seeded.
"""

import contextlib
import warnings

import numpy as np
import xarray as xr

from grokstore import stats

TRIALS, DECAYS, EXPONENT = 500, np.array([0.1, 0.3, 1, 3]), -1.0

rng = np.random.default_rng(0)
warnings.simplefilter("ignore", stats.StatsWarning)
print(
    "| Seeds | Runs censored | Fitted | 95% interval covers | Warns of a lack of fit |\n|---|---|---|---|---|"
)
for seeds, horizon in ((3, 100_000), (3, 8_000), (10, 100_000), (10, 8_000)):
    epochs, laws, censored = np.arange(0, horizon + 1, 200), [], []
    for _ in range(TRIALS):
        times = 2_000 * DECAYS[:, None] ** EXPONENT * rng.lognormal(0, 0.4, (len(DECAYS), seeds))
        curves = {"test_acc": (("config", "seed", "epoch"), 1.0 * (epochs >= times[..., None]))}
        cube = xr.Dataset(
            curves, {"config": DECAYS.astype(str), "epoch": epochs, "decay": ("config", DECAYS)}
        )
        censored.append(np.mean(times > horizon))
        with contextlib.suppress(ValueError):
            law = stats.scaling_law(cube, "decay")
            laws.append((law.lo.item() <= EXPONENT <= law.hi.item(), law.fit_p.item() < 0.01))
    covers, warns = np.mean(laws, axis=0)
    print(f"| {seeds} | {np.mean(censored):.0%} | {len(laws) / TRIALS:.0%} | {covers:.1%} | {warns:.1%} |")
