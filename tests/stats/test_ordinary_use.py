"""What people do to a cube, and the runs that they bring: each gives the right value, or says why not."""

import copy
import io
import pickle
from math import inf, nan

import numpy as np
import pytest
import xarray as xr
from pytest import approx
from xarray.testing import assert_equal

import grokstore
from grokstore import stats


def refused(cause):
    return pytest.raises(ValueError, match=cause)


@pytest.fixture(scope="module")
def b():
    """Ten finished runs, to which no training can add."""
    return grokstore.example().cube(group="depth", config="baseline", depth=1)


def unlinked(cube):
    """As an older release exported it."""
    return cube.drop_vars([name for name in cube.data_vars if name.startswith("previous_epoch")])


def through_netcdf(cube):
    file = io.BytesIO()
    cube.to_netcdf(file, engine="h5netcdf")
    return xr.load_dataset(io.BytesIO(file.getvalue()), engine="h5netcdf")


def concatenated(cube):
    return xr.concat([cube.isel(seed=slice(5)), cube.isel(seed=slice(5, None))], "seed", join="exact")


def test_a_cube_that_is_only_moved_gives_the_truth_in_silence(b):
    copies = [copy.deepcopy(b), pickle.loads(pickle.dumps(b)), through_netcdf(b), concatenated(b)]
    assert len(pickle.dumps(b.run_id.isel(seed=0).compute())) < 20_000
    for same in (b, b.compute(), unlinked(b), b.fillna(0), *copies):
        row = stats.summary(same)
        assert (row.crossings.item(), row.runs.item(), row.rmst.item()) == approx((4, 10, 47_540))


@pytest.mark.parametrize(
    "link", [lambda c: c, through_netcdf, concatenated, unlinked], ids=["lazy", "netcdf", "concat", "old"]
)
@pytest.mark.parametrize(
    ("change", "statistic", "cause"),
    [
        (lambda c: c.isel(epoch=slice(None, None, 5)), stats.summary, "as by thinning"),
        (lambda c: c.assign_coords(epoch=c.epoch * 10), stats.summary, "keep the stored epochs"),
        (lambda c: c.assign_coords(epoch=c.epoch / 1000), stats.summary, "keep the stored epochs"),
        (lambda c: c.sel(epoch=slice(10_000, None)), stats.fourier_timing, "start of some histories"),
        (lambda c: c.sel(epoch=slice(10_000, None)), stats.accuracy, "start of some histories"),
    ],
)
def test_changed_epochs_are_refused(b, link, change, statistic, cause):
    with refused(cause):
        statistic(change(link(b)))


def test_one_metric_of_a_thinned_cube_is_refused(b):
    with refused("as by thinning"):
        stats.summary(b[["test_acc"]].isel(epoch=slice(1, None, 5)))
    assert stats.summary(b[["test_acc"]].sel(epoch=slice(None, 40_000))).crossings == 1


def test_masked_values_are_refused_and_smoothed_ones_are_read(b):
    with refused("as after masking"):
        stats.summary(b.assign(test_acc=b.test_acc.where(b.test_acc < 0.9)))
    with refused("as by thinning"):
        stats.summary(b.assign(error=1 - b.test_acc).thin(epoch=5), variable="error", direction="below")
    with refused("min_periods=1"):
        stats.summary(b.assign(test_acc=b.test_acc.rolling(epoch=3).mean()))
    smooth = b.assign(test_acc=b.test_acc.rolling(epoch=3, min_periods=1).mean())
    with refused("goes on changing after `last_epoch`"):
        stats.first_crossing(unlinked(smooth))
    masked = smooth.assign(test_acc=smooth.test_acc.where(b.epoch <= b.last_epoch))
    assert_equal(stats.first_crossing(unlinked(masked)), stats.first_crossing(smooth))


def test_a_consistent_change_of_units_is_followed(b):
    in_steps = {name: b[name].variable * 10 for name in ("horizon", "last_epoch", "previous_epoch")}
    assert stats.summary(b.assign_coords(epoch=b.epoch * 10).assign(in_steps)).rmst.item() == approx(475_400)
    crossings = stats.first_crossing(b)
    with refused("change of units"):
        stats.rmst(crossings.time * 10, crossings.event)
    assert stats.rmst(crossings.time * 10, crossings.event, 500_000).rmst == approx(475_400)


def test_metrics_on_unlike_grids_within_one_run(tmp_path):
    store = grokstore.open(tmp_path / "runs.h5", "a")
    epochs = np.arange(101)
    test_acc = np.where(epochs % 10, nan, np.where(epochs >= 40, 1, 0.1))
    labels = {"group": "g", "config": "c", "partition": 0, "depth": 1, "horizon": 100}
    store.add_history(
        {"epoch": epochs, "test_acc": test_acc, "train_loss": 1 / (1 + epochs)}, seed=0, **labels
    )
    store.add_history({"epoch": epochs[::5], "test_acc": 1.0 * (epochs[::5] >= 55)}, seed=1, **labels)
    cube = store.cube()
    apart = xr.concat([store.cube(seed=0), store.cube(seed=1)], "seed", join="outer")
    for same in (cube, apart, cube.fillna(0), cube.assign(test_acc=cube.test_acc.fillna(1))):
        assert stats.summary(same).rmst == 47.5 and stats.persistence(same).relapses.sum() == 0
    errors = cube.assign(error=1 - cube.test_acc)
    assert stats.summary(errors, variable="error", threshold=0.05, direction="below").rmst == 47.5
    with refused("as after masking"):
        stats.summary(cube.assign(test_acc=cube.test_acc.where(cube.epoch != 40)))


def test_a_loss_crosses_by_falling(b):
    loss = b.test_loss.squeeze()
    falls = loss.epoch.where(loss < 0.1).min("epoch")
    row = stats.summary(b, variable="test_loss", threshold=0.1).squeeze()
    assert (row.crossings, row.conditional_mean) == approx((int(falls.count()), float(falls.mean())))
    assert row.best_mean == approx(float(loss.min("epoch").mean())) and row.attrs["direction"] == "below"
    assert b.grok.rmst(variable="test_loss", threshold=0.1).rmst.item() == approx(row.rmst.item())
    assert b.grok.rmst(variable="test_loss", threshold=0.1, direction="above").rmst == 1
    assert (stats.accuracy(b, "test_loss", direction="above").best.squeeze() == loss.max("epoch")).all()

    errors = b.assign(error=1 - b.test_acc)
    assert stats.summary(errors, variable="error", threshold=0.05, direction="below").rmst == approx(47_540)
    with refused('starts above 0.05.*direction="above" or "below"'):
        stats.first_crossing(errors, 0.05, "error")
    assert stats.summary(b, threshold=1e-9, variable="test_loss").crossings.isnull()  # some stopped early
    with pytest.raises(ValueError, match="direction must be one of 'above', 'below'"):
        stats.first_crossing(b, direction="down")


def test_a_diverged_loss_ends_infinite(cube, run):
    c = cube([run({1: 0.5, 2: 0.1, 3: nan}, status="diverged", horizon=9), run({1: 0.5, 9: 0.2}, seed=1)])
    row = stats.summary(c.rename(test_acc="loss"), variable="loss", threshold=0.3).squeeze()
    assert (row.best_mean, row.final_mean) == approx((0.15, inf)) and row.final_sd.isnull()


def test_percentages_are_refused(b):
    percent = b.assign(test_acc=b.test_acc * 100)
    for c, name in ((percent, "test_acc"), (percent[["test_acc"]], "test_acc")):
        for statistic in (stats.summary, stats.accuracy):
            with pytest.raises(ValueError, match="divide percentages by 100"):
                statistic(c, variable=name)
    own = percent[["test_acc"]].rename(test_acc="val_accuracy")
    with pytest.raises(ValueError, match="divide percentages by 100"):
        stats.summary(own, variable="val_accuracy")
    assert stats.summary(own, variable="val_accuracy", threshold=95).crossings == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.isel(epoch=[0, 1, 1]), "drop_duplicates"),
        (lambda c: c.assign_coords(epoch=c.epoch.astype(str)), "finite numbers"),
        (lambda c: c.assign_coords(step=c.epoch * 2).swap_dims(epoch="step"), "no longer a dimension"),
    ],
)
def test_an_unusable_epoch_axis_is_refused(b, change, message):
    with pytest.raises(ValueError, match=message):
        stats.summary(change(b))


@pytest.mark.parametrize("link", [lambda c: c, unlinked, lambda c: c[["test_acc"]]])
def test_a_slice_that_starts_inside_a_relapse(added, link):
    c = link(added(("c", range(0, 1001, 200), [0.1, 1, 1, 0.5, 1, 1], {"horizon": 1000})))
    assert stats.persistence(c).relapses == 1
    with refused("start of some histories"):
        stats.persistence(c.sel(epoch=slice(600, None)))


def test_filling_two_grids_invents_no_relapse(added, log):
    c = added(log(400, 2000, 200, horizon=2000), log(400, 2000, 50, horizon=2000))
    for filled in (c.fillna(0), c.fillna(1), c.assign(test_acc=c.test_acc.interpolate_na("epoch"))):
        assert_equal(stats.persistence(filled), stats.persistence(c))
    for filled in (unlinked(c).fillna(0), c[["test_acc"]].fillna(0)):
        with refused("as by fillna"):
            stats.persistence(filled)
    errors = c.assign(error=1 - c.test_acc).fillna(0)
    assert stats.first_crossing(errors, 0.05, "error", direction="below").time.values.tolist() == [[400, 400]]


def test_filling_crossings_makes_no_run(added, log):
    times = {"few": (1000, 1000, 2000), "many": (1000,) * 10}
    c = added(*(log(t, 2000, config=name, horizon=50_000) for name in times for t in times[name]))
    crossings = stats.first_crossing(c)
    time, event = crossings.time.fillna(50_000), crossings.event.fillna(0)
    for area in (stats.rmst(time, event), crossings.fillna(0).grok.rmst()):
        assert (area.rmst.sel(config="few"), area.runs.sel(config="few")) == approx((4000 / 3, 3))
    with pytest.warns(stats.CoverageWarning, match="tied at one extreme"):
        assert stats.crossed_bootstrap(time.drop_sel(config="many")).estimate == approx(4000 / 3)
    assert stats.matched_difference(time, "few", "many").estimate == approx(1000 / 3)


def test_masking_the_censored_runs_is_refused(b):
    crossings = stats.first_crossing(b)
    with refused("runs that did not cross"):
        crossings.where(crossings.event == 1).grok.rmst()
    assert crossings.where(crossings.seed > 42).grok.rmst().runs == 9


def test_a_delay_is_censored_with_its_run(b):
    delays = stats.grokking_delay(b).squeeze()
    assert (delays.delay.mean("seed"), delays.event.sum()) == (46_980, 4)
    area = stats.rmst(delays.delay, delays.event)
    assert area.horizon == 50_000 - delays.memorization.max()
    assert area.rmst == approx(float(delays.delay.clip(max=area.horizon).mean()))
    assert_equal(delays.grok.rmst(), area)


def test_one_run_does_not_speak_for_nine_paused_ones(added, log):
    paused = [log(inf, 1000, horizon=50_000)] * 9 + [log(2000, 2000, horizon=50_000)]
    c = added(*paused, *(log(t, 3000, config="d", horizon=50_000) for t in range(1400, 3001, 200)))
    for statistic in (c.grok.summary, c.grok.rmst, c.grok.first_crossing().grok.rmst):
        row = statistic().sel(config="c")
        assert row.rmst.isnull() and (row.rmst_min, row.rmst_max) == (1100, 45_200)
        assert row.note.item().startswith("9 of 10 runs undecided, watched only to epoch 1,000 of 50,000")
        with pytest.warns(stats.ExtrapolationWarning, match="stand in for the undecided"):
            assert statistic(interval="normal").extrapolated.values.tolist() == [True, False]
    curve = c.grok.kaplan_meier().sel(config="c", time=2000)
    assert curve.survival.isnull() and (curve.survival_min, curve.survival_max) == (0, 0.9)
    contrast = c.grok.rmst_contrast("c", "d")
    assert contrast.difference.isnull() and contrast.difference_p.isnull()
    assert (contrast.difference_min, contrast.difference_max) == (1100 - 2200, 45_200 - 2200)
    assert c.grok.conditional_ratio("c", "d").ratio.isnull()
    area = c.grok.rmst().sel(config="c")
    assert area.lo < 1000 and area.hi > 49_000
    assert stats.summary(c, horizon=1000).rmst.values.tolist() == [1000, 1000]


def test_censored_times_have_no_matched_difference():
    cube = grokstore.example().cube(group="depth", depth=1).squeeze()
    sides = "baseline", "sphere-fourier"
    for times in (cube, stats.first_crossing(cube).time):
        result = stats.matched_difference(times, *sides)
        assert result.estimate.isnull() and result.lo.isnull() and "use compare" in result.note.item()
        assert (result.estimate_min, result.estimate_max) == (46_780, inf)
    delays = stats.grokking_delay(cube)
    renamed = stats.first_crossing(cube).time.rename("T")
    for derived in (delays.crossing, renamed, renamed - delays.memorization, stats.fourier_timing(cube).lead):
        assert stats.matched_difference(derived, *sides).estimate.isnull()
    assert stats.crossed_bootstrap(delays.crossing.sel(config="baseline")).estimate.isnull()
    assert stats.matched_difference(delays.event, *sides).estimate == -0.6
    assert stats.matched_difference(delays.memorization, *sides).pairs == 10
    early = cube.sel(epoch=slice(None, 1000))
    assert stats.matched_difference(stats.accuracy(early).final, *sides).estimate.isnull()
    assert stats.crossed_bootstrap(stats.first_crossing(early).time.sel(config="baseline")).estimate.isnull()


def test_a_log_that_starts_above_the_threshold_crossed_at_an_unknown_time(added, log):
    c = added(*[log(0, 6000, start=5000, horizon=6000)] * 5, *[log(600, 6000, config="d", horizon=6000)] * 5)
    row = stats.summary(c).sel(config="c")
    assert row.crossings == 5 and (row.rmst_min, row.rmst_max, row.median_min, row.median_max) == (
        0,
        5000,
        0,
        5000,
    )
    assert row[["rmst", "median", "conditional_mean"]].to_dataarray().isnull().all()
    assert "past the threshold when first seen" in row.note.item()
    crossings = stats.first_crossing(c)
    assert crossings.time.sel(config="c").isnull().all() and crossings.event.all()
    assert_equal(stats.rmst(crossings.time, crossings.event), stats.rmst(c))
    assert stats.compare(c, "c", "d").p == 1 and stats.logrank(c, "c", "d").p.isnull()
    assert stats.kaplan_meier(c).survival.sel(config="c").isnull().all()
    assert stats.persistence(c).immediate.sel(config="c").isnull().all()
    assert stats.outcomes(c).time.isna().sum() == stats.align(c).left_out == 5


def test_nothing_counts_after_the_horizon_or_a_divergence(tmp_path):
    store = grokstore.open(tmp_path / "runs.h5", "a")
    labels = {"group": "g", "config": "c", "partition": 0, "depth": 1, "horizon": 20}
    store.add_history({"epoch": [0, 10, 20, 30], "test_acc": [0, 0, 0, 1]}, seed=0, **labels)
    with store.log_run(seed=1, **labels) as run:
        for epoch, loss in enumerate([1, nan, nan]):
            run.log(epoch, train_loss=loss, test_acc=float(epoch > 0))
    cube = store.cube().squeeze()
    assert stats.first_crossing(cube).time.values.tolist() == [20, 20]
    assert stats.summary(cube).crossings == 0 and stats.summary(cube, horizon=30).crossings == 1


def test_a_run_without_an_evaluation_is_undecided(tmp_path):
    store = grokstore.open(tmp_path / "runs.h5", "a")
    labels = {"group": "g", "config": "c", "partition": 0, "depth": 1, "horizon": 20}
    store.add_history({"epoch": [0, 10, 20], "test_acc": [0, 1, 1]}, seed=0, **labels)
    with store.log_run(seed=1, **labels):
        cube = store.cube()
    for result in (stats.summary(cube), stats.rmst(stats.first_crossing(cube))):
        assert result.rmst.isnull() and (result.runs, result.rmst_min, result.rmst_max) == (2, 5, 15)


@pytest.mark.parametrize("status", ["stopped", None])
def test_logs_that_end_at_their_crossing_have_all_crossed(added, log, status):
    ends = {"c": (1000, 5000, 9000), "d": (600, 800, 1000)}
    c = added(*(log(t, t, config=name, status=status) for name in ends for t in ends[name]))
    row = stats.summary(c).sel(config="c")
    assert (row.crossings, row.unfinished, row.final_mean, row.rmst) == approx((3, 0, 1, 5000))
    assert row.horizon == 9000 and row.horizon_inferred
    assert c.grok.rmst().rmst.values == approx([5000, 800])
    assert stats.paired_advantage(c, "c", "d").estimate == 4200
    assert stats.conditional_ratio(c, "c", "d").ratio == 6.25
    assert stats.persistence(c).persistent.count() == (0 if status else 1)
    assert stats.matched_endpoints(c, "c", "d").missing_pairs == 3


def test_logs_without_a_horizon_share_one_and_short_ones_are_undecided(added, log):
    stuck = [log(inf, 1000, config="stuck")] * 3
    c = added(*stuck, *[log(3200, 3200)] * 9, log(inf, 200))
    for source in (c, c[["test_acc"]]):
        rows = stats.summary(source)
        assert rows.horizon.values.tolist() == [3200, 3200] and rows.horizon_inferred.all()
        assert rows.crossings.values.tolist() == [9, 0] and rows.undecided.values.tolist() == [1, 3]
        assert rows.rmst.isnull().all() and rows.rmst_min.sel(config="stuck") == 1000
        assert rows.best_mean.isnull().all() and stats.accuracy(source).best.count() == 9
    groups = added(log(inf, 1000, group="A"), log(3200, 4000, group="B"))
    np.testing.assert_equal(stats.summary(groups).rmst.values.ravel(), [nan, 3200])


def test_a_param_with_the_name_of_a_result_gives_way(added, log):
    row = stats.summary(added(log(200, 400, params={"runs": 777})))
    assert "runs" in row.data_vars and (row.runs, row.runs_setting) == (1, 777)


def test_two_grids_give_bounds_in_a_comparison_of_means(added, log):
    times, steps = (1010, 1230, 1450, 1670, 1890), {"N0": 200, "N1": 10}
    c = added(*(log(t, 2000, steps[name], name, horizon=2000) for name in steps for t in times))
    crossings = c.grok.first_crossing()
    for result, name, truth in (
        (c.grok.paired_advantage("N0", "N1"), "estimate", 0),
        (c.grok.conditional_ratio("N0", "N1"), "ratio", 1),
        (c.grok.rmst_contrast("N0", "N1"), "difference", 0),
        (crossings.grok.rmst_contrast("N0", "N1"), "difference", 0),
        (crossings.grok.matched_difference("time", "N0", "N1"), "estimate", 0),
        (c.grok.factorial_effects("N"), "estimate", 0),
    ):
        assert result[name].isnull() and result[f"{name}_min"] < truth < result[f"{name}_max"]
        assert "evaluated at different epochs" in result.note.item()
    assert c.grok.logrank("N0", "N1").p.isnull()
    coarse = np.ceil(crossings.time.drop_vars("resolution") / 200) * 200
    assert stats.matched_difference(coarse, "N0", "N1").estimate == 0


def test_one_logarithmic_grid_is_one_grid(added):
    epochs = np.unique(np.geomspace(1, 10_000, 40).astype(int))
    times = {"slow": (3000, 5000, 8000), "fast": (100, 200, 300)}
    c = added(*((name, epochs, 1.0 * (epochs >= t), {}) for name in times for t in times[name]))
    assert stats.paired_advantage(c, "slow", "fast").pairs == 3
