"""Measures of token tables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from grokstore import stats

MEASURES = (stats.effective_dim, stats.variance_rank, stats.fourier_fve, stats.norm_cv)


def table(values):
    return xr.DataArray(values, dims=("token", "feature"))


def waves(p, amplitudes):
    angles = 2 * np.pi * np.arange(p) / p
    return table(
        np.stack([a * f(k * angles) for k, a in amplitudes.items() for f in (np.cos, np.sin)], axis=1)
    )


def test_public_tables_match_to_their_printed_digits(checks):
    for row in pd.read_csv(checks / "embeddings" / "expected.csv").itertuples():
        e = table(np.load(checks / "embeddings" / row.file))
        assert round(stats.effective_dim(e).item(), 4) == row.effective_dim
        assert round(stats.fourier_fve(e).item(), 4) == row.fve_top5
        assert round(stats.norm_cv(e).item(), 5) == row.norm_cv
        top = stats.fourier_spectrum(e).to_series().nlargest(5).index
        assert " ".join(map(str, top)) == row.top5_frequencies


def test_pure_waves():
    e = waves(113, dict.fromkeys((14, 35, 41, 42, 52), 1))
    assert stats.effective_dim(e) == approx(10)
    assert [stats.variance_rank(e, fraction) for fraction in (0.5, 0.9, 0.99, 1)] == [5, 9, 10, 10]
    assert stats.fourier_fve(e) == approx(1)
    assert stats.fourier_fve(e, [14, 99, 127, -35, 113]) == approx(0.4)
    assert stats.fourier_fve(e, []) == 0
    assert stats.norm_cv(e) == approx(0, abs=1e-12)
    assert stats.fourier_spectrum(waves(11, {2: 1, 8: 2})).values == approx([0, 0.2, 0.8, 0, 0])


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(2, 16), st.integers(1, 6)), min_size=1, max_size=3), st.integers(0, 99))
def test_padded_tables_match_plain_loops(shapes, seed):
    rng = np.random.default_rng(seed)
    padded = np.full((len(shapes) + 1, 16, 6), np.nan)
    for i, (p, width) in enumerate(shapes):
        padded[i, :p, :width] = rng.normal(1, 1, (p, width))
    e = xr.DataArray(padded, dims=("config", "token", "feature")).transpose()
    dimension, top, given_set = stats.effective_dim(e), stats.fourier_fve(e), stats.fourier_fve(e, [1, 4])
    for i, (p, width) in enumerate(shapes):
        rows = padded[i, :p, :width]
        q = np.linalg.eigvalsh(np.atleast_2d(np.cov(rows.T)))
        q = q[q > 1e-13] / q.sum()
        assert dimension[i] == approx(np.exp(-(q * np.log(q)).sum()))
        power = np.zeros(17)
        for k in range(1, p):
            power[min(k, p - k)] += (abs(np.exp(-2j * np.pi * k * np.arange(p) / p) @ rows) ** 2).sum()
        assert top[i] == approx(np.sort(power)[-5:].sum() / power.sum())
        assert given_set[i] == approx(power[list({1, min(4 % p, -4 % p)})].sum() / power.sum())
    assert dimension[-1].isnull()


@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_a_damaged_table_has_no_measure(damage):
    e = waves(7, {1: 1, 2: 1})
    e[3] = damage
    assert all(measure(e).isnull() for measure in MEASURES)


def test_a_constant_table_has_no_variance_to_share():
    e = table(np.full((7, 3), 0.1))
    assert [measure(e).isnull() for measure in MEASURES] == [True, True, True, False]


def test_fourier_measures_refuse_a_selection_of_tokens():
    e = waves(11, {2: 1}).assign_coords(token=np.arange(11), modulus=11)
    for part in (e[:8], e[::-1]):
        with pytest.raises(ValueError, match="do not select on token"):
            stats.fourier_fve(part)
    with pytest.raises(ValueError, match="whole numbers"):
        stats.fourier_fve(e, [1.5])


def test_attention_entropy():
    weights = xr.DataArray([[[1 / 3] * 3, [1, 0, 0]]], dims=("head", "query", "key"))
    assert stats.attention_entropy(weights) == approx(np.log(3) / 2)
    assert stats.attention_entropy(weights, dim="head").values == approx([np.log(3), 0])
    with pytest.raises(ValueError, match="softmax"):
        stats.attention_entropy(weights * 2)


def test_frequencies_may_be_a_set():
    e = xr.DataArray(np.random.default_rng(0).normal(size=(11, 4)), dims=("token", "feature"))
    assert stats.fourier_fve(e, {2, 5}) == stats.fourier_fve(e, [2, 5])
