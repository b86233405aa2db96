"""Selections and options that change what was seen of a run."""

import subprocess
import sys
from math import isnan, nan

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_equal

from grokstore import stats


@pytest.fixture
def grid(cube, run):
    def history(crossing):
        return {epoch: float(epoch >= crossing) for epoch in (1, *range(200, 2001, 200))}

    times = {"a": (400, 1400, 9999), "b": (200, 600, 800)}
    runs = [run(history(t), config=c, seed=seed) for c in times for seed, t in enumerate(times[c])]
    return cube(runs).assign_coords(scale=("config", [1.0, 10.0]))


@pytest.mark.parametrize(
    "cut",
    [lambda c: c.sel(epoch=slice(None, 1100)), lambda c: c.where(c.epoch <= 1100)],
    ids=["sel", "where"],
)
def test_a_run_is_watched_only_as_far_as_the_selection(grid, cut, values):
    early = cut(grid).sel(config="a")
    assert stats.first_crossing(early).time.values.ravel().tolist() == [400, 1000, 1000]
    result = values(stats.summary(early))
    assert isnan(result["rmst"]) and isnan(result["final_mean"]) and result["undecided"] == 2
    assert stats.persistence(early).persistent.isnull().all()
    assert_equal(stats.summary(early, horizon=1000), stats.summary(grid.sel(config="a"), horizon=1000))


def test_a_diverged_run_does_not_carry_a_curve_past_the_selection(cube, run, crosser):
    diverged = run({1: 0.0, 150: nan}, status="diverged", horizon=50_000)
    c = cube(
        [diverged, run({1: 0.0, 100: 0.0, 200: 0.0, 400: 1.0}, horizon=50_000, status="stopped", seed=1)]
    )
    assert stats.summary(c.sel(epoch=slice(None, 200))).rmst.isnull().all()
    assert stats.summary(c.sel(epoch=slice(None, 100))).diverged.item() == 0


@pytest.mark.parametrize(
    "cut",
    [lambda c: c.sel(epoch=slice(1000, None)), lambda c: c.isel(epoch=-1), lambda c: c.where(c.epoch > 900)],
)
def test_cutting_off_the_start_is_refused(grid, cut):
    with pytest.raises(ValueError, match="may have crossed earlier"):
        stats.summary(cut(grid))


def test_a_grid_without_epoch_one_is_not_a_late_start(grid):
    assert stats.first_crossing(grid.sel(epoch=slice(200, None))).time.min() == 200


def test_the_shape_of_a_cube_does_not_matter(grid):
    whole = stats.summary(grid)
    assert_equal(stats.summary(grid.transpose()).transpose(*whole.runs.dims), whole)
    assert_equal(stats.summary(grid.isel(epoch=slice(None, None, -1))), whole)
    assert_equal(stats.summary(grid.sel(config="b")), whole.sel(config="b"))
    assert_equal(stats.summary(grid.swap_dims(config="scale")), whole.swap_dims(config="scale"))
    assert_equal(stats.summary(grid.stack(run=["seed", "partition"]), dim="run"), whole)
    assert_equal(stats.summary(grid.where(grid.seed > 0)), stats.summary(grid.sel(seed=[1, 2])))
    assert_equal(grid.groupby("config").map(stats.summary).rmst, whole.rmst)
    for drop in (False, True):
        one = grid.sel(group="g", config="a", seed=1, partition=0, depth=1, drop=drop)
        assert stats.summary(one).rmst.item() == one.grok.rmst().rmst.item() == 1400


def test_thresholds_and_horizons_become_dimensions(grid):
    swept = stats.summary(grid, threshold=[0.5, 1.0], horizon=[600, 2000, 3000])
    for threshold in swept.threshold.values:
        for horizon in swept.horizon.values:
            one = stats.summary(grid, threshold=threshold, horizon=horizon)
            assert_equal(
                swept.sel(threshold=threshold, horizon=horizon, drop=True).rmst,
                one.rmst.drop_vars("threshold"),
            )
    a = swept.sel(config="a", threshold=0.5).squeeze()
    assert a.crossings.values.tolist() == [1, 2, 2]
    np.testing.assert_equal(a.conditional_mean.values, [400, 900, nan])
    np.testing.assert_allclose(a.final_mean, [1 / 3, 2 / 3, nan])
    np.testing.assert_allclose(a.rmst, [1600 / 3, 3800 / 3, nan])
    other = grid.grok.rmst([600, 2000, 3000], ("seed", "partition"), threshold=[0.5, 1.0])
    assert_allclose(other.rmst.transpose(*swept.rmst.dims), swept.rmst)


def test_a_threshold_above_the_early_stop_leaves_the_crossings_unknown(cube, run, values):
    ends = [0.992, 0.992, 1.0]
    c = cube(
        [run({1: 0.0, 200: end}, status="stopped", horizon=50_000, seed=s) for s, end in enumerate(ends)]
    )
    assert stats.summary(c, threshold=0.99).crossings.item() == 3
    row = values(stats.summary(c, threshold=0.995))
    assert (row["crossings_min"], row["crossings_max"]) == (1, 3) and "stopped early" in row["note"]
    assert all(isnan(row[name]) for name in ("crossings", "conditional_mean", "rmst"))
    assert stats.summary(c, threshold=0.995, interval="normal").rmst.isnull()
    assert stats.first_crossing(c, 0.995).state.values.ravel().tolist() == ["stopped", "stopped", "crossed"]


def test_a_run_without_the_metric_has_no_time(cube, run, values):
    c = cube([run({0: 0.0, 10: 0.96, 20: 0.1})])
    assert stats.first_crossing(c, variable="train_acc").time.isnull().all()
    assert isnan(values(stats.grokking_delay(c))["delay"])
    assert stats.persistence(c).test_only.isnull().all()
    assert stats.persistence(c.drop_vars("train_acc")).relapsed.item() == 1


def test_delay_and_fourier_timing(cube, run, values):
    c = cube(
        [
            run(
                {1: 0.0, 200: 0.1, 400: 0.5, 600: 0.97, 800: 1.0},
                train_acc={1: 0.0, 200: 1.0},
                fve_top5={1: 0.10, 200: 0.14, 400: 0.2, 600: 0.5, 800: 0.6},
            )
        ]
    )
    assert values(stats.grokking_delay(c)) == {"memorization": 200, "crossing": 600, "delay": 400, "event": 1}
    assert values(stats.fourier_timing(c)) == {
        "rise": 400,
        "crossing": 600,
        "lead": 200,
        "fve_initial": 0.1,
        "fve_at_crossing": 0.5,
        "fve_peak": 0.6,
    }
    assert stats.fourier_timing(c, gain=0.45).lead.item() == -200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: stats.summary(c.test_acc), "not one variable"),
        (lambda c: stats.summary(c, dim="seeds"), "choose among the dimensions 'group'"),
        (lambda c: stats.summary(c.stack(run=["seed", "partition"])), "cannot reduce 'seed'"),
        (lambda c: stats.summary(c, threshold=95), "write 95% as 0.95"),
        (lambda c: stats.summary(c, threshold=nan), "finite number"),
        (lambda c: stats.summary(c, threshold=[0.9, 0.9]), "twice"),
        (lambda c: stats.summary(c, horizon=0), "positive"),
        (lambda c: stats.summary(c, horizon="50K"), "finite number"),
        (lambda c: stats.summary(c, level=95), "such as 0.95"),
        (lambda c: stats.first_crossing(c, variable="acc"), "choose among 'test_acc'"),
        (lambda c: stats.paired_advantage(c, "a", "z"), "choose among 'a', 'b'"),
        (lambda c: stats.paired_advantage(c, "a", "a"), "two different"),
        (lambda c: stats.paired_advantage(c.sel(config="a"), "a", "b"), "cannot compare along"),
        (lambda c: stats.paired_advantage(c, "a", "b", replicates=10**9), "replicates must"),
        (lambda c: stats.factorial_effects(c), "group='factorial'"),
        (lambda c: stats.geometry(c), "embeddings=True"),
        (lambda c: stats.effective_dim(c.test_acc), "'token' and 'feature'"),
        (lambda c: stats.rmst([1], [1]), "must be DataArrays"),
        (lambda c: stats.rmst(c.last_epoch, c.last_epoch), "event must be 1"),
        (lambda c: stats.rmst(-c.last_epoch, c.present), "not negative"),
        (lambda c: stats.crossed_bootstrap(c.last_epoch * np.inf), "must be finite"),
        (lambda c: stats.crossed_bootstrap(c.last_epoch, None), "at most two"),
    ],
)
def test_bad_input_names_the_cause(grid, call, message):
    with pytest.raises(ValueError, match=message):
        call(grid)


def test_the_accessor_has_every_statistic(grid):
    assert {name for name in dir(grid.grok) if name[0] != "_"} == {
        name for name in stats.__all__ if not name.endswith("Warning")
    }
    assert_equal(grid.grok.summary(horizon=600), stats.summary(grid, horizon=600))
    assert_equal(grid.grok.first_crossing(0.5).grok.rmst(), grid.grok.rmst(threshold=0.5))
    assert isinstance(grid.grok.first_crossing().grok.matched_difference("time", "a", "b"), xr.Dataset)
    assert_equal(grid.grok.matched_difference("a", "b"), stats.matched_difference(grid, "a", "b"))


@pytest.mark.parametrize("name", ["rmst_contrast", "logrank"])
def test_a_comparison_takes_a_cube_or_its_times(grid, name):
    statistic, crossings = getattr(stats, name), stats.first_crossing(grid)
    expected = statistic(crossings.time, crossings.event, "a", "b")
    for result in (
        statistic(grid, "a", "b"),
        statistic(grid, "a", b="b"),
        statistic(grid, a="a", b="b"),
        statistic(crossings, "a", "b"),
        getattr(grid.grok, name)("a", "b"),
    ):
        assert_equal(result, expected)
    with pytest.raises(ValueError, match="by name"):
        statistic(grid, "a", "b", 2000)


def test_importing_loads_nothing_heavy_and_nothing_else_of_ours():
    code = "import sys, grokstore.stats; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"scipy.stats", "torch", "numba"} & set(loaded)
    assert {name.split(".")[1] for name in loaded if name.startswith("grokstore.")} == {
        "stats",
        "sparse",
        "text",
        "errors",
    }


def test_values_filled_in_after_a_run_ended_are_ignored(cube, run):
    c = cube([run({1: 0.0, 2: 1.0}, status="stopped", horizon=3), run({1: 0.0, 2: 0.0, 3: 0.0}, seed=1)])
    assert_equal(stats.persistence(c.assign(test_acc=c.test_acc.fillna(0))), stats.persistence(c))


def test_bare_histories_serve_as_a_cube(values):
    curves = [[0.1, 0.96, 0.9, 0.99], [0.1, 0.2, 0.95, 0.3], [0.1, 0.2, nan, nan], [nan] * 4]
    bare = xr.Dataset({"test_acc": (("seed", "epoch"), curves)}, {"epoch": [0, 100, 200, 300]})
    crossings = stats.first_crossing(bare)
    np.testing.assert_equal(crossings.time.values, [100, 300, 100, nan])
    np.testing.assert_equal(crossings.event.values, [1, 0, 0, nan])
    np.testing.assert_equal(stats.persistence(bare).persistent.values, [1, 0, nan, nan])
    wanted = {"runs": 3, "undecided": 1, "horizon": 300, "horizon_inferred": True}
    assert wanted.items() <= values(stats.summary(bare)).items()
    assert stats.summary(bare).rmst_max.item() == pytest.approx(100 + 200 * 2 / 3)
    assert stats.first_crossing(bare.isel(seed=0)).time == 100
    assert stats.summary(bare.isel(seed=[3])).runs == 0


def test_complete_histories_give_the_same_without_their_cube(grid):
    inferred = "horizon_inferred"
    assert_equal(*(stats.summary(c).drop_vars(inferred) for c in (grid[["test_acc"]], grid)))


def test_runs_along_a_dimension_of_another_name_are_not_left_unreduced(grid):
    time = xr.DataArray([100, 300], dims="run")
    for call in (stats.rmst, stats.kaplan_meier, lambda time, _: stats.crossed_bootstrap(time)):
        with pytest.raises(ValueError, match="choose among the dimensions 'run'"):
            call(time, time > 0)
    assert stats.rmst(time, time > 0, dim="run").rmst == 200
    assert stats.summary(grid.isel(seed=0, partition=0, drop=True)).runs.values.ravel().tolist() == [1, 1]


def test_censored_runs_without_a_time_are_refused():
    time = xr.DataArray([39_800, 48_400, *[nan] * 8], dims="seed")
    with pytest.raises(ValueError, match="give each the epoch"):
        stats.rmst(time, time.notnull())
    with pytest.raises(ValueError, match="give each the epoch"):
        stats.rmst(time, time < 40_000, 48_400)
    assert stats.rmst(time.fillna(50_000), time.notnull(), horizon=50_000, dim="seed").rmst == 48_820
