"""How many seeds an experiment needs."""

from bisect import bisect_left
from functools import cache

import numpy as np
import xarray as xr

from grokstore.stats._arguments import REPEATS, Dims, Direction, Flags, Floats, normal_quantile, numbers, warn
from grokstore.stats._kaplan_meier import check_independence
from grokstore.stats._lognormal import fit, intervals
from grokstore.stats._runs import Runs

TRIALS, LEAST, MOST = 2_000, 3, 1_024


def logrank_z(time: Floats, event: Flags) -> Floats:
    """For each row of (trial, run), the log-rank statistic of its first half against its second."""
    runs = time.shape[1]
    order = np.argsort(time, axis=1)
    time, event, first = (
        np.take_along_axis(time, order, 1),
        np.take_along_axis(event, order, 1),
        order < runs // 2,
    )
    places, new = np.arange(runs), np.diff(time, prepend=-np.inf, append=np.inf) > 0
    start = np.maximum.accumulate(np.where(new[:, :-1], places, 0), axis=1)  # of each run's ties
    stop = np.minimum.accumulate(np.where(new[:, 1:], places + 1, runs)[:, ::-1], axis=1)[:, ::-1]
    events, firsts = (np.pad(flags.cumsum(1), ((0, 0), (1, 0))) for flags in (event, first))
    tied = np.take_along_axis(events, stop, 1) - np.take_along_axis(events, start, 1)
    at_risk = runs - start
    share = (runs // 2 - np.take_along_axis(firsts, start, 1)) / at_risk
    variance = (event * share * (1 - share) * (at_risk - tied) / np.maximum(at_risk - 1, 1)).sum(1)
    return np.asarray((event * (first - share)).sum(1) / np.sqrt(np.where(variance > 0, variance, np.inf)))


def _needed(
    mean: float, sigma: float, step: float, watched: Floats, ratio: float, power: float, z: float, seed: int
) -> tuple[float, float]:
    @cache
    def achieved(seeds: int) -> float:
        rng = np.random.default_rng(seed)
        times = rng.lognormal(mean, sigma, (2 * seeds, TRIALS)).T * np.repeat([1, ratio], seeds)
        times, limits = np.ceil(times / step) * step, rng.choice(watched, times.shape)
        return float(np.mean(logrank_z(np.minimum(times, limits), times <= limits) * np.sign(ratio - 1) > z))

    enough = next(
        (seeds for seeds in 2 ** np.arange(2, MOST.bit_length()) if achieved(int(seeds)) >= power), 0
    )
    if not enough:
        return np.inf, achieved(MOST)
    candidates = range(max(LEAST, enough // 2 + 1), enough + 1)
    seeds = candidates[bisect_left(candidates, True, key=lambda seeds: achieved(seeds) >= power)]
    return seeds, achieved(seeds)


def seeds_needed(
    pilot: xr.Dataset,
    ratio: float = 1.2,
    power: float = 0.8,
    *,
    dim: Dims = REPEATS,
    threshold: float = 0.95,
    variable: str = "test_acc",
    direction: Direction = None,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """How many seeds a side would show that another config's crossing times are `ratio` times the pilot's.

    It fits a log-normal to the pilot, with censoring, and simulates two-sided log-rank tests under the
    pilot's horizon and evaluation step. The answer goes as σ², which a small pilot knows only roughly.

    Args:
        pilot: A cube of the runs so far.
        ratio: Above 1 for a slower config, and below for a faster one.
        power: The chance of a significant result that is wanted.
        dim: The dimensions along which the pilot's runs repeat.
        threshold: The level that a crossing passes.
        variable: The metric that crosses.
        direction: As in `first_crossing`.
        level: The test's confidence level.
        seed: The simulation's random seed.

    Returns:
        A Dataset with these variables, for each config.

        - `seeds`: for each side. Infinite if over 1,024. NaN, with a warning, where the pilot cannot show the
          spread: it needs three crossings, not all at the same or neighbouring evaluations.
        - `power`: the simulated power of that many.
        - `sigma`, `crossings`: the SD of log crossing time, and the crossings that it rests on.

    Examples:
        >>> pilot = grokstore.example().cube(group="depth", config="sphere-fourier", depth=1)
        >>> 5 < stats.seeds_needed(pilot, ratio=1.5).seeds.item() < 20
        True
    """
    if not (numbers("ratio", ratio) > 0 and ratio != 1 and 0 < power < 1):
        raise ValueError("ratio must be above 0 and not 1, and power between 0 and 1, as in 1.2 and 0.8")
    runs, z = Runs(pilot), normal_quantile(level)
    pools, series = runs.cells.pool(dim), runs.watch(variable, threshold, direction)
    check_independence(runs.cells, pools, runs.field("trajectory_id", ""))
    lower, upper = intervals(series, threshold, runs.horizon)
    crossed = np.isfinite(upper) & (upper > 0)
    # A log without a horizon that ends after its crossing would have gone on until it crossed.
    watched = np.where(crossed, np.where(runs.inferred, np.inf, runs.horizon), lower)
    results = np.full((3, len(pools.cells)), np.nan)
    for pool, count in enumerate(pools.count(crossed)):
        own = (pools.owner == pool) & (crossed | (lower > 0))
        if count >= LEAST and (found := fit(np.ones((own.sum(), 1)), lower[own], upper[own])).converged:
            sigma = found.sigma * np.sqrt(count / (count - 1))
            step = float(np.median((upper - lower)[own & crossed]))
            results[:, pool] = (
                *_needed(found.coefficients[0], sigma, step, watched[own], ratio, power, z, seed),
                sigma,
            )
    if np.isnan(results).any():
        warn(
            "a pilot needs three crossings, not all at neighbouring evaluations, to show their "
            "spread; see `seeds`"
        )
    columns = dict(zip(("seeds", "power", "sigma"), results, strict=True))
    return pools.cells.dataset(columns | {"crossings": pools.count(crossed)}).assign_attrs(
        ratio=ratio, level=level
    )
