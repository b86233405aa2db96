"""Models made by hand from known frequencies."""

import numpy as np
import pytest
import xarray as xr

from grokstore import stats

P = 23
SYMBOLS = np.arange(P)
A, B, ANSWER = np.ix_(SYMBOLS, SYMBOLS, SYMBOLS)


def wave(k, x):
    return np.cos(2 * np.pi * k * x / P)


def model(strengths, sign=1, neurons=None):
    noise = np.random.default_rng(0).normal(0, 0.05, (P, P, P))
    logits = noise + sum(size * wave(k, A + sign * B - ANSWER) for k, size in strengths.items())
    variables = {
        "logits": (("a", "b", "answer"), logits),
        "label": (("a", "b"), (A + sign * B)[..., 0] % P),
        "trained": (("a", "b"), (A * B % 3 == 0)[..., 0]),
    }
    if neurons:
        variables["mlp"] = ("a", "b", "neuron"), np.concatenate(np.broadcast_arrays(*neurons), axis=2)
    coords = {"a": SYMBOLS, "b": SYMBOLS, "answer": SYMBOLS, "classes": P, "period": P, "b_sign": sign}
    return xr.Dataset(variables, coords | {"a_place": ("a", SYMBOLS), "b_place": ("b", SYMBOLS)})


def keys(inside):
    found = stats.key_frequencies(inside)
    return found.frequency[found.key].values.tolist()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("scale", [1, 30])  # at 30 the loss is far below 1e-16
def test_a_faint_frequency_is_not_key(sign, scale):
    inside = model({2: 4 * scale, 5: 4 * scale, 9: 4 * scale, 7: 0.1}, sign)
    assert keys(inside) == [2, 5, 9]
    assert keys(inside.isel(a=slice(None, None, -1)).transpose("answer", "b", "a")) == [2, 5, 9]


def test_frequencies_that_stand_in_for_each_other_are_key_together():
    inside = model(dict.fromkeys(range(1, 12), 0.3))
    assert stats.key_frequencies(inside).cost.max() < 2
    assert len(keys(inside)) >= 9


def test_a_cheap_frequency_is_key_if_the_others_alone_give_wrong_answers():
    inside = model({11: 0.15})
    inside["logits"] += 8 * wave(1, A + B - ANSWER + 0.7)  # which peaks beside the right answer
    assert stats.key_frequencies(inside).cost.sel(frequency=11) < 2
    assert keys(inside) == [1, 11]


def test_a_model_that_guesses_has_no_key_frequency():
    assert keys(model({3: 0})) == []


def test_a_neurons_share_is_that_of_its_strongest_frequency():
    neurons = [
        5 + wave(4, A) + wave(4, B + 1) + wave(4, A) * wave(4, B),
        3 * wave(2, A + B) + wave(7, A),
        2 * wave(3, A) * wave(5, B) + wave(6, B),  # a product of two frequencies is of neither
        0 * A + 0.1,
    ]
    found = stats.neuron_frequencies(model({1: 1}, neurons=neurons))
    np.testing.assert_array_equal(found.frequency, [4, 2, 6, np.nan])
    np.testing.assert_allclose(found.share, [1, 0.9, 1 / 3, np.nan])


@pytest.mark.parametrize("statistic", [stats.key_frequencies, stats.neuron_frequencies])
def test_some_pairs_or_an_unknown_order_are_refused(statistic):
    inside = model({1: 1}, neurons=[wave(1, A + B)])
    with pytest.raises(ValueError, match="every value of a"):
        statistic(inside.isel(a=slice(10)))
    with pytest.raises(ValueError, match="no order is known"):
        statistic(inside.drop_vars("period"))
