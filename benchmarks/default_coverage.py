"""Whether every default interval and test of grokstore.stats holds its level, in seeded simulations.

python benchmarks/default_coverage.py [--trials N]

An interval must cover at least 92% of the time, and a test may reject a true null at most 6% of the time. A
p-value that is NaN rejects nothing, and an interval that is NaN counts as a miss. It exits with 1 otherwise.
"""

import argparse
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import xarray as xr

from grokstore import stats

HORIZON = 10_000
EPOCHS = np.arange(0, HORIZON + 1, 100)
SEEDS = (3, 5, 10)
RATIO = 1.5
LEAST_COVERAGE = 0.92
MOST_REJECTIONS = 0.06


@dataclass(frozen=True)
class Case:
    """Log-normal crossing times, and how the runs are watched."""

    name: str
    median: float
    sigma: float = 0.5
    stuck: float = 0.0  # the share that never crosses
    paused: tuple[float, float] = (0, 0)  # the share of each side that is paused at a random epoch
    coarse: int = 1  # the first side is evaluated this many times less often

    def times(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        times = rng.lognormal(np.log(self.median), self.sigma, shape)
        return np.where(rng.random(shape) < self.stuck, np.inf, times)

    def cube(self, rng: np.random.Generator, trials: int, seeds: int, ratios: dict[str, float]) -> xr.Dataset:
        """Histories over (trial, config, seed, epoch). Each config's times are multiplied by its ratio."""
        shape = (trials, len(ratios), seeds)
        times = self.times(rng, shape) * np.array(list(ratios.values()))[:, None]
        curves = (times[..., None] <= EPOCHS).astype(np.float32)
        paused = rng.random(shape) < np.resize(self.paused, len(ratios))[:, None]
        curves[np.where(paused, rng.uniform(600, HORIZON, shape), HORIZON)[..., None] < EPOCHS] = np.nan
        curves[:, 0][..., np.arange(len(EPOCHS)) % self.coarse > 0] = np.nan
        dims = ("trial", "config", "seed", "epoch")
        return xr.Dataset({"test_acc": (dims, curves)}, {"config": list(ratios), "epoch": EPOCHS})


CASES = (
    Case("All cross", 1_500),
    Case("Half cross", HORIZON),
    Case("One in five crosses", 15_000),
    Case("Wide spread", 3_000, sigma=1.2),
    Case("Fast, but one in ten never crosses", 800, stuck=0.1),
    Case("30% paused", 4_000, paused=(0.3, 0.3)),
    Case("One side paused", 4_000, paused=(0.8, 0)),
    Case("Unlike grids", 1_500, coarse=5),
)


def covers(lo: xr.DataArray, hi: xr.DataArray, truth: float) -> float:
    return float(((lo <= truth) & (truth <= hi)).mean())


def coverage(case: Case, rng: np.random.Generator, trials: int, seeds: int) -> dict[str, float]:
    """How often each interval holds the truth, when config N0 takes `RATIO` times as long as N1."""
    cube = case.cube(rng, trials, seeds, {"N0": RATIO, "N1": 1})
    many = case.times(rng, (400_000,))
    slow, fast = (np.minimum(np.ceil(many * ratio / 100) * 100, HORIZON).mean() for ratio in (RATIO, 1))
    row = stats.summary(cube.sel(config="N1"))
    curve = stats.kaplan_meier(cube.sel(config="N1")).sel(time=min(case.median, HORIZON), method="ffill")
    ratio = stats.compare(cube, "N0", "N1")
    contrast = stats.rmst_contrast(cube, "N0", "N1")
    paired = stats.paired_advantage(cube, "N0", "N1", replicates=1)
    effect = stats.factorial_effects(cube, "N", replicates=1)
    waiting = np.mean(many > min(case.median, HORIZON))
    return {
        "Median": covers(row.median_lo, row.median_hi, np.median(many)),
        "RMST": covers(row.rmst_lo, row.rmst_hi, fast),
        "Kaplan–Meier": covers(curve.lo, curve.hi, waiting),
        "`compare`": covers(ratio.ratio_lo, ratio.ratio_hi, RATIO),
        "`rmst_contrast`": min(
            covers(contrast.difference_lo, contrast.difference_hi, slow - fast),
            covers(contrast.ratio_lo, contrast.ratio_hi, slow / fast),
        ),
        "`paired_advantage`": covers(paired.lo, paired.hi, slow - fast),
        "`factorial_effects`": covers(effect.lo, effect.hi, fast - slow),
    }


def rejections(case: Case, rng: np.random.Generator, trials: int, seeds: int) -> dict[str, float]:
    """How often each test rejects at 5%, when the factor N changes nothing and C changes much."""
    cube = case.cube(rng, trials, seeds, {"N0C0": 1, "N1C0": 1, "N0C1": 2, "N1C1": 2})
    sides = ("N0C0", "N1C0")
    p = {
        "`compare`": stats.compare(cube, *sides).p,
        "`rmst_contrast`": stats.rmst_contrast(cube, *sides).difference_p,
        "`logrank`": stats.logrank(cube, *sides).p,
        "`paired_advantage`": stats.paired_advantage(cube, *sides, replicates=1).p,
        "`factorial_effects`": stats.factorial_effects(cube, "NC", replicates=1).p.sel(term=["N", "N:C"]),
    }
    return {name: float((values <= 0.05).mean()) for name, values in p.items()}


def table(title: str, rows: dict[str, list[dict[str, float]]]) -> None:
    """Each cell has the shares at the three numbers of seeds."""
    columns = list(next(iter(rows.values()))[0])
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, by_seeds in rows.items():
        cells = (" / ".join(f"{100 * shares[column]:.1f}" for shares in by_seeds) for column in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=1000, help="for intervals; tests get three times as many"
    )
    trials = parser.parse_args().trials
    warnings.simplefilter("error")
    rng = np.random.default_rng(0)
    covered = {case.name: [coverage(case, rng, trials, seeds) for seeds in SEEDS] for case in CASES}
    table("Covered, %", covered)
    rejected = {case.name: [rejections(case, rng, 3 * trials, seeds) for seeds in SEEDS] for case in CASES}
    table("Rejected, %", rejected)
    least = min(min(shares.values()) for row in covered.values() for shares in row)
    most = max(max(shares.values()) for row in rejected.values() for shares in row)
    print(f"\nLeast coverage {least:.1%}, most rejections {most:.1%}.")
    sys.exit(least < LEAST_COVERAGE or most > MOST_REJECTIONS)


if __name__ == "__main__":
    main()
