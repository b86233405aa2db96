"""Survival statistics against those of R's survival package, on the seeded data of r/make.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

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


def test_intervals_and_contrasts_follow_from_survfits_means_and_errors(runs, sample):
    """These formulas are ours, not R's output. test_survival.py checks them against survRM2's."""
    ends = norm.ppf([0.5, 0.025, 0.975])
    for horizon, rows in from_r("means", sample).groupby("horizon"):
        mean, se = rows.rmst.values, rows.se.values  # of a and b
        assert_matches(
            stats.rmst(*runs, horizon, interval="normal"),
            {"lo": mean + ends[1] * se, "hi": mean + ends[2] * se},
        )
        ours = stats.rmst_contrast(*runs, "a", "b", horizon, interval="normal")
        for name, (a, b), errors, back in [
            ("difference", mean, se, np.asarray),
            ("ratio", np.log(mean), se / mean, np.exp),
            ("lost_ratio", np.log(horizon - mean), se / (horizon - mean), np.exp),
        ]:
            error = np.hypot(*errors)
            values = [*back(a - b + ends * error), 2 * norm.sf(abs(a - b) / error)]
            assert_matches(ours, zip([name, f"{name}_lo", f"{name}_hi", f"{name}_p"], values, strict=True))
