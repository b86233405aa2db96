"""The ways in which a statistic on runs gives a plausible wrong number, each with values worked by hand."""

from math import isnan, nan, sqrt

import numpy as np
import pytest
import xarray as xr
from pytest import approx

from grokstore import stats


def test_an_empty_cell_is_not_a_failed_run(cube, crosser):
    c = cube([crosser(200, config="a", seed=0), crosser(400, config="b", seed=1, depth=2)])
    result = stats.summary(c).squeeze()
    assert result.runs.values.tolist() == result.crossings.values.tolist() == [[1, 0], [0, 1]]
    np.testing.assert_equal(result.rmst.values, [[200, nan], [nan, 400]])
    assert stats.first_crossing(c).event.mean() == 1
    assert stats.persistence(c).persistent.count() == 2


def test_crossing_is_strict_and_a_gap_is_neither_side(cube, run, values):
    c = cube([run({1: 0.95, 2: nan, 3: 0.96, 4: nan, 5: 0.96, 6: 0.95, 7: nan, 8: 0.2, 9: 1.0})])
    assert values(stats.first_crossing(c)) == {"time": 3, "event": 1}
    assert stats.persistence(c).relapses.item() == 2
    assert values(stats.relapse_episodes(c)) == {
        "start": 6, "end": 8, "recovery": 9, "evaluations": 2, "lowest": 0.2, "diverged": False,
    }  # fmt: skip


def test_a_threshold_is_compared_in_the_precision_of_the_data(cube, run):
    c = cube([run({1: 0.0, 2: 0.99, 3: 1.0})])
    assert stats.first_crossing(c.assign(test_acc=c.test_acc.astype("float32")), 0.99).time.item() == 3


def test_a_run_is_censored_where_it_was_last_seen(cube, run, crosser, values):
    waiting = run({1: 0.0, 1000: 0.1}, status="unfinished", horizon=50_000)
    assert values(stats.first_crossing(cube([waiting]))) == {"time": 1000, "event": 0}
    short = values(stats.summary(cube([waiting, crosser(400, seed=1)])))
    assert isnan(short["rmst"])
    assert short["rmst_note"] == "watched only to epoch 1,000 of 50,000"
    # One of three crosses at 400; the run that leaves at 1,000 hands its weight to the one at 2,000.
    three = cube([waiting, crosser(400, seed=1), crosser(2000, seed=2)])
    assert stats.summary(three, interval="normal").rmst.item() == approx(400 + 1600 * 2 / 3)
    row = values(stats.summary(three))
    assert isnan(row["rmst"]) and (row["rmst_min"], row["rmst_max"]) == approx((3400 / 3, 52_400 / 3))
    assert isnan(row["median"]) and (row["median_min"], row["median_max"]) == (1000, 2000)


def test_the_rows_of_a_group_share_the_furthest_of_their_horizons(cube, crosser):
    mixed = [crosser(3000, 5000), crosser(None, 9000, seed=1)]
    c = cube([*mixed, crosser(None, 1000, config="short"), crosser(9000, 10_000, group="other")]).squeeze()
    for statistic in (c.grok.summary, c.grok.rmst, c.grok.first_crossing().grok.rmst):
        result = statistic().transpose("group", "config")
        np.testing.assert_equal(result.horizon.values, [[5000, 5000], [10_000, nan]])
        np.testing.assert_equal(result.rmst.values, [[4000, nan], [9000, nan]])
        assert not result.horizon_inferred.any()
    assert stats.summary(c, horizon=1000).crossings.sum() == 0
    assert stats.summary(c, dim=("seed", "group")).horizon.values.tolist() == [5000, 5000]


def test_a_comparison_of_means_takes_the_shorter_horizon_and_one_of_ranks_loses_nothing(cube, crosser):
    c = cube([crosser(500, 1000, config="a"), crosser(3000, 5000, config="b")])
    assert stats.paired_advantage(c, "b", "a").estimate == stats.rmst_contrast(c, "b", "a").difference == 500
    assert stats.compare(c, "b", "a").ratio == 6


def test_a_diverged_run_stays_below_to_the_horizon(cube, run, values):
    before = run({1: 0.1, 200: 0.5, 310: nan}, status="diverged", horizon=50_000)
    after = run({1: 0.1, 200: 1.0, 310: nan}, status="diverged", horizon=50_000)
    assert values(stats.first_crossing(cube([before]))) == {"time": 50_000, "event": 0}
    result = values(stats.summary(cube([before, after | {"seed": 1}])))
    assert (result["diverged"], result["unfinished"], result["rmst"]) == (2, 0, 25_100)
    assert (result["best_mean"], result["final_mean"]) == (0.75, 0)
    result = values(stats.persistence(cube([after])))
    assert [result[name] for name in ("relapsed", "persistent", "immediate", "test_only")] == [1, 0, 0, 0]
    episode = values(stats.relapse_episodes(cube([after])))
    assert (episode["start"], episode["end"], episode["diverged"]) == (310, 50_000, True)


@pytest.mark.parametrize("status", ["stopped", "unfinished"])
def test_persistence_of_a_run_that_ended_early_is_unknown(cube, run, values, status):
    ending = {"status": status, "horizon": 1000, "train_acc": {1: 1.0, 2: 1.0, 3: 1.0, 4: 1.0}}
    calm = values(stats.persistence(cube([run({1: 0.0, 2: 1.0, 4: 1.0}, **ending)])))
    shaky = values(stats.persistence(cube([run({1: 0.0, 2: 0.96, 3: 0.5, 4: 1.0}, **ending)])))
    assert all(isnan(calm[name]) for name in ("relapses", "relapsed", "immediate"))
    assert (shaky["relapses"], shaky["relapsed"], shaky["immediate"]) == (1, 1, 0)
    for name in ("persistent", "sustained_crossing", "test_only"):
        assert isnan(calm[name]) and isnan(shaky[name])


def test_a_half_trained_group_shows_its_counts(cube, run, crosser, values):
    slow = run({1: 0.0, 200: 0.3}, status="unfinished", horizon=50_000, seed=1)
    crossed = run({1: 0.0, 600: 0.96}, status="unfinished", horizon=50_000, seed=2)
    result = values(stats.summary(cube([crosser(200), slow, crossed])))
    assert [result[name] for name in ("runs", "crossings", "undecided", "unfinished")] == [3, 2, 1, 2]
    assert all(
        isnan(result[name]) for name in ("conditional_mean", "conditional_sd", "best_mean", "final_mean")
    )
    # The undecided run may cross just after 200, or at the horizon.
    assert (result["conditional_mean_min"], result["conditional_mean_max"]) == approx((1000 / 3, 50_800 / 3))
    assert result["note"] == (
        "1 of 3 runs undecided, watched only to epoch 200 of 50,000; 1 of 3 runs crossed but unfinished"
    )
    so_far = values(stats.accuracy(cube([slow])))
    assert isnan(so_far["final"]) and so_far["latest"] == so_far["best_so_far"] == 0.3


def test_the_papers_baseline_row_with_greenwoods_error(cube, crosser, values):
    c = cube([crosser(time, seed=seed) for seed, time in enumerate([39_800, 48_400] + [None] * 8)])
    result = values(stats.summary(c))
    assert (result["crossings"], result["runs"], result["conditional_mean"]) == (2, 10, 44_100)
    assert round(result["conditional_sd"]) == 6081
    assert result["rmst"] == approx(48_820)
    assert result["rmst_se"] == approx(sqrt(9020**2 / 90 + 1280**2 / 72))


def test_no_normal_interval_when_nothing_crossed(cube, crosser, values):
    result = values(stats.summary(cube([crosser(None, seed=seed) for seed in range(3)]), interval="normal"))
    assert result["rmst"] == 50_000
    assert all(isnan(result[name]) for name in ("rmst_se", "rmst_lo", "rmst_hi", "conditional_mean"))


def test_a_run_that_groups_share_counts_once(cube, crosser):
    runs = [crosser(200 * (seed + 1), seed=seed) for seed in range(8)]
    twice = cube([*runs, *(run | {"group": "h"} for run in runs[2:])])
    for name in ("summary", "rmst", "kaplan_meier", "seeds_needed"):
        pooled = getattr(twice.grok, name)(dim=("group", "seed", "partition"))
        xr.testing.assert_equal(pooled, getattr(cube(runs).grok, name)(dim=("group", "seed", "partition")))
    assert stats.rmst(twice.grok.first_crossing(), dim=("group", "seed")).runs == 8


def test_partitions_crossed_with_seeds_give_no_interval(cube, crosser):
    design = [{"config": c, "seed": s, "partition": p} for c in "ab" for s in range(4) for p in range(2)]
    grid = cube([crosser(200 * (1 + number), **cell) for number, cell in enumerate(design)])
    both = ("seed", "partition")
    for statistic, estimate, withheld in (
        (lambda dim: stats.summary(grid, dim), "rmst", ["rmst_se", "rmst_lo", "median_hi"]),
        (lambda dim: stats.rmst(grid, dim=dim), "rmst", ["se", "lo", "hi"]),
        (lambda dim: stats.kaplan_meier(grid, dim=dim).sel(time=0), "survival", ["lo", "hi", "median_lo"]),
        (lambda dim: stats.compare(grid, "a", "b", dim=dim), "ratio", ["p", "ratio_lo", "ratio_hi"]),
        (lambda dim: stats.rmst_contrast(grid, "a", "b", dim=dim), "ratio", ["ratio_p", "difference_lo"]),
        (lambda dim: stats.logrank(grid, "a", "b", dim=dim), "runs_a", ["p"]),
    ):
        result = statistic(both)
        assert result[withheld].to_dataarray().isnull().all() and result[estimate].notnull().all()
        assert not result.independent.any() and "not independent" in result.note.values.flat[0]
        assert statistic("seed")[withheld].to_dataarray().notnull().all()
    own_split_each = cube([crosser(200, seed=seed, partition=seed) for seed in range(3)])
    assert stats.summary(own_split_each).independent.all()


def test_only_the_papers_bootstrap_warns_when_few_cross(cube, crosser):
    design = [{"seed": seed, "partition": partition} for seed in range(5) for partition in range(5)]
    slow = [crosser(40_000 if i < 2 else None, config="slow", **cell) for i, cell in enumerate(design)]
    c = cube(slow + [crosser(1000, config="fast", **cell) for cell in design])
    result = stats.paired_advantage(c, "slow", "fast").squeeze()
    assert result.estimate == 48_200 and result.few_crossings
    assert result.lo < result.welch_lo < result.estimate < result.bootstrap_hi < result.welch_hi
    with pytest.warns(stats.CoverageWarning, match="too few runs cross") as caught:
        assert stats.crossed_bootstrap(result.difference).lo == result.bootstrap_lo
    assert caught[0].filename == __file__


def test_geometry_drops_no_row_and_centres_all_but_the_norms():
    e = xr.DataArray([[3.0, 0], [0, 4], [6, 8]], dims=("token", "feature"))
    assert stats.norm_cv(e) == approx(np.std([3, 4, 10], ddof=1) / np.mean([3, 4, 10]))
    assert stats.norm_cv(e + 5) != approx(stats.norm_cv(e))
    assert stats.effective_dim(e + 5) == approx(stats.effective_dim(e))
    assert stats.fourier_fve(e + 5, [1]) == approx(stats.fourier_fve(e, [2, 4])) == 1
