"""How often the intervals that are asked for by name cover the truth, beside the bounded one. It is seeded.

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
SDS = 4  # normal values are cut off here, which gives them bounds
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


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def crossed_row(name, values, truth, bounds):
    result = stats.crossed_bootstrap(values, bounds=bounds)
    row(name, *(covered(result[f"{k}lo"], result[f"{k}hi"], truth) for k in ("", "welch_", "bounded_")))


def rmst_row(name, times, truth, watched=HORIZON):
    time, event = np.minimum(times, watched), times <= watched
    normal, bounded = (stats.rmst(time, event, HORIZON, interval=kind) for kind in ("normal", "bounded"))
    row(
        name,
        f"{int(normal.lo.count()) / normal.lo.size:.1%}",
        *(covered(each.lo, each.hi, truth) for each in (normal, bounded)),
        *(f"{float((each.hi - each.lo).median()):,.0f}" for each in (normal, bounded)),
    )


def band_row(share, z):
    """The Kaplan–Meier band at one time, by which this share of runs has crossed."""
    event = z <= norm.ppf(share)
    time = xr.where(event, 1, 2)
    bands = (stats.kaplan_meier(time, event, interval=kind).sel(time=1) for kind in ("normal", "bounded"))
    row(f"{share:.0%} have crossed", *(covered(band.lo, band.hi, 1 - share) for band in bands))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    rng = np.random.default_rng(0)
    warnings.simplefilter("ignore", stats.StatsWarning)  # the cases that it warns of are measured here

    header("5 × 5 design", "Percentile bootstrap", "Welch", "Bounded")
    for name, effects in EFFECTS.items():
        crossed_row(name, crossed_normal(rng, trials, *effects).clip(-SDS, SDS), 0, (-SDS, SDS))
    for share in CROSSING_SHARES:
        times, truth = lognormal_times(crossed_normal(rng, trials, 1, 1), share)
        crossed_row(f"Both effects, {share:.0%} of runs cross", times.clip(max=HORIZON), truth, (0, HORIZON))
    for share in (0.08, 0.5):  # the slower config, of which this share crosses, less one that is far faster
        (slow, first), (fast, second) = (
            lognormal_times(crossed_normal(rng, trials, 1, 1), each) for each in (share, 0.999)
        )
        advantage = slow.clip(max=HORIZON) - fast.clip(max=HORIZON) / 20
        name = f"Paired advantage, {share:.0%} of one side cross"
        crossed_row(name, advantage, first - second / 20, (-HORIZON, HORIZON))

    def seeds(draw):
        return xr.DataArray(draw(size=(trials, 10)), dims=("trial", "seed"))

    header("RMST of ten seeds", "Has a normal interval", "Normal", "Bounded", "Normal width", "Bounded width")
    for share in (0.05, 0.2, 0.5, 0.8, 0.999):
        rmst_row(f"{share:.1%} of runs cross", *lognormal_times(seeds(rng.normal), share))
    fast, truth = lognormal_times(seeds(rng.normal), 0.999)
    stuck = xr.where(seeds(rng.uniform) < 0.1, np.inf, fast.clip(max=HORIZON) / 20)
    rmst_row("Fast, but 10% never cross", stuck, 0.9 * truth / 20 + 0.1 * HORIZON)
    paused = (HORIZON * seeds(rng.uniform)).where(seeds(rng.uniform) < 0.3, HORIZON)
    rmst_row("80% cross, 30% paused at random", *lognormal_times(seeds(rng.normal), 0.8), paused)

    header("Kaplan–Meier band of ten seeds", "Normal", "Bounded")
    for share in (0.05, 0.2, 0.5, 0.8, 0.95):
        band_row(share, seeds(rng.normal))


if __name__ == "__main__":
    main()
