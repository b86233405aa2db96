"""The Kaplan–Meier estimator, for many samples at once, and the check of what it assumes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from grokstore.stats._arguments import Flags, Floats, Interval, chosen, normal_quantile, warn
from grokstore.stats._bounded import lower_end, upper_end
from grokstore.stats._sparse import Cells, Pools

_ROUNDING = 1e-9
ENOUGH = 10
"""The runs that may speak for any number of undecided ones."""
MATERIAL = 0.2
"""The share of a sample that fewer runs may speak for."""


class Curves:
    """One survival curve for each row of (sample, run) arrays, in which a NaN time is no run.

    Runs are taken one at a time, crossings before censorings at the same epoch. Over tied runs both the
    product and Greenwood's sum then telescope to the textbook terms.
    """

    def __init__(self, time: Floats, event: Flags) -> None:
        event = event & ~np.isnan(time)
        order = np.lexsort((~event, time), axis=1)
        self.time = np.take_along_axis(time, order, axis=1)
        self.event = np.take_along_axis(event, order, axis=1)
        self.runs = np.count_nonzero(~np.isnan(time), axis=1)
        at_risk = np.maximum(self.runs[:, None] - np.arange(time.shape[1]), 1)
        self.survival: Floats = np.cumprod(1 - self.event / at_risk, axis=1)
        self.greenwood: Floats = (self.event & (at_risk > 1)) / np.maximum(at_risk * (at_risk - 1), 1)
        # A curve is known as far as its last run was watched, or for ever once it has fallen to zero.
        self.known_to: Floats = np.where(self.survival[:, -1] == 0, np.inf, np.fmax.reduce(time, axis=1))

    def extrapolated(self, horizon: Floats) -> Flags:
        """Whether a few runs that were watched for longer decide the curve for more that left undecided."""
        runs, undecided = self.runs[:, None], ~self.event & (self.time < horizon[:, None])
        remaining = runs - 1 - np.arange(self.time.shape[1])
        spoken_for = self.survival * runs - remaining - _ROUNDING
        followed = np.zeros_like(undecided)
        followed[:, :-1] = ~undecided[:, 1:] & (remaining[:, :-1] > 0)
        few = (remaining < ENOUGH) & (spoken_for > np.maximum(remaining, MATERIAL * runs))
        return np.asarray((undecided & followed & few).any(axis=1))

    def rmst(self, horizon: Floats, level: float, interval: Interval = "normal") -> dict[str, NDArray[Any]]:
        """The area under each curve up to its horizon, with Greenwood's standard error and an interval."""
        chosen("interval", interval, "normal", "bounded")
        edges = np.fmin(self.time, horizon[:, None])
        strips = self.survival * np.diff(edges, axis=1, append=horizon[:, None])
        remaining = np.cumsum(strips[:, ::-1], axis=1)[:, ::-1]
        known = self.known_to >= horizon
        area = np.where(known, edges[:, 0] + remaining[:, 0], np.nan)
        informative = known & (self.runs > 1) & (self.event & (self.time <= horizon[:, None])).any(axis=1)
        se = np.where(informative, np.sqrt((self.greenwood * remaining**2).sum(axis=1)), np.nan)
        undecided = (~self.event & (self.time < horizon[:, None])).any(axis=1)
        blind = undecided & (se == 0)  # all that were watched to the end tie, which says nothing of the rest
        se[blind] = np.nan
        margin = normal_quantile(level) * se
        lo, hi = area - margin, area + margin
        if interval == "bounded":  # an undecided run may cross at once, or never
            earliest = np.minimum(self.time, horizon[:, None])
            latest = np.where(self.event | np.isnan(self.time), earliest, horizon[:, None])
            lo, hi = lower_end(earliest, 0, level), upper_end(latest, horizon, level)
        note = [
            "" if reach >= limit else f"watched only to epoch {np.nan_to_num(reach):,.0f} of {limit:,.0f}"
            for reach, limit in zip(self.known_to, horizon, strict=True)
        ]
        return {
            "rmst": area,
            "se": se,
            "lo": lo,
            "hi": hi,
            "note": np.array(note, dtype=object),
            "extrapolated": self.extrapolated(horizon) | blind,
        }

    def median(self) -> Floats:
        """Where each curve falls to one half. As in R, a stretch at exactly one half gives its midpoint."""
        reaches, leaves = (
            np.fmin.reduce(np.where(self.survival < 0.5 + slack, self.time, np.nan), axis=1)
            for slack in (_ROUNDING, -_ROUNDING)
        )
        return np.asarray(np.where(np.isnan(leaves), reaches, (reaches + leaves) / 2))


def check_extrapolation(extrapolated: ArrayLike) -> None:
    if np.any(extrapolated):
        warn(
            "a few runs that were watched for longer stand in for the undecided ones, so the estimate and "
            "its standard error cannot be trusted; finish the runs, pass an earlier horizon=, or quote "
            'interval="bounded" of `rmst`: see `extrapolated`'
        )


def check_independence(cells: Cells, pools: Pools, trajectories: NDArray[Any]) -> Flags:
    """Which pools hold independent runs. Warns of the others, whose intervals are too narrow."""
    codes = pd.factorize(trajectories)[0]
    unnamed = (codes < 0) | (trajectories == "")
    repeated = pools.distinct(np.where(unnamed, -1 - np.arange(len(cells)), codes)) < pools.sizes()
    if repeated.any():
        warn(
            "this reduction holds the same trajectory more than once, as when groups share a config, so "
            "its counts are too high and its intervals too narrow; select one group"
        )
    crossed = np.zeros_like(repeated)
    axes = [_positions(cells, name) for name in ("seed", "partition")]
    if axes[0] is not None and axes[1] is not None:
        fewer = np.minimum(pools.distinct(axes[0]), pools.distinct(axes[1]))
        crossed = (fewer > 1) & (pools.distinct(axes[0] * len(cells) + axes[1]) > fewer)
    if crossed.any():
        warn(
            "this reduction crosses partitions with seeds, so its runs are not independent and its intervals "
            "may be too narrow; use paired_advantage or crossed_bootstrap for an interval"
        )
    return ~(repeated | crossed)


def _positions(cells: Cells, name: str) -> NDArray[Any] | None:
    """A small number for each row's label."""
    values = cells.gather(cells.labels[name]) if name in cells.labels.coords else cells.index.get(name)
    return None if values is None else pd.factorize(values)[0]
