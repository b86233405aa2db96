"""The Fourier frequencies that a model relies on, and those of its neurons."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.stats.pairs import LogitWaves, in_fourier_order, scores

KEPT_ACCURACY = 0.95  # the share of a model's held-out accuracy that its key frequencies alone must keep


def key_frequencies(activations: xr.Dataset, factor: float = 2.0) -> xr.Dataset:
    """The frequencies that a model relies on, found by removing each in turn from its logits.

    Frequency k is the logits' projection on cos and sin of 2πk(a + b)/p. Subtraction takes a − b.
    Multiplication and division take discrete logarithms, and leave out the pairs with a zero. A frequency
    is key if its removal multiplies the held-out loss by more than `factor`. Many frequencies can stand
    in for each other, so while the others still get most held-out pairs right, the next costliest is key too.
    So it is while the key ones alone keep under 95% of the held-out accuracy of a model that gets most right.
    A model that has not generalised may have none.

    Args:
        activations: The result of `grokstore.train.activations`.
        factor: The least cost of a key frequency, above 1.

    Returns:
        A Dataset along `frequency`, from 1 to p/2.

        - `key`: whether the frequency is key.
        - `cost`: the held-out loss without it, over that of the whole model.
        - `train_acc`, `test_acc`, `train_loss`, `test_loss`: without it.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> found = stats.key_frequencies(grokstore.train.activations(store, store.runs().run_id[0]))
        >>> found.frequency[found.key].values  # none after one epoch
        array([], dtype=int64)
    """
    if not factor > 1:
        raise ValueError(f"factor must be above 1, not {factor!r}")
    waves = LogitWaves(activations)
    rows = [scores(waves.pairs, waves.without([k])) for k in waves.frequencies]
    found = xr.Dataset(
        {name: ("frequency", [row[name] for row in rows]) for name in rows[0]},
        coords={"frequency": list(waves.frequencies)},
        attrs={"factor": factor},
    )
    whole = scores(waves.pairs, waves.logits)
    cost = found["test_loss"] / max(whole["test_loss"], np.finfo(float).tiny)
    # No choice of frequencies is asked for more than all of them together give.
    accuracy = min(whole["test_acc"], scores(waves.pairs, waves.only(waves.frequencies))["test_acc"])
    needed = KEPT_ACCURACY * accuracy if accuracy > 0.5 else 0
    keys = cost["frequency"][cost > factor].values.tolist()
    for k in cost.sortby(-cost)["frequency"].values[len(keys) :].tolist():
        others_suffice = scores(waves.pairs, waves.without(keys))["test_acc"] > 0.5
        keys_fall_short = scores(waves.pairs, waves.only(keys))["test_acc"] < needed
        if not (others_suffice or keys_fall_short):
            break
        keys.append(k)
    return found.assign(key=found["frequency"].isin(keys), cost=cost)


def neuron_frequencies(activations: xr.Dataset) -> xr.Dataset:
    """Each MLP neuron's frequency, and the share of its variance over all pairs that this explains.

    Frequency k explains what a polynomial of degree two can: cos and sin of 2πka/p and of 2πkb/p, and their
    four products (Nanda et al. 2023). Multiplication and division take discrete logarithms, and leave out
    the pairs with a zero.

    Args:
        activations: The result of `grokstore.train.activations`, or a selection that keeps a and b.

    Returns:
        A Dataset over the other dimensions of `mlp`: layer, neuron and a transformer's position. Both
        variables are NaN for a neuron that is constant, as a dead one is.

        - `frequency`: the k from 1 to p/2 that explains most.
        - `share`: of the neuron's variance, from 0 to 1.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> inside = grokstore.train.activations(store, store.runs().run_id[0])
        >>> dict(stats.neuron_frequencies(inside.sel(layer=0, position="=")).sizes)
        {'neuron': 512}
    """
    if not isinstance(activations, xr.Dataset) or "mlp" not in activations:
        raise ValueError("expected the Dataset that grokstore.train.activations gives for a built-in model")
    frequency, share = xr.apply_ufunc(
        _strongest_frequency,
        in_fourier_order(activations["mlp"]),
        input_core_dims=[["a", "b"]],
        output_core_dims=[[], []],
        vectorize=True,
        output_dtypes=[float, float],
    )
    return xr.Dataset({"frequency": frequency, "share": share})


def _strongest_frequency(table: NDArray[Any]) -> tuple[float, float]:
    if not np.ptp(table) > 0:
        return np.nan, np.nan
    power = np.abs(np.fft.fft2(table - table.mean(dtype=np.float64))) ** 2
    places = np.arange(len(table))
    folded = np.minimum(places, len(table) - places)
    of_a, of_b = np.meshgrid(folded, folded, indexing="ij")
    of_one_frequency = (of_a == of_b) | (of_a == 0) | (of_b == 0)
    explained = np.bincount(np.maximum(of_a, of_b)[of_one_frequency], power[of_one_frequency])[1:]
    return float(explained.argmax() + 1), float(explained.max() / power.sum())
