"""How often the intervals of grokstore.stats cover the truth, in seeded simulations.

python benchmarks/interval_coverage.py [--trials N]
"""

import argparse
import warnings

import numpy as np
import xarray as xr
from scipy.stats import norm

from grokstore import stats

HORIZON = 50_000
SPREAD = 0.4  # the SD of log crossing time
EFFECTS = {  # the SD of the partition effect and of the seed effect, beside noise of SD 1
    "Noise only": (0, 0),
    "Partition effect": (1, 0),
    "Seed effect": (0, 1),
    "Both effects": (1, 1),
    "Strong partition effect": (3, 0),
}
CROSSING_SHARES = (0.04, 0.08, 0.2, 0.32, 0.5, 0.8)


def crossed_normal(rng, trials, partition, seed):
    """Standard normal values on a 5 × 5 design."""
    values = (
        partition * rng.normal(size=(trials, 5, 1))
        + seed * rng.normal(size=(trials, 1, 5))
        + rng.normal(size=(trials, 5, 5))
    )
    return xr.DataArray(values / np.sqrt(partition**2 + seed**2 + 1), dims=("trial", "partition", "seed"))


def lognormal_times(z, share):
    """Times of which this share falls before the horizon, and their true restricted mean."""
    cut = norm.ppf(share)
    truth = HORIZON * (np.exp(SPREAD**2 / 2 - SPREAD * cut) * norm.cdf(cut - SPREAD) + 1 - share)
    return HORIZON * np.exp(SPREAD * (z - cut)), truth


def covered(lo, hi, truth):
    return f"{float(((lo <= truth) & (truth <= hi)).sum() / lo.count()):.1%}"


def crossed_row(name, values, truth):
    result = stats.crossed_bootstrap(values)
    percentile, welch = covered(result.lo, result.hi, truth), covered(result.welch_lo, result.welch_hi, truth)
    print(f"| {name} | {percentile} | {welch} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    rng = np.random.default_rng(0)
    warnings.simplefilter("ignore", stats.StatsWarning)  # the cases that it warns of are measured here

    print("| 5 × 5 design | Percentile bootstrap | Welch |\n|---|---|---|")
    for name, effects in EFFECTS.items():
        crossed_row(name, crossed_normal(rng, trials, *effects), 0)
    for share in CROSSING_SHARES:
        times, truth = lognormal_times(crossed_normal(rng, trials, 1, 1), share)
        crossed_row(f"Both effects, {share:.0%} of runs cross", times.clip(max=HORIZON), truth)

    print("\n| Ten independent seeds | Trials with an RMST interval | Its coverage |\n|---|---|---|")
    for share in (0.2, 0.5, 0.999):
        z = xr.DataArray(rng.normal(size=(trials, 10)), dims=("trial", "seed"))
        times, truth = lognormal_times(z, share)
        result = stats.rmst(times.clip(max=HORIZON), times <= HORIZON, HORIZON)
        given = int(result.lo.count()) / trials
        print(f"| {share:.1%} of runs cross | {given:.1%} | {covered(result.lo, result.hi, truth)} |")


if __name__ == "__main__":
    main()
