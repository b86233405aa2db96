"""How many seeds an experiment needs."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

import numpy as np
import xarray as xr

from grokstore.stats._arguments import REPEATS, Dims, Direction, Flags, Floats, one_number, tail
from grokstore.stats._brackets import Brackets
from grokstore.stats._lognormal import Fit, fit
from grokstore.stats._notes import joined, note_where
from grokstore.stats._pooled import Pooled
from grokstore.stats._ranks import midrank_p
from grokstore.stats._runs import Runs
from grokstore.stats._times import Times
from grokstore.stats._watch import Watch

TRIALS = 2_000
LEAST_CROSSINGS = 3
LEAST_SEEDS = 2
MOST_SEEDS = 1_024
_MOST_EXACT_SEEDS = 12  # beyond these, the normal approximation is as good as the simulation
_EVIDENCE_OF_STUCK_RUNS = 1.35  # the gain in log-likelihood that chance gives one time in twenty


@dataclass(frozen=True)
class _Model:
    """Log-normal crossing times, but for a share of runs that never cross."""

    mean: float
    sigma: float
    stuck: float
    step: float
    horizon: float

    def draw(self, seeds: int, ratio: float, random_seed: int) -> Floats:
        """The recorded times of many studies, as (trial, run). The second half takes `ratio` as long."""
        rng = np.random.default_rng(random_seed)
        times = rng.lognormal(self.mean, self.sigma, (2 * seeds, TRIALS)).T * np.repeat([1, ratio], seeds)
        times = np.ceil(times / self.step) * self.step
        return np.where((times > self.horizon) | (rng.random(times.shape) < self.stuck), np.inf, times)


def seeds_needed(
    pilot: xr.Dataset,
    ratio: float = 1.2,
    power: float = 0.8,
    *,
    dim: Dims = REPEATS,
    threshold: float | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """How many seeds a side `compare` needs to show that another config takes `ratio` times the pilot's time.

    It fits a log-normal to the pilot, with censoring, and simulates the test of `compare` under the pilot's
    horizon and evaluation step. Runs that fail to cross although the rest are far faster are modelled as a
    share that never does. The answer goes as σ², which a small pilot knows only roughly.

    Args:
        pilot: A cube of the runs so far.
        ratio: Above 1 for a slower config, and below for a faster one.
        power: The chance of a significant result that is wanted.
        dim: The dimensions along which the pilot's runs repeat.
        threshold: The level that a crossing passes, by default the group's.
        variable: The metric that crosses.
        direction: As in `first_crossing`.
        level: The test's confidence level.
        seed: The simulation's random seed.

    Returns:
        A Dataset with these variables, for each config.

        - `seeds`: for each side. Infinite if over 1,024. NaN where the pilot cannot show the spread: it needs
          three crossings, not all at the same or neighbouring evaluations.
        - `power`: the simulated power of that many.
        - `sigma`, `crossings`: the SD of log crossing time, and the crossings that it rests on.
        - `stuck`: the share of runs that are taken never to cross.
        - `note`: the reason for NaN, or "".

    Examples:
        >>> pilot = grokstore.example().cube(group="depth", config="sphere-fourier", depth=1)
        >>> 5 < stats.seeds_needed(pilot, ratio=1.5).seeds.item() < 20
        True
    """
    if not (one_number("ratio", ratio) > 0 and ratio != 1 and 0 < power < 1):
        raise ValueError("ratio must be above 0 and not 1, and power between 0 and 1, as in 1.2 and 0.8")
    alpha = 2 * tail(level)
    times = Times.of(Watch.read(Runs(pilot), variable, threshold, direction))
    pooled = Pooled.of(times, dim, None)
    pools = pooled.pools
    stopped_short = pools.any(pooled.stopped_short)
    # Logs without a horizon that all crossed would have gone on until they did.
    unlimited = pools.any(pooled.inferred) & ~pools.any(~pooled.brackets.crossed)
    horizons = np.where(unlimited, np.inf, pooled.horizon)
    columns = {name: np.full(len(pools), np.nan) for name in ("seeds", "power", "sigma", "stuck")}
    for pool, rows in enumerate(pools):
        if not stopped_short[pool] and (model := _fit_pilot(pooled.brackets[rows], horizons[pool])):
            columns["seeds"][pool], columns["power"][pool] = _needed(model, ratio, power, alpha, seed)
            columns["sigma"][pool] = model.sigma
            columns["stuck"][pool] = model.stuck
    too_few = "a pilot needs three crossings, not all at neighbouring evaluations, to show their spread"
    notes = [
        note_where(stopped_short, "some runs stopped early before crossing: use a threshold that they reach"),
        note_where(np.isnan(columns["seeds"]) & ~stopped_short, too_few),
    ]
    result = pools.cells.dataset(
        {**columns, "crossings": pools.count(pooled.brackets.crossed), "note": joined(notes)}
    )
    return result.assign_attrs(ratio=ratio, level=level)


def _fit_pilot(runs: Brackets, horizon: float) -> _Model | None:
    """Fit the model of crossing times to a pilot's runs. None if they do not show their spread."""
    timed = runs.crossed & ~runs.untimed & (runs.upper > 0)
    crossings = int(timed.sum())
    if crossings < LEAST_CROSSINGS:
        return None
    informative = np.where(runs.crossed, runs.upper > 0, runs.lower > 0)
    censored = ~runs.crossed & ~runs.undecided

    def fitted(rows: Flags) -> Fit:
        return fit(np.ones((rows.sum(), 1)), runs.lower[rows], runs.upper[rows])

    best = fitted(informative)
    stuck = 0.0
    if censored.any():
        share = censored.sum() / informative.sum()
        rest = fitted(informative & ~censored)
        split = informative.sum() * (share * math.log(share) + (1 - share) * math.log1p(-share))
        if rest.log_likelihood + split > best.log_likelihood + _EVIDENCE_OF_STUCK_RUNS:
            best = rest
            stuck = float(share)
    if not best.converged:
        return None
    sigma = best.sigma * math.sqrt(crossings / (crossings - 1))
    step = float(np.median((runs.upper - runs.lower)[timed]))
    return _Model(float(best.coefficients[0]), sigma, stuck, step, horizon)


def _needed(model: _Model, ratio: float, power: float, alpha: float, random_seed: int) -> tuple[float, float]:
    """The fewest seeds that reach the power, and the power that they have."""

    @cache
    def achieved(seeds: int) -> float:
        return float(np.mean(detections(model.draw(seeds, ratio, random_seed), alpha) == np.sign(ratio - 1)))

    enough = LEAST_SEEDS
    while achieved(enough) < power:
        if enough == MOST_SEEDS:
            return np.inf, achieved(enough)
        enough *= 2
    candidates = range(max(LEAST_SEEDS, enough // 2 + 1), enough + 1)
    seeds = candidates[bisect_left(candidates, True, key=lambda seeds: achieved(seeds) >= power)]
    return seeds, achieved(seeds)


def detections(times: Floats, alpha: float) -> Floats:
    """For each row of (trial, run): +1 if `compare` finds its second half slower, -1 if faster, else 0."""
    from scipy.special import ndtr
    from scipy.stats import rankdata

    seeds = times.shape[1] // 2
    ranks = rankdata(times, axis=1)
    excess = ranks[:, seeds:].sum(axis=1) - seeds * (2 * seeds + 1) / 2
    variance = seeds**2 / (2 * seeds - 1) * ranks.var(axis=1)
    p = 2 * ndtr((0.5 - np.abs(excess)) / np.sqrt(np.where(variance > 0, variance, np.inf)))
    if seeds <= _MOST_EXACT_SEEDS:
        for trial in np.flatnonzero((alpha / 8 < p) & (p < 3 * alpha)):  # the others are clear either way
            p[trial] = midrank_p([(times[trial, :seeds], times[trial, seeds:])])
    return np.asarray(np.where(p <= alpha, np.sign(excess), 0))
