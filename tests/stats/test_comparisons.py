"""Paired comparisons, crossed intervals and factorial effects."""

import itertools

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from pytest import approx
from xarray.testing import assert_equal

from grokstore import stats

TABLE = xr.DataArray([[1.0, 4, 2], [7, 9, 14], [3, 8, 5]], dims=("partition", "seed"))


def test_the_bootstrap_matches_the_enumeration_of_every_resample():
    draws = list(itertools.product(range(3), repeat=3))
    means = [TABLE.values[np.ix_(rows, columns)].mean() for rows in draws for columns in draws]
    result = stats.crossed_bootstrap(TABLE)
    assert np.quantile(means, 0.02) <= result.lo <= np.quantile(means, 0.03)
    assert np.quantile(means, 0.97) <= result.hi <= np.quantile(means, 0.98)


def test_the_welch_interval_matches_welchs_test_on_the_margins():
    theirs = scipy.stats.ttest_ind(TABLE.mean("seed"), TABLE.mean("partition"), equal_var=False)
    margin = theirs.confidence_interval(0.9).high  # the margins have the same mean
    result = stats.crossed_bootstrap(TABLE, level=0.9)
    assert (result.welch_lo, result.welch_hi) == approx((53 / 9 - margin, 53 / 9 + margin))


def test_one_factor_gives_the_t_interval_and_one_value_none():
    theirs = scipy.stats.ttest_1samp(TABLE[1], 0).confidence_interval()
    for row in (TABLE[1], TABLE[1:2]):
        result = stats.crossed_bootstrap(row)
        assert (result.welch_lo, result.welch_hi) == approx(theirs)
    single = stats.crossed_bootstrap(TABLE[0, 0])
    assert single.estimate == 1 and single.lo.isnull() and single.welch_lo.isnull()


def test_an_interval_depends_on_its_own_values_and_seed_alone():
    alone = stats.crossed_bootstrap(TABLE, replicates=200)
    crowd = xr.concat([TABLE**2, TABLE, TABLE * np.nan], "depth").pad(seed=2).transpose()
    assert_equal(stats.crossed_bootstrap(crowd, replicates=200).isel(depth=1), alone)
    assert not stats.crossed_bootstrap(TABLE, replicates=200, seed=1).equals(alone)


def test_a_hole_in_the_design_is_reported():
    result = stats.crossed_bootstrap(TABLE.where(TABLE != 14))
    assert "holes" in result.note.item()
    assert (result.n, result.missing, result.estimate) == (8, 1, 39 / 8)
    assert 1 <= result.lo < result.hi <= 9


@pytest.fixture
def paired(crosser):
    slow = [[3000, 5000, None], [4000, 9000, 7000]]
    return [
        crosser(time if config == "slow" else 1000, 10_000, config=config, partition=partition, seed=seed)
        for config in ("slow", "fast")
        for partition, row in enumerate(slow)
        for seed, time in enumerate(row)
    ]


def test_paired_advantage(cube, paired, crosser):
    c = cube([*paired, crosser(200, group="other", seed=99)])
    result = stats.paired_advantage(c, "slow", "fast").sel(group="g", depth=1)
    differences = [2000, 4000, 9000, 3000, 8000, 6000]
    assert (result.estimate, result.sd) == approx((np.mean(differences), np.std(differences, ddof=1)))
    assert result.by_partition.values.tolist() == approx([5000, 17_000 / 3])
    assert (result.pairs, result.missing_pairs, result.crossings_a, result.horizon) == (6, 0, 5, 10_000)
    by_hand = stats.crossed_bootstrap(result.difference, bounds=(-10_000, 10_000))
    assert (result.bootstrap_lo, result.lo, result.hi) == (by_hand.lo, by_hand.bounded_lo, by_hand.bounded_hi)
    assert stats.paired_advantage(c, "slow", "fast", interval="bootstrap").lo.max() == by_hand.lo
    assert result.p == 2 / 2**2  # two partitions can have four patterns of signs
    within = stats.paired_advantage(c, "slow", "fast", dims="seed").sel(group="g", depth=1)
    assert within.estimate.values.tolist() == result.by_partition.values.tolist()
    swept = stats.paired_advantage(c, "fast", "slow", horizon=[5000, 10_000]).sel(group="g", depth=1)
    assert swept.estimate.values.tolist() == approx([-3500, -np.mean(differences)])


def test_an_absent_pair_is_left_out_and_an_undecided_one_gives_bounds(cube, paired, crosser):
    waiting = crosser(None, 3000, status="unfinished", config="slow", seed=1) | {"horizon": 10_000}
    c = cube([*paired[2:5], *paired[6:11]])  # lacks a run at (0, 0) and (0, 1), and both at (1, 2)
    result = stats.paired_advantage(c, "slow", "fast").squeeze()
    assert (result.pairs, result.missing_pairs, result.estimate) == (3, 3, approx(20_000 / 3))
    assert result.missing.transpose("partition", "seed").values.tolist() == [[1, 1, 0], [0, 0, 1]]
    assert result.note == "pairs that lack a run are left out"

    result = stats.paired_advantage(cube([waiting, *paired[2:5], *paired[6:11]]), "slow", "fast").squeeze()
    assert (result.estimate_min, result.estimate_max) == (22_000 / 4, 29_000 / 4)
    assert result[["estimate", "sd", "p", "bootstrap_lo", "welch_hi"]].to_dataarray().isnull().all()
    assert result.lo < result.estimate_min and result.hi > result.estimate_max
    assert result.by_partition.isnull().values.tolist() == [True, False]
    assert "watched only to epoch 3,000 of 10,000" in result.note.item()
    assert stats.crossed_bootstrap(result.difference).estimate.isnull()


def test_conditional_ratio_of_table_1(cube, crosser, values):
    a = [crosser(time, config="a", seed=seed) for seed, time in enumerate([39_800, 48_400, None])]
    b = [crosser(time, config="b", seed=seed) for seed, time in enumerate([4000, 4500, 5000])]
    result = values(stats.conditional_ratio(cube(a + b), "a", "b"))
    assert (result["ratio"], result["crossings_a"], result["runs_a"], result["sd_b"]) == (9.8, 2, 3, 500)
    assert stats.conditional_ratio(cube(a + b), "a", "b", horizon=10_000).ratio.isnull()


def test_matched_endpoints(cube, run, values):
    ends = {"a": [1, 1, 1, 0, 0, 1], "b": [1, 0, 0, 1, 0]}
    runs = [run({1: 0, 5: 1, 9: end}, config=c, seed=seed) for c in ends for seed, end in enumerate(ends[c])]
    stopped = run({1: 0, 5: 1}, config="b", seed=5, status="stopped", horizon=9)
    result = values(stats.matched_endpoints(cube([*runs, stopped]), "a", "b"))
    assert "ended before the horizon" in result["note"]
    assert [result[name] for name in ("both", "only_a", "only_b", "neither", "missing_pairs")] == [
        1,
        2,
        1,
        1,
        1,
    ]


def test_matched_difference_is_the_paired_t_interval():
    x = xr.DataArray([[80.0, 81, 79, 5], [20, 30, 22, np.nan]], {"config": ["a", "b"]}, ("config", "seed"))
    result = stats.matched_difference(x, "a", "b")
    assert (result.estimate, result.pairs, result.missing_pairs) == (56, 3, 1)
    assert (result.lo, result.hi) == approx(scipy.stats.ttest_rel(*x.values[:, :3]).confidence_interval())
    assert stats.matched_difference(x.isel(seed=0), "a", "b").sd.isnull()
    grid = xr.concat([TABLE, TABLE**2], "config")
    crossed = stats.matched_difference(grid, 0, 1, dim=("seed", "partition"))
    assert crossed.lo == stats.crossed_bootstrap(TABLE - TABLE**2).welch_lo


@pytest.fixture
def factorial(crosser):
    def time(n, c, t, w, seed):
        return 20_000 - (8000 + 1000 * seed) * n - 4000 * n * c + 600 * w

    return [
        crosser(time(*bits, seed), config="N{}C{}T{}W{}".format(*bits), seed=seed)
        for seed in range(3)
        for bits in itertools.product((0, 1), repeat=4)
    ]


def test_factorial_effects_recover_a_known_model(cube, factorial, crosser):
    result = stats.factorial_effects(cube([*factorial, crosser(200, 400, config="other")])).squeeze()
    effects = result.estimate.to_series()
    assert len(effects) == 15
    assert effects[effects != 0].to_dict() == {"N": -11_000, "C": -2000, "W": 600, "N:C": -2000}
    n = result.sel(term="N")
    assert (n.bootstrap_lo, n.bootstrap_hi, n.sd, n.blocks, n.horizon) == (-12_000, -10_000, 1000, 3, 50_000)
    assert (n.lo, n.hi, n.p) == (n.bounded_lo, n.bounded_hi, 0.25)


def test_a_seed_without_every_config_is_left_out_whole(cube, factorial):
    result = stats.factorial_effects(cube(factorial[1:])).squeeze()
    assert "left out" in result.note.item()
    assert (result.estimate.sel(term="N"), result.blocks, result.missing_blocks) == (-11_500, 2, 1)
    assert stats.factorial_effects(cube(factorial[:8])).estimate.isnull().all()


def test_an_undecided_run_bounds_the_effects(cube, crosser):
    paused = crosser(None, 1000, status="unfinished", config="N1") | {"horizon": 50_000}
    result = stats.factorial_effects(cube([crosser(600, config="N0"), paused]), "N").squeeze()
    assert result.estimate.isnull() and (result.estimate_min, result.estimate_max) == (400, 49_400)


def test_comparisons_sweep_thresholds_and_horizons(cube, factorial):
    c, sides = cube(factorial), ("N0C0T0W0", "N1C0T0W0")
    for statistic, args in (
        (stats.factorial_effects, ()),
        (stats.paired_advantage, sides),
        (stats.conditional_ratio, sides),
        (stats.compare, sides),
        (stats.rmst_contrast, sides),
        (stats.matched_endpoints, sides),
    ):
        swept = statistic(c, *args, threshold=[0.5, 0.9], horizon=[20_000, 50_000])
        one = statistic(c, *args, threshold=0.9, horizon=20_000).drop_vars(["horizon", "threshold"])
        assert_equal(swept.sel(threshold=0.9, horizon=20_000, drop=True), one)
