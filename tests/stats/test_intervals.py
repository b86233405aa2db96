"""The bounded intervals, against their definition, closed forms and simulated studies."""

import numpy as np
import pytest
import xarray as xr
from pytest import approx
from scipy.stats import binomtest

from grokstore import stats


def sample(times, events=None):
    time = xr.DataArray(np.array(times, float), dims="seed")
    return time, xr.ones_like(time) if events is None else time.copy(data=events)


def ends(result):
    return float(result.lo), float(result.hi)


@pytest.mark.parametrize("times", [[3], [1, 2, 2, 7, 10], np.linspace(0, 9, 60) ** 0.5, [0, 0, 1e-9, 10]])
def test_the_ends_are_quantiles_of_a_dirichlet_mean(times):
    weights = np.random.default_rng(0).dirichlet(np.ones(len(times) + 1), 100_000)
    drawn = np.quantile(weights @ [*times, 0], 0.05), np.quantile(weights @ [*times, 10], 0.95)
    assert ends(stats.rmst(*sample(times), 10, level=0.9, interval="bounded")) == approx(drawn, abs=0.03)


@pytest.mark.parametrize(("runs", "never"), [(10, 0), (10, 3), (10, 10), (400, 150), (3000, 20)])
def test_for_two_values_it_is_clopper_and_pearsons(runs, never):
    time, event = sample([0] * (runs - never) + [1] * never, [1] * (runs - never) + [0] * never)
    exact = approx(tuple(binomtest(never, runs).proportion_ci()), abs=1e-8)
    assert ends(stats.rmst(time, event, 1, interval="bounded")) == exact
    assert ends(stats.kaplan_meier(time, event, interval="bounded").sel(time=0)) == exact


def test_an_undecided_run_may_cross_at_once_or_never():
    def bounded(last, crossed):
        return ends(stats.rmst(*sample([2, 5, 6, last], [1, 1, 1, crossed]), 10, interval="bounded"))

    assert bounded(3, 0) == approx((bounded(3, 1)[0], bounded(10, 0)[1]))
    band = stats.kaplan_meier(*sample([2, 5, 6, 3], [1, 1, 1, 0]), interval="bounded").sel(time=5)
    assert ends(band) == approx((binomtest(1, 4).proportion_ci().low, binomtest(2, 4).proportion_ci().high))


@pytest.mark.parametrize("median", [0.1, 1, 2])
def test_it_covers_at_ten_seeds_and_stays_within_the_horizon(median):
    rng = np.random.default_rng(1)
    times = xr.DataArray(median * rng.lognormal(0, 0.8, (500, 10)), dims=("trial", "seed"))
    truth = np.minimum(median * rng.lognormal(0, 0.8, 10**6), 1).mean()
    area = stats.rmst(times.clip(max=1), times <= 1, 1, interval="bounded")
    assert ((area.lo <= truth) & (truth <= area.hi)).mean() >= 0.95
    assert ((area.lo >= 0) & (area.lo <= area.rmst) & (area.rmst <= area.hi + 1e-12) & (area.hi <= 1)).all()


def test_summary_names_its_interval_and_has_one_when_nothing_crossed(cube, crosser):
    c = cube([crosser(None, seed=seed) for seed in range(10)])
    usual, bounded = stats.summary(c, interval="normal"), stats.summary(c)
    assert usual.interval == "normal" and usual.rmst_lo.isnull()
    assert bounded.interval == "bounded"
    assert (bounded.rmst_lo.item(), bounded.rmst_hi.item()) == approx((50_000 * 0.025**0.1, 50_000))
    with pytest.raises(ValueError, match="interval must be one of 'bounded', 'normal'"):
        stats.summary(c, interval="exact")


def test_a_crossed_design_gets_the_wider_of_gaffkes_and_welchs():
    shared = xr.DataArray(np.repeat([[2.0], [4], [5], [6], [8]], 20, axis=1), dims=("partition", "seed"))
    wide = stats.crossed_bootstrap(shared, bounds=(0, 10), replicates=9)
    assert (wide.bounded_lo, wide.bounded_hi) == (wide.welch_lo, wide.welch_hi)
    rare = stats.crossed_bootstrap(shared, bounds=(0, 1000), replicates=9)
    assert rare.bounded_hi > 2 * rare.welch_hi
    with pytest.raises(ValueError, match="outside the bounds"):
        stats.crossed_bootstrap(shared, bounds=(0, 5), replicates=9)
