"""The median and `compare`, against values found by enumeration, scipy and plain loops."""

import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from pytest import approx

import grokstore
from grokstore import stats
from grokstore.stats import _permutation, _ranks

EXACT = Path(__file__).parent / "exact"
EXPECTED = pd.read_csv(EXACT / "values.csv").set_index(["dataset", "of", "statistic"]).value.sort_index()


def bare(times, horizon=10, dims=("config", "seed"), **labels):
    """Histories that are evaluated at every epoch. NaN is no run."""
    epochs, times = np.arange(horizon + 1), np.array(times, float)[..., None]
    curves = np.where(np.isnan(times), np.nan, epochs >= times)
    return xr.Dataset(
        {"test_acc": ((*dims, "epoch"), curves)}, {"config": ["a", "b"], "epoch": epochs, **labels}
    )


@pytest.mark.parametrize("dataset", EXPECTED.index.unique("dataset"))
def test_the_enumerated_values(added, log, dataset):
    runs = pd.read_csv(EXACT / "data.csv").query("dataset == @dataset").itertuples()
    cube = added(*(log(run.upper, run.time, run.step, run.config, horizon=run.horizon) for run in runs))
    summary = stats.summary(cube)
    for side in "ab":
        expected = EXPECTED[dataset, side].drop(["j", "median_level"]).to_dict()
        assert {name: summary[name].sel(config=side).item() for name in expected} == approx(
            expected, nan_ok=True
        )
    expected = EXPECTED[dataset, "a/b"].drop(["k", "ratio_level", "comparable", "p_sure", "p_rank"]).to_dict()
    for source in (cube, stats.first_crossing(cube)):
        result = stats.compare(source, "a", "b")
        assert {name: result[name].item() for name in expected} == approx(expected, nan_ok=True, rel=1e-12)
        assert bool(result.note.item()) == math.isnan(result.ratio)
    mirrored = stats.compare(cube, "b", "a")
    assert mirrored.p == approx(expected["p"]) and mirrored.ratio_lo == approx(1 / expected["ratio_hi"])


def test_the_shipped_runs():
    cube = grokstore.example().cube(group="depth", depth=1)
    result = stats.compare(cube, "baseline", "sphere-fourier").squeeze()
    assert result.ratio.isnull() and (result.ratio_lo, result.ratio_max) == (54.5, np.inf)
    assert result.p == approx(2 / math.comb(20, 10)) and result.a_faster == 0


def enumerated_p(strata):
    """Every way to deal each stratum's midranks to the two sides."""
    sums, observed = [0], 0
    for a, b in strata:
        ranks = scipy.stats.rankdata([*a, *b])
        ranks -= ranks.mean()
        observed += ranks[: len(a)].sum()
        sums = [total + sum(dealt) for total in sums for dealt in itertools.combinations(ranks, len(a))]
    return np.mean(np.abs(sums) >= abs(observed) - 1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_strata_are_permuted_and_paired_apart(seed):
    rng = np.random.default_rng(seed)
    times = np.ceil(rng.lognormal(1, 0.4, (2, 2, 4)) * [[[1]], [[2]]] * [[1.5], [1]])
    times[rng.integers(2), rng.integers(2), 0] = np.nan
    result = stats.compare(bare(times, dims=("fraction", "config", "seed")), "a", "b", within="fraction")
    strata = [[np.where(side > 10, np.inf, side)[~np.isnan(side)] for side in both] for both in times]
    assert result.p == approx(enumerated_p(strata))
    pairs = [pair for a, b in strata for pair in itertools.product(a, b)]
    assert (result.pairs, result.a_wins) == (28, sum(a < b for a, b in pairs))
    least = sorted(min(a, 10) / b for a, b in pairs)
    assert result.ratio_min == approx(math.sqrt(least[13] * least[14]))


@pytest.mark.parametrize(("n", "m"), [(1, 1), (4, 9), (12, 7), (60, 45)])
def test_without_ties_it_is_the_mann_whitney_test(n, m):
    rng = np.random.default_rng(n)
    a, b = rng.normal(0.4, 1, n), rng.normal(size=m)
    theirs = scipy.stats.mannwhitneyu(a, b, method="exact" if n < 40 else "asymptotic")
    assert _ranks.midrank_p([(a, b)]) == approx(theirs.pvalue)
    fewer = min(theirs.statistic, n * m - theirs.statistic)
    assert min(1, 2 * _ranks.MannWhitney(((n, m),)).cdf(int(fewer))) == approx(theirs.pvalue)


def test_the_approximate_interval_is_nearly_the_exact_one(monkeypatch):
    null = _ranks.MannWhitney(((30, 25),))
    exact = null.depth(0.025)
    monkeypatch.setattr(_ranks, "MOST_EXACT_PAIRS", 0)
    assert abs(null.depth(0.025) - exact) <= 1


def test_runs_that_cross_at_epoch_zero_tie():
    result = stats.compare(bare([[0, 0], [0, 3]]), "a", "b")
    assert (result.a_wins, result.b_wins, result.a_faster) == (2, 0, 0.75)
    assert (result.ratio_min, result.ratio_max) == (0, np.inf)


@pytest.fixture
def sweep(added, log):
    """One optimiser takes 1.5 times as long, at fractions that change the times far more."""
    return added(
        *(
            log(
                time * slower / alpha,
                4000,
                10,
                f"{name},alpha={alpha}",
                params={"alpha": alpha, "rate": slower},
            )
            for name, slower in (("adam", 1), ("sgd", 1.5))
            for alpha in (0.1, 0.25, 1)
            for time in (180, 200, 220)
        )
    )


def test_settings_and_own_names_are_axes(sweep):
    by_name = stats.compare(sweep, "sgd", "adam", within="alpha")
    assert (by_name.ratio, by_name.pairs, by_name.p) == approx((1.5, 27, 2 / 20**3))
    grid = stats.by_settings(sweep, "config", "alpha")
    assert grid.config.values.tolist() == ["adam", "sgd"]
    assert grid.config_label.sel(config="sgd", alpha=1) == "sgd,alpha=1"
    for result in (
        stats.compare(sweep, 1.5, 1, along="rate", within="alpha"),
        stats.compare(grid, "sgd", "adam", within="alpha"),
    ):
        xr.testing.assert_equal(result, by_name)
    assert stats.compare(grid, "sgd", "adam").p.values.tolist() == approx([0.1] * 3)
    assert stats.compare(sweep, 0.1, 1, along="alpha", within="config").ratio == approx(10)
    for paired in (stats.paired_advantage, stats.matched_difference):
        assert paired(grid, "sgd", "adam").estimate.values.tolist() == [1000, 400, 100]
    assert stats.scaling_law(grid.sel(config="adam"), "alpha").exponent == approx(-1, abs=0.02)


def test_nothing_that_changes_the_times_is_pooled(sweep, cube, crosser):
    grid = stats.by_settings(sweep, "config", "alpha")
    for statistic in (stats.compare, stats.rmst_contrast, stats.logrank, stats.conditional_ratio):
        for source, dim in ((sweep, "seed"), (grid, ("seed", "alpha")), (grid[["test_acc"]], None)):
            with pytest.raises(ValueError, match=r"differ in 'alpha'.*within='alpha'"):
                statistic(source, "sgd", "adam", dim=dim)
    deep = cube([crosser(200 * depth, config=config, depth=depth) for config in "ab" for depth in (1, 2)])
    with pytest.raises(ValueError, match="within='depth'"):
        stats.compare(deep, "a", "b", dim=None)
    assert stats.compare(deep, 2, 1, along="depth").ratio.values.ravel().tolist() == [2, 2]
    with pytest.raises(ValueError, match="cannot stratify by 'beta'"):
        stats.compare(sweep, "sgd", "adam", within="beta")
    with pytest.warns(stats.ConfoundingWarning, match="also differ in 'rate'"):
        stats.compare(sweep.sel(config=["adam,alpha=1", "sgd,alpha=0.1"]), 1, 0.1, along="alpha")


def test_own_names_do_not_hide_a_setting(sweep):
    with pytest.warns(stats.ConfoundingWarning, match="alpha=1"):
        stats.compare(sweep.sel(config=["adam,alpha=1", "sgd,alpha=0.1"]), "adam", "sgd")


def test_strata_repeat_no_run_and_no_seed_across_partitions(cube, crosser):
    runs = [
        crosser(200 * (seed + 5 * (c == "a") + 1), config=c, seed=seed) for c in "ab" for seed in range(4)
    ]
    shared = stats.compare(cube([*runs, *(run | {"group": "h"} for run in runs)]), "a", "b", within="group")
    assert (shared.runs_a, shared.p) == (4, approx(2 / 70))
    crossed = cube([*runs, *(run | {"partition": 1} for run in runs)])
    assert stats.compare(crossed, "a", "b", within="partition").p.isnull()


def test_each_group_has_its_own_threshold(cube, run):
    history = {1: 0.1, 200: 0.85, 400: 0.97}
    c = cube([run(history, group="easy"), run(history, group="usual", seed=1)])
    c["group_threshold"] = c.horizon.where(c.horizon.isnull(), xr.DataArray([0.8, 0.95], dims="group"))
    result = stats.summary(c).squeeze()
    assert result["median"].values.tolist() == [200, 400] and result.threshold.values.tolist() == [0.8, 0.95]
    assert stats.outcomes(c).crossing.tolist() == [200, 400]
    assert stats.rmst(stats.first_crossing(c)).rmst.values.ravel().tolist() == [200, 400]
    assert stats.summary(c, threshold=0.9)["median"].values.ravel().tolist() == [400, 400]
    with pytest.raises(ValueError, match="different thresholds"):
        stats.compare(c, "easy", "usual", along="group")


def scipy_p(samples, statistic, kind):
    test = scipy.stats.permutation_test(
        samples, statistic, permutation_type=kind, n_resamples=np.inf, alternative="greater", vectorized=True
    )
    return test.pvalue


@pytest.mark.parametrize("seed", range(5))
def test_the_other_p_values_are_those_of_every_permutation(seed):
    times = np.ceil(np.random.default_rng(seed).lognormal(1.4, 0.6, (2, 6)) * [[1.6], [1]])
    cube, (a, b) = bare(times), np.minimum(times, 10)

    def gap(a, b, axis):
        return abs(a.mean(axis) - b.mean(axis))

    assert stats.paired_advantage(cube, "a", "b", replicates=9).p == approx(scipy_p((a, b), gap, "samples"))
    assert stats.rmst_contrast(cube, "a", "b").ratio_p == approx(scipy_p((a, b), gap, "independent"))
    flat = times.ravel()
    hazard = {time: np.sum(flat == time) / np.sum(flat >= time) for time in flat[flat <= 10]}
    scores = [[(t <= 10) - sum(h for at, h in hazard.items() if at <= t) for t in side] for side in times]
    assert stats.logrank(cube, "a", "b").p == approx(scipy_p(tuple(np.round(scores, 12)), gap, "independent"))


def test_three_runs_against_three_give_no_p_below_a_tenth():
    cube = bare([[8, 9, 9], [1, 1, 2]])
    assert stats.rmst_contrast(cube, "a", "b").difference_p == stats.logrank(cube, "a", "b").p == approx(0.1)
    assert stats.rmst_contrast(cube, "a", "b", interval="normal").difference_p < 1e-40


@pytest.mark.parametrize(("limit", "error"), [("MOST_EXACT", 0.012), ("MOST_SAMPLED", 0.04)])
def test_sampled_and_approximate_p_values_are_near_the_exact_ones(monkeypatch, limit, error):
    rng = np.random.default_rng(3)
    a, b = rng.normal(0.5, 1, 17), rng.normal(size=13)
    exact = _permutation.two_sample_p(a, b), _permutation.sign_flip_p(a)
    monkeypatch.setattr(_permutation, limit, 0)
    assert (_permutation.two_sample_p(a, b), _permutation.sign_flip_p(a)) == approx(exact, abs=error)
