"""Log-normal regression of crossing times that are known only to lie in an interval."""

from typing import NamedTuple

import numpy as np

from grokstore.stats._arguments import Floats

_STEPS = 100
_HALVINGS = 30


class Fit(NamedTuple):
    coefficients: Floats
    se: Floats
    sigma: float
    log_likelihood: float
    converged: bool  # otherwise the likelihood has no maximum, and only its bound is of use


class _Slope(NamedTuple):
    """The log-likelihood at one point, with its first and negated second derivatives."""

    value: float
    gradient: Floats
    information: Floats


class _Likelihood:
    """The log-likelihood in (β/σ, 1/σ), in which it is concave. The design's first column is all ones."""

    def __init__(self, design: Floats, lower: Floats, upper: Floats) -> None:
        with np.errstate(divide="ignore"):
            self._ends = np.log([lower, upper])  # (end, run)
        self._finite = np.isfinite(self._ends)
        self.centre = float(self._ends[self._finite].mean())
        centred = np.where(self._finite, self._ends - self.centre, 0)
        self._rows = np.array([np.column_stack([-design, end]) for end in centred])  # (end, run, parameter)

    def __call__(self, at: Floats) -> _Slope:
        from scipy.special import log_ndtr

        z = self._rows @ at
        lo, hi = np.where(self._finite, z, self._ends)
        lo, hi = np.where(lo > 0, [-hi, -lo], [lo, hi])  # mirrored, where the tail is exact
        with np.errstate(all="ignore"):
            logs = log_ndtr(hi) + np.log1p(-np.exp(log_ndtr(lo) - log_ndtr(hi)))
            density = np.where(self._finite, np.exp(-(z**2) / 2 - logs) / np.sqrt(2 * np.pi), 0)
            weights = density * [[-1], [1]]
            scores = np.einsum("en,enk->nk", weights, self._rows)
            curvature = (self._rows * (weights * z)[..., None]).reshape(-1, len(at)).T
            information = curvature @ self._rows.reshape(-1, len(at)) + scores.T @ scores
        return _Slope(float(logs.sum()), scores.sum(0), information)


def fit(design: Floats, lower: Floats, upper: Floats) -> Fit:
    """Maximum likelihood by Newton's method, for times in (lower, upper]."""
    likelihood = _Likelihood(design, lower, upper)
    at = np.append(np.zeros(design.shape[1]), 1.0)
    here = likelihood(at)
    converged = False
    for _ in range(_STEPS):
        step = np.linalg.lstsq(here.information, here.gradient, rcond=1e-13)[0].astype(np.float64)
        size = np.abs(at).max()
        if np.abs(step).max() < 1e-8 * size:
            converged = np.linalg.eigvalsh(here.information)[0] > 1e-7 * len(design) / size**2
            break
        if (moved := _ascend(likelihood, at, step, here.value)) is None:
            break
        at, here = moved
    sigma = 1 / at[-1]
    slopes = at[:-1]
    jacobian = np.column_stack([sigma * np.eye(len(slopes)), -slopes * sigma**2])
    variances = np.diag(jacobian @ np.linalg.pinv(here.information) @ jacobian.T)
    coefficients = slopes * sigma
    coefficients[0] += likelihood.centre
    return Fit(coefficients, np.sqrt(np.abs(variances)), sigma, here.value, bool(converged))


def _ascend(likelihood: _Likelihood, at: Floats, step: Floats, value: float) -> tuple[Floats, _Slope] | None:
    """Halve the step until it keeps σ positive and does not lower the likelihood."""
    for share in 0.5 ** np.arange(_HALVINGS):
        moved = at + share * step
        if moved[-1] > 0 and (there := likelihood(moved)).value >= value - 1e-12:
            return moved, there
    return None
