"""Survival statistics against those of R's survival and survRM2 packages, on the seeded data of r/make.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from grokstore import stats

# In "ties", three runs outlast six that were censored.
FEW_LEFT = pytest.mark.filterwarnings("ignore::grokstore.stats.ExtrapolationWarning")
pytestmark = pytest.mark.parametrize(
    "sample", ["ten-seeds", "cut-short", pytest.param("ties", marks=FEW_LEFT)]
)


def from_r(name, sample):
    frame = pd.read_csv(Path(__file__).parent / "r" / f"{name}.csv", comment="#")
    assert sample in frame["sample"].values
    return frame[frame["sample"] == sample].drop(columns="sample")


@pytest.fixture
def runs(sample):
    frame = from_r("runs", sample)
    data = frame.assign(seed=frame.groupby("config").cumcount()).set_index(["config", "seed"]).to_xarray()
    return data.time, data.event


def assert_matches(ours, theirs):
    for name, value in dict(theirs).items():
        np.testing.assert_allclose(ours[name], value, rtol=1e-9, atol=1e-14, err_msg=name)


def test_curves_and_bands_match_survfit(runs, sample):
    ours = stats.kaplan_meier(*runs, interval="normal")
    for config, curve in from_r("curves", sample).groupby("config"):
        assert_matches(ours.sel(config=config, time=curve.time.values), curve.drop(columns="config"))


def test_medians_and_restricted_means_match_survfit(runs, sample):
    curves = stats.kaplan_meier(*runs, interval="normal")
    for _, row in from_r("means", sample).iterrows():
        assert_matches(curves.sel(config=row.config), row[["median", "median_lo", "median_hi"]])
        assert_matches(
            stats.rmst(*runs, row.horizon, interval="normal").sel(config=row.config), row[["rmst", "se"]]
        )


def test_the_logrank_test_matches_survdiff(runs, sample):
    assert_matches(stats.logrank(*runs, "a", "b", method="normal"), from_r("logrank", sample).iloc[0])


def test_intervals_and_contrasts_match_survrm2(runs, sample):
    for row in from_r("contrasts", sample).itertuples():
        if row.quantity in ("a", "b"):
            ours = stats.rmst(*runs, row.horizon, interval="normal").sel(config=row.quantity)
            assert_matches(ours, {"rmst": row.estimate, "lo": row.lo, "hi": row.hi})
        else:
            ours = stats.rmst_contrast(*runs, "a", "b", row.horizon, interval="normal")
            theirs = {"": row.estimate, "_lo": row.lo, "_hi": row.hi, "_p": row.p}
            assert_matches(ours, {row.quantity + part: value for part, value in theirs.items()})
