"""What people do to a cube, and the runs that they bring: each gives the right value, or says why not."""

import copy
import pickle
from math import inf, nan

import numpy as np
import pytest
import xarray as xr
from pytest import approx
from xarray.testing import assert_equal

import grokstore
from grokstore import stats


def warns(cause):
    return pytest.warns(stats.StatsWarning, match=cause)


@pytest.fixture(scope="module")
def b():
    """Ten finished runs, to which no training can add."""
    return grokstore.example().cube(group="depth", config="baseline", depth=1)


@pytest.fixture
def added(tmp_path):
    """A store's cube of histories, each given as (config, epochs, accuracies, options)."""

    def add(*runs):
        store, seeds = grokstore.open(tmp_path / f"{len(list(tmp_path.iterdir()))}.h5", "a"), {}
        with store.transaction():
            for config, epochs, test_acc, options in runs:
                seeds[config] = seed = seeds.get(config, -1) + 1
                labels = {"group": "g", "config": config, "seed": seed, "partition": 0, "depth": 1}
                store.add_history({"epoch": epochs, "test_acc": test_acc}, **labels, **options)
        return store.cube().squeeze(["group", "partition", "depth"])

    return add


def log(crossing, end, step=200, config="c", **options):
    epochs = np.arange(0, end + 1, step)
    return config, epochs, np.where(epochs >= crossing, 1.0, 0.1), options


def unlinked(cube):
    """As it comes back from netCDF."""
    return cube.drop_vars("run_id")


def test_a_cube_that_is_only_moved_gives_the_truth_in_silence(b):
    for same in (b, b.compute(), unlinked(b), copy.deepcopy(b), pickle.loads(pickle.dumps(b)), b.fillna(0)):
        row = stats.summary(same)
        assert (row.crossings.item(), row.runs.item(), row.rmst.item()) == approx((4, 10, 47_540))


@pytest.mark.parametrize(
    "link", [lambda c: c, xr.Dataset.compute, unlinked], ids=["lazy", "loaded", "netcdf"]
)
@pytest.mark.parametrize(
    ("change", "statistic", "cause"),
    [
        (lambda c: c.isel(epoch=slice(None, None, 5)), stats.summary, "hidden, as by thinning"),
        (lambda c: c.assign_coords(epoch=c.epoch * 10), stats.summary, "keep the stored epochs"),
        (lambda c: c.assign_coords(epoch=c.epoch / 1000), stats.summary, "keep the stored epochs"),
        (lambda c: c.sel(epoch=slice(10_000, None)), stats.fourier_timing, "start of some histories"),
        (lambda c: c.sel(epoch=slice(10_000, None)), stats.accuracy, "start of some histories"),
    ],
)
def test_changed_epochs_are_named(b, link, change, statistic, cause):
    with warns(cause):
        statistic(change(link(b)))


def test_masked_and_edited_values_are_named(b):
    with warns("hidden, as by thinning or masking"):
        stats.summary(b.assign(test_acc=b.test_acc.where(b.test_acc < 0.9)))
    with warns("hidden, as by thinning or masking"):
        stats.summary(b.assign(error=1 - b.test_acc).thin(epoch=5), variable="error", direction="below")
    smooth = b.assign(test_acc=b.test_acc.rolling(epoch=3, min_periods=1).mean())
    with warns("differs from the stored values.*drop_vars"):
        edited = stats.first_crossing(smooth)
    with warns("goes on changing after `last_epoch`"):
        stats.first_crossing(unlinked(smooth))
    masked = smooth.assign(test_acc=smooth.test_acc.where(b.epoch <= b.last_epoch))
    assert_equal(stats.first_crossing(unlinked(masked)), edited)


def test_a_consistent_change_of_units_is_followed(b):
    steps = b.assign_coords(epoch=b.epoch * 10).assign(horizon=b.horizon * 10, last_epoch=b.last_epoch * 10)
    assert stats.summary(steps.isel(epoch=slice(1, None))).rmst.item() == approx(475_400)
    crossings = stats.first_crossing(b)
    with warns("change of units"):
        stats.rmst(crossings.time * 10, crossings.event)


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
    with warns('starts above 0.05.*direction="above" or "below"'):
        stats.first_crossing(errors, 0.05, "error")
    with warns("stopped early, on their accuracy, before test_loss crossed"):
        stats.first_crossing(b, 1e-9, "test_loss")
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
    with warns("start of some histories"):
        stats.persistence(c.sel(epoch=slice(600, None)))


def test_filling_two_grids_invents_no_relapse(added):
    c = added(log(400, 2000, 200, horizon=2000), log(400, 2000, 50, horizon=2000))
    for filled in (c.fillna(0), c.fillna(1), c.assign(test_acc=c.test_acc.interpolate_na("epoch"))):
        assert_equal(stats.persistence(filled), stats.persistence(c))
    for filled in (unlinked(c).fillna(0), c[["test_acc"]].fillna(0)):
        with warns("after fillna"):
            stats.persistence(filled)
    with warns("after fillna"):
        stats.first_crossing(c.assign(error=1 - c.test_acc).fillna(0), 0.05, "error", direction="below")


def test_filling_crossings_makes_no_run(added):
    times = {"few": (1000, 1000, 2000), "many": (1000,) * 10}
    c = added(*(log(t, 2000, config=name, horizon=50_000) for name in times for t in times[name]))
    crossings = stats.first_crossing(c)
    time, event = crossings.time.fillna(50_000), crossings.event.fillna(0)
    for area in (stats.rmst(time, event), crossings.fillna(0).grok.rmst()):
        assert (area.rmst.sel(config="few"), area.runs.sel(config="few")) == approx((4000 / 3, 3))
    with warns("tied at one extreme"):
        assert stats.crossed_bootstrap(time.drop_sel(config="many")).estimate == approx(4000 / 3)
    with warns("missing_pairs"):
        assert stats.matched_difference(time, "few", "many").estimate == approx(1000 / 3)


def test_masking_the_censored_runs_is_named(b):
    crossings = stats.first_crossing(b)
    with warns("every run that did not cross"):
        crossings.where(crossings.event == 1).grok.rmst()
    assert crossings.where(crossings.seed > 42).grok.rmst().runs == 9


def test_a_delay_is_censored_with_its_run(b):
    delays = stats.grokking_delay(b).squeeze()
    assert (delays.delay.mean("seed"), delays.event.sum()) == (46_980, 4)
    area = stats.rmst(delays.delay, delays.event)
    assert area.horizon == 50_000 - delays.memorization.max()
    assert area.rmst == approx(float(delays.delay.clip(max=area.horizon).mean()))
    assert_equal(delays.grok.rmst(), area)


def test_one_run_does_not_speak_for_nine_paused_ones(added):
    paused = [log(inf, 1000, horizon=50_000)] * 9 + [log(1200, 1200, horizon=50_000)]
    c = added(*paused, *(log(t, 3000, config="d", horizon=50_000) for t in range(1400, 3001, 200)))
    for statistic in (c.grok.summary, c.grok.rmst, c.grok.kaplan_meier):
        with warns("stand in for the undecided"):
            assert statistic().extrapolated.values.tolist() == [True, False]
    with warns("stand in for the undecided"):
        assert c.grok.rmst_contrast("c", "d").difference_p.isnull()
    with warns("stand in for the undecided"):
        area = c.grok.rmst(interval="bounded").sel(config="c")
    assert area.lo < 1000 and area.hi > 49_000
    assert not stats.summary(c, horizon=1000).extrapolated.any()
    with warns("stand in for the undecided"):  # as many that tie leave no standard error
        stats.summary(added(*paused[-2:] * 2))


@pytest.mark.parametrize("status", ["stopped", None])
def test_logs_that_end_at_their_crossing_have_all_crossed(added, status):
    ends = {"c": (1000, 5000, 9000), "d": (600, 800, 1000)}
    c = added(*(log(t, t, config=name, status=status) for name in ends for t in ends[name]))
    row = stats.summary(c).sel(config="c")
    assert (row.crossings, row.unfinished, row.final_mean, row.rmst) == approx((3, 0, 1, 5000))
    assert row.horizon == 9000 and row.horizon_inferred
    assert c.grok.rmst().rmst.values == approx([5000, 800])
    assert stats.paired_advantage(c, "c", "d").estimate == 4200
    assert stats.conditional_ratio(c, "c", "d").ratio == 6.25
    assert stats.persistence(c).persistent.count() == (0 if status else 6)
    with warns("only the last step of a log"):
        stats.matched_endpoints(c, "c", "d")


def test_a_log_that_never_crossed_still_sets_the_horizon(added):
    row = stats.summary(added(log(1000, 1000), log(inf, 4000), log(inf, 6000)))
    assert (row.horizon, row.crossings, row.rmst) == approx((4000, 1, 3000))


def test_two_grids_are_named_in_a_comparison(added):
    times, steps = (1010, 1230, 1450, 1670, 1890), {"N0": 200, "N1": 10}
    c = added(*(log(t, 2000, steps[name], name, horizon=2000) for name in steps for t in times))
    for compare in (
        c.grok.paired_advantage,
        c.grok.conditional_ratio,
        c.grok.rmst_contrast,
        c.grok.logrank,
        lambda *sides: c.grok.first_crossing().grok.matched_difference("time", *sides),
        lambda *_: c.grok.factorial_effects("N"),
    ):
        with warns("every 200 and every 10 epochs.*about 95 epochs slower"):
            compare("N0", "N1")
    crossings = stats.first_crossing(c).drop_vars("resolution")
    assert stats.matched_difference(np.ceil(crossings.time / 200) * 200, "N0", "N1").estimate == 0


def test_one_logarithmic_grid_is_one_grid(added):
    epochs = np.unique(np.geomspace(1, 10_000, 40).astype(int))
    times = {"slow": (3000, 5000, 8000), "fast": (100, 200, 300)}
    c = added(*((name, epochs, 1.0 * (epochs >= t), {}) for name in times for t in times[name]))
    assert stats.paired_advantage(c, "slow", "fast").pairs == 3
