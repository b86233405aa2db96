"""Survival analysis against R, scipy and values worked by hand."""

import json
from math import log, sqrt

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from grokstore import stats


def arms(frame, arm):
    frame = frame.assign(config=frame[arm], seed=frame.groupby(arm).cumcount())
    data = frame.set_index(["config", "seed"]).to_xarray()
    return data.time, data.event


@pytest.fixture
def expected(checks):
    return json.loads((checks / "survival" / "expected.json").read_text())


def test_pbc_matches_survrm2(checks, expected):
    frame = pd.read_csv(checks / "survival" / "pbc.csv")
    time, event = arms(frame.assign(time=frame.time_days / 365.25), "arm")
    result = stats.rmst(time, event, horizon=10, interval="normal")
    for arm in (0, 1):
        ours = [round(result[name].sel(config=arm).item(), 3) for name in ("rmst", "se", "lo", "hi")]
        assert ours == expected["pbc"][f"arm{arm}"]
    contrast = stats.rmst_contrast(time, event, 1, 0, horizon=10, interval="normal")
    for name, theirs in (("difference", "difference"), ("ratio", "ratio"), ("lost_ratio", "rmtl_ratio")):
        ours = [round(contrast[name + part].item(), 3) for part in ("", "_lo", "_hi", "_p")]
        assert ours == expected["pbc"][theirs]


def test_gehan_matches_survfit_and_survdiff(checks, expected):
    time, event = arms(pd.read_csv(checks / "survival" / "gehan.csv"), "treat")
    curves = stats.kaplan_meier(time, event, interval="normal")
    digits = {"at_risk": 0, "events": 0, "survival": 3, "se": 4, "lo": 3, "hi": 3}
    for at, *row in expected["gehan"]["km_6mp"]:
        point = curves.sel(config="6-MP", time=at)
        assert [round(point[name].item(), places) for name, places in digits.items()] == row
    test = stats.logrank(time, event, "6-MP", "control", method="normal")
    assert round(test.chi2.item(), 1) == expected["gehan"]["logrank_chisq"]
    assert float(f"{test.p.item():.3g}") == expected["gehan"]["logrank_p"]
    result, theirs = (
        stats.rmst(time, event, 23, interval="normal"),
        expected["gehan"]["computed_here_not_published"],
    )
    for arm, key in (("6-MP", "rmst_se_6mp"), ("control", "rmst_se_control")):
        assert [result[name].sel(config=arm).item() for name in ("rmst", "se")] == approx(theirs[key])


def test_times_of_your_own_have_no_horizon():
    time = xr.DataArray([80_000, 90_000, 100_000], dims="seed")
    result = stats.rmst(time, time > 0)
    assert (result.rmst, result.horizon, result.hi) == (90_000, np.inf, np.inf) and 0 < result.lo < 80_000
    assert stats.rmst(time, time > 0, interval="normal").rmst == approx(90_000)
    with pytest.raises(ValueError, match=r"censored.*pass horizon="):
        stats.rmst(time, time < 100_000)
    assert stats.rmst(time, time < 100_000, 100_000).rmst == 90_000


@pytest.mark.filterwarnings("ignore::grokstore.stats.ExtrapolationWarning")
@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1, max_size=12))
def test_curves_match_scipy(sample):
    time, event = (xr.DataArray(list(column), dims="seed") for column in zip(*sample, strict=True))
    ours = stats.kaplan_meier(time, event, interval="normal").drop_sel(time=0)
    theirs = scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(time.values, ~event.values)).sf
    np.testing.assert_allclose(ours.time, theirs.quantiles)
    np.testing.assert_allclose(ours.survival, theirs.probabilities, atol=1e-12)
    assert ours.at_risk.values.tolist() == [(time >= at).sum() for at in ours.time.values]
    if event.all():
        assert ours["median"] == np.median(time)


def test_a_band_worked_by_hand_ends_with_its_last_run():
    time = xr.DataArray([[1, 2, 2, 3], [9, 9, 9, 9]], dims=("config", "seed"))
    event = xr.DataArray([[1, 1, 0, 0], [0, 0, 0, 0]], dims=time.dims)
    result = stats.kaplan_meier(time, event, interval="normal")
    np.testing.assert_allclose(result.survival, [[1, 0.75, 0.5, 0.5, np.nan], [1] * 5])
    point = result.isel(config=0).sel(time=2)
    assert (point.se.item(), point.lo.item(), point.hi.item()) == approx((0.25, 0.5 * np.exp(-0.979982), 1))
    assert (point.censored, point["median"], point.median_lo) == (1, 2, 1)
    assert result.lo[1].isnull().all() and result["median"][1].isnull()


def test_contrast_and_logrank_worked_by_hand():
    time = xr.DataArray([[1, 3], [4, 8], [9, 9]], {"config": ["a", "b", "never"]}, ("config", "seed"))
    result = stats.rmst_contrast(time, time < 9, "a", "b", horizon=9, interval="normal")
    assert (result.difference, result.ratio, result.lost_ratio) == approx((-4, 1 / 3, 7 / 3))
    assert result.difference_hi == approx(-4 + 1.959964 * sqrt(1 / 2 + 2))
    assert log(result.ratio_hi) == approx(log(1 / 3) + 1.959964 * sqrt(1 / 8 + 2 / 36))
    assert stats.rmst_contrast(
        time, time < 9, "a", "never", horizon=9, interval="normal"
    ).difference_p.isnull()
    # Two crossings against 1/2 + 1/3 expected, with variance 1/4 + 2/9.
    assert stats.logrank(time, time < 9, "a", "b").z == approx((2 - 5 / 6) / sqrt(17 / 36))
    assert stats.logrank(time, time < 0, "a", "b").p.isnull()
    assert stats.logrank(time * 0 + 5, time > 0, "a", "b").p.isnull()


def test_crossings_and_relapses_of_public_logs(checks, cube, run):
    for log_file in pd.read_csv(checks / "logs" / "expected.csv").itertuples():
        path = checks / "logs" / log_file.file
        frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_json(path, lines=True)
        frame = frame.dropna(subset=["step", "test_acc"])
        c = cube([run(dict(zip(frame.step.astype(int), frame.test_acc / log_file.scale, strict=True)))])
        np.testing.assert_equal(stats.grokking_delay(c).crossing.item(), log_file.first_step_above_095)
        assert stats.persistence(c).relapses.item() == log_file.relapse_checkpoints
