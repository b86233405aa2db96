"""Log-normal regression of crossing times that are known only to lie in an interval."""

from typing import NamedTuple

import numpy as np

from grokstore.stats._arguments import Floats
from grokstore.stats._runs import Measurements

_STEPS = 100


class Fit(NamedTuple):
    coefficients: Floats
    se: Floats
    sigma: float
    log_likelihood: float
    converged: bool  # otherwise the likelihood has no maximum, and only its bound is of use


def intervals(series: Measurements, threshold: float, limit: Floats) -> tuple[Floats, Floats]:
    """The evaluations around each crossing. For a censored run, its last one and infinity."""
    crossing = series.crossing(threshold)
    crossed, step = crossing <= limit, series.resolution(threshold)
    censored = np.minimum(np.nan_to_num(series.watched), limit)
    return np.where(crossed, np.where(step > 0, crossing - step, 0), censored), np.where(
        crossed, crossing, np.inf
    )


def fit(design: Floats, lower: Floats, upper: Floats) -> Fit:
    """Maximum likelihood by Newton's method in (β/σ, 1/σ), in which the log-likelihood is concave."""
    from scipy.special import log_ndtr

    with np.errstate(divide="ignore"):
        ends = np.log([lower, upper])
    finite = np.isfinite(ends)
    centre = ends[finite].mean()  # the design's first column is all ones
    rows = np.array([np.column_stack([-design, end]) for end in np.where(finite, ends - centre, 0)])

    def evaluate(at: Floats) -> tuple[float, Floats, Floats]:
        z = rows @ at
        lo, hi = np.where(finite, z, ends)
        lo, hi = np.where(lo > 0, [-hi, -lo], [lo, hi])  # mirrored, where the tail is exact
        with np.errstate(all="ignore"):
            logs = log_ndtr(hi) + np.log1p(-np.exp(log_ndtr(lo) - log_ndtr(hi)))
            weights = np.where(finite, np.exp(-(z**2) / 2 - logs) / np.sqrt(2 * np.pi), 0) * [[-1], [1]]
            scores = np.einsum("en,enk->nk", weights, rows)
            information = np.einsum("en,enk,enl->kl", weights * z, rows, rows) + scores.T @ scores
        return float(logs.sum()), scores.sum(0), information

    at = np.append(np.zeros(design.shape[1]), 1.0)
    value, gradient, information = evaluate(at)
    converged = False
    for _ in range(_STEPS):
        step = np.linalg.lstsq(information, gradient, rcond=1e-13)[0]
        if np.abs(step).max() < 1e-8 * np.abs(at).max():
            converged = np.linalg.eigvalsh(information)[0] > 1e-7 * len(design) / np.abs(at).max() ** 2
            break
        for share in 0.5 ** np.arange(30):
            if at[-1] + share * step[-1] > 0 and (tried := evaluate(at + share * step))[0] >= value - 1e-12:
                at, (value, gradient, information) = at + share * step, tried
                break
        else:
            break
    slopes, sigma = at[:-1], 1 / at[-1]
    jacobian = np.column_stack([sigma * np.eye(len(slopes)), -slopes * sigma**2])
    variances = np.diag(jacobian @ np.linalg.pinv(information) @ jacobian.T)
    return Fit(
        slopes * sigma + centre * (np.arange(len(slopes)) == 0),
        np.sqrt(np.abs(variances)),
        sigma,
        value,
        bool(converged),
    )
