"""The Kaplan–Meier estimator, for many samples at once."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.stats._arguments import Flags, Floats, Ints
from grokstore.stats._brackets import Brackets
from grokstore.stats._pools import Pools

_ROUNDING = 1e-9
ENOUGH_AT_RISK = 10
"""With this many runs still at risk, the estimate is never flagged as extrapolated."""
MATERIAL_SHARE = 0.2
"""With fewer, it is flagged when they stand in for more than this share of all runs."""


class Curves:
    """One survival curve for each pool of runs.

    Runs are taken one at a time, crossings before censorings at the same epoch. Over tied runs both the
    product and Greenwood's sum then telescope to the textbook terms.
    """

    def __init__(self, pools: Pools, brackets: Brackets) -> None:
        time = pools.take(brackets.earliest)
        event = pools.take(brackets.crossed & ~brackets.untimed) == 1
        order = np.lexsort((~event, time), axis=1)
        self.time = np.take_along_axis(time, order, axis=1)  # (pool, run), padded with NaN
        self.event = np.take_along_axis(event, order, axis=1)
        self.runs = pools.sizes
        at_risk = np.maximum(self.runs[:, None] - np.arange(time.shape[1]), 1)
        self.survival: Floats = np.cumprod(1 - self.event / at_risk, axis=1)  # after each run
        self.greenwood: Floats = (self.event & (at_risk > 1)) / np.maximum(at_risk * (at_risk - 1), 1)

    @cached_property
    def known_to(self) -> Floats:
        """The epoch to which each curve is known: its last run's time, or infinity once it is at zero."""
        return np.where(self.survival[:, -1] == 0, np.inf, np.fmax.reduce(self.time, axis=1))

    def gone_by(self, times: Floats) -> Ints:
        """How many runs have crossed or been censored by each of these times, as (pool, time)."""
        gone = [
            row[:runs].searchsorted(times, "right") for row, runs in zip(self.time, self.runs, strict=True)
        ]
        return np.array(gone, np.int32).reshape(len(self.runs), len(times))

    @staticmethod
    def after(gone: Ints, running: NDArray[Any], start: float) -> Floats:
        """The value of a running total or product once so many runs have gone."""
        padded = np.pad(running, ((0, 0), (1, 0)), constant_values=start)
        return np.asarray(np.take_along_axis(padded, gone, axis=1))

    def extrapolated_from(self, horizon: Floats) -> Floats:
        """The epoch after which a few runs still at risk stand in for many undecided ones, or infinity."""
        runs = self.runs[:, None]
        undecided = ~self.event & (self.time < horizon[:, None])
        at_risk = runs - 1 - np.arange(self.time.shape[1])
        stood_in_for = self.survival * runs - at_risk - _ROUNDING
        next_is_decided = np.zeros_like(undecided)
        next_is_decided[:, :-1] = ~undecided[:, 1:] & (at_risk[:, :-1] > 0)
        few = (at_risk < ENOUGH_AT_RISK) & (stood_in_for > np.maximum(at_risk, MATERIAL_SHARE * runs))
        return np.asarray(np.where(undecided & next_is_decided & few, self.time, np.inf).min(axis=1))

    def area(self, horizon: Floats) -> tuple[Floats, Floats, Flags]:
        """The area under each curve up to its horizon, Greenwood's standard error, and `extrapolated`."""
        horizon = np.where(np.isinf(horizon), np.fmax.reduce(self.time, axis=1), horizon)
        edges = np.fmin(self.time, horizon[:, None])
        strips = self.survival * np.diff(edges, axis=1, append=horizon[:, None])
        remaining = np.cumsum(strips[:, ::-1], axis=1)[:, ::-1]
        known = self.known_to >= horizon
        area = np.where(known, edges[:, 0] + remaining[:, 0], np.nan)
        informative = known & (self.runs > 1) & self.event.any(axis=1)
        se = np.where(informative, np.sqrt((self.greenwood * remaining**2).sum(axis=1)), np.nan)
        undecided = (~self.event & (self.time < horizon[:, None])).any(axis=1)
        blind = undecided & (se == 0)  # all that were watched to the end tie, which says nothing of the rest
        se[blind] = np.nan
        return area, se, np.isfinite(self.extrapolated_from(horizon)) | blind

    def median(self) -> Floats:
        """Where each curve falls to one half. As in R, a stretch at exactly one half gives its midpoint."""
        reaches = np.fmin.reduce(np.where(self.survival < 0.5 + _ROUNDING, self.time, np.nan), axis=1)
        leaves = np.fmin.reduce(np.where(self.survival < 0.5 - _ROUNDING, self.time, np.nan), axis=1)
        return np.asarray(np.where(np.isnan(leaves), reaches, (reaches + leaves) / 2))
