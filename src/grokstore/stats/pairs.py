"""A model's values on all pairs (a, b), as `grokstore.train.activations` gives them, in Fourier terms."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

Floats = NDArray[np.float64]
OnPairs = TypeVar("OnPairs", xr.Dataset, xr.DataArray)


def in_fourier_order(values: OnPairs) -> OnPairs:
    """The values with a and b in the order of their places. Zero has no logarithm, and so no place."""
    if not {"a", "b"} <= set(values.dims):
        raise ValueError("expected the result of grokstore.train.activations, with its dimensions a and b")
    if "period" not in values.coords:
        raise ValueError(
            "no order is known in which this task has Fourier frequencies; add and sub have one, and so "
            "have mul and div with a prime modulus"
        )
    order = {}
    for dim in ("a", "b"):
        places = values[f"{dim}_place"].values
        order[dim] = np.argsort(places)[np.count_nonzero(places < 0) :]
        if not np.array_equal(places[order[dim]], np.arange(values["period"].item())):
            raise ValueError(
                f"a Fourier transform needs every value of {dim}; select from the result instead"
            )
    return values.isel(order)


def losses(logits: NDArray[Any], labels: NDArray[np.int64]) -> Floats:
    """The cross-entropy of each row. It stays exact far below 1e-16, where a grokked model's may lie."""
    from scipy.special import logsumexp  # slow to import, and every cube imports the statistics

    rows = np.arange(len(labels))
    margins = logits.astype(np.float64) - logits[rows, labels, None]
    margins[rows, labels] = -np.inf
    return np.asarray(np.logaddexp(0, logsumexp(margins, axis=1)))


def scores(on_pairs: xr.Dataset, logits: NDArray[Any]) -> dict[str, float]:
    """The accuracy and loss of logits (a, b, answer) on the training pairs and on the held-out ones."""
    labels = on_pairs["label"].transpose("a", "b").values
    trained = on_pairs["trained"].transpose("a", "b").values
    found = {}
    for split, pairs in (("train", trained), ("test", ~trained & (labels >= 0))):
        if pairs.any():
            found[f"{split}_acc"] = float(np.mean(logits[pairs].argmax(-1) == labels[pairs]))
            found[f"{split}_loss"] = float(losses(logits[pairs], labels[pairs]).mean())
        else:
            found[f"{split}_acc"] = found[f"{split}_loss"] = np.nan
    return found


class LogitWaves:
    """A model's logits, and their parts along cos and sin of 2πk(a ± b)/p, as in Nanda et al. 2023."""

    def __init__(self, activations: xr.Dataset) -> None:
        if not isinstance(activations, xr.Dataset) or not {"logits", "label", "trained"} <= set(activations):
            raise ValueError("expected the Dataset that grokstore.train.activations gives")
        if "b_sign" not in activations.coords:
            raise ValueError(
                "frequencies of the logits need add or sub, or else mul or div with a prime modulus"
            )
        self.pairs = in_fourier_order(activations[["logits", "label", "trained"]])
        answers = self.pairs["answer"].values
        if self.pairs["logits"].ndim != 3 or not np.array_equal(
            answers, np.arange(self.pairs["classes"].item())
        ):
            raise ValueError("expected the logits of one checkpoint, with every answer in its place")
        self.logits: Floats = self.pairs["logits"].transpose("a", "b", "answer").values.astype(np.float64)
        self.period = len(self.logits)
        places = np.arange(self.period)
        self._sums = (places[:, None] + activations["b_sign"].item() * places) % self.period

    @property
    def frequencies(self) -> range:
        return range(1, self.period // 2 + 1)

    def folded(self, frequencies: Iterable[int]) -> list[int]:
        """Frequencies as they are counted here: k and p − k are one, and 0 is none."""
        return sorted({int(min(k % self.period, -k % self.period)) for k in frequencies} - {0})

    @cached_property
    def _spectrum(self) -> NDArray[np.complex128]:
        by_sum = [self.logits[self._sums == place].mean(axis=0) for place in range(self.period)]
        return np.fft.rfft(by_sum, axis=0)

    def _part(self, frequencies: Iterable[int]) -> Floats:
        chosen = np.isin(np.arange(len(self._spectrum)), list(frequencies))
        by_sum = np.fft.irfft(self._spectrum * chosen[:, None], self.period, axis=0)
        return np.asarray(by_sum[self._sums], np.float64)

    def without(self, frequencies: Iterable[int]) -> Floats:
        return self.logits - self._part(frequencies)

    def only(self, frequencies: Iterable[int]) -> Floats:
        """These parts and the mean logits."""
        return self._part([0, *frequencies])
