"""Crossing times pooled for a reduction: each run once, under one horizon, and with the reasons for doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from grokstore.sparse.cells import Cells
from grokstore.stats._arguments import Columns, Dims, Flags, Floats, Ints
from grokstore.stats._brackets import Brackets
from grokstore.stats._horizons import group_codes, shared_horizons, shortest_in
from grokstore.stats._notes import Notes, note_counts, note_where
from grokstore.stats._pools import Pools, codes, distinct_within
from grokstore.stats._times import Times

DEPENDENT = (
    "partitions are crossed with seeds, so the runs are not independent and give no interval or p: "
    'take each partition alone with dim="seed", or use paired_advantage'
)


@dataclass(frozen=True, eq=False)
class Pooled:
    """The runs of each cell of a result, cut at its horizon."""

    times: Times
    pools: Pools  # a run that several groups share is a member once
    brackets: Brackets  # (row,)
    inferred: Flags  # (row,), whether the horizon is only the end of the longest log
    independent: Flags  # (pool,)

    @classmethod
    def of(
        cls,
        times: Times,
        dim: Dims,
        horizon: float | None,
        apart: Sequence[NDArray[Any]] = (),
        *,
        ranked: bool = False,
    ) -> "Pooled":
        """Pool over `dim`. Runs that differ in a label of `apart`, such as a side, are separate samples.

        A mean needs a pool's shortest horizon. Runs that are only `ranked` keep each sample's own.
        """
        pools = Pools.of(times.cells, dim)
        if (pools.least(times.threshold) != pools.most(times.threshold)).any():
            raise ValueError("these runs cross different thresholds; pass one threshold= for all of them")
        sample = codes(pools.owner, *apart)
        pools = pools.only(~repeats(times, sample))
        if horizon is None:
            limit, inferred = _default_horizon(times, pools, sample if ranked else pools.owner)
        else:
            limit = np.full(len(times.cells), horizon)
            inferred = np.zeros(len(times.cells), bool)
        independent = ~pools.any(_crossed_with_partitions(times.cells, sample))
        return cls(times, pools, times.brackets.until(limit), inferred, independent)

    def cut_at_own_horizons(self) -> "Pooled":
        """Each run up to its own horizon, for the statistics that need no common one."""
        brackets = self.times.brackets
        own = np.where(np.isnan(brackets.horizon), brackets.earliest.max(initial=0), brackets.horizon)
        if self.times.series is None:  # such times were cut when they were made, and may be in other units
            own = np.maximum(own, brackets.earliest)
        return replace(self, brackets=brackets.until(own))

    @property
    def horizon(self) -> Floats:
        """Each pool's horizon."""
        return self.pools.most(self.brackets.horizon)

    @property
    def stopped_short(self) -> Flags:
        """The runs that early stopping has left undecided."""
        return self.brackets.undecided & self.times.stopped

    def context(self) -> Columns:
        """The variables that every pooled result ends with."""
        return {
            "horizon": self.horizon,
            "horizon_inferred": self.pools.any(self.inferred),
            "independent": self.independent,
        }

    def if_independent(self, values: Floats) -> Floats:
        """Standard errors, ends of intervals or p-values, with NaN where the runs are not independent."""
        return np.where(self.independent.reshape(-1, *[1] * (values.ndim - 1)), values, np.nan)

    def open_notes(self) -> list[Notes]:
        """Why the times of some runs are not known."""
        pools = self.pools
        brackets = self.brackets
        waiting = brackets.undecided & ~self.times.stopped
        watched_to = pools.least(np.where(waiting, brackets.earliest, np.nan))
        first_seen = pools.most(np.where(brackets.untimed, brackets.upper, np.nan))
        undecided = "undecided, watched only to epoch {:,.0f} of {:,.0f}"
        stopped = "stopped early before crossing: use a threshold that they reach, or runs that do not stop"
        late = "already past the threshold when first seen, as late as epoch {:,.0f}"
        return [
            note_counts(pools.count(waiting), pools.sizes, undecided, watched_to, self.horizon),
            note_counts(pools.count(self.stopped_short), pools.sizes, stopped),
            note_counts(pools.count(brackets.untimed), pools.sizes, late, first_seen),
        ]

    def notes(self) -> list[Notes]:
        """Why a time, an interval or a p-value of a pool may be NaN."""
        return [*self.open_notes(), note_where(~self.independent, DEPENDENT)]


def repeats(times: Times, sample: Ints) -> Flags:
    """The rows whose trajectory their sample holds in another row, which was watched at least as far."""
    named = pd.notna(times.trajectory) & (times.trajectory != "")
    reach = times.brackets.earliest if times.series is None else times.series.runs.last_epoch
    furthest_first = np.argsort(-reach, kind="stable")
    repeated = np.empty(len(sample), bool)
    repeated[furthest_first] = pd.Index(codes(sample, times.trajectory)[furthest_first]).duplicated()
    return np.asarray(repeated & named)


def _default_horizon(times: Times, pools: Pools, row: Ints) -> tuple[Floats, Flags]:
    brackets = times.brackets
    if np.isnan(brackets.horizon).any():  # times of the user's own
        if not brackets.crossed.all():
            raise ValueError(
                "some of these times are censored, and they carry no horizon; pass horizon=, the last epoch "
                "that counts"
            )
        return np.full(len(brackets), np.inf), times.inferred
    if times.series is None and (brackets.earliest > brackets.horizon).any():
        raise ValueError(
            "some times lie past their own run's horizon, as after a change of units; pass horizon=, "
            "or convert the result instead"
        )
    group = group_codes(times.cells)
    if (distinct_within(pools.owner, group) > 1).any():
        group = np.zeros_like(group)  # groups that are pooled or compared stand side by side
    if times.delays:  # the run that memorised last was watched least, however long its log is
        return shortest_in(group, brackets.horizon), times.inferred
    return shared_horizons(brackets.horizon, times.inferred, row, group)


def _crossed_with_partitions(cells: Cells, sample: Ints) -> Flags:
    """The rows of the samples in which several runs share a seed, or a partition, and others do not."""
    seed = cells.label("seed")
    partition = cells.label("partition")
    if seed is None or partition is None:
        return np.zeros(len(cells), bool)
    fewer = np.minimum(distinct_within(sample, seed), distinct_within(sample, partition))
    return (fewer > 1) & (distinct_within(sample, codes(seed, partition)) > fewer)
