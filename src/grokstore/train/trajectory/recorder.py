"""Take the evaluations and checkpoints that a slice's protocols ask for."""

import math
from bisect import bisect_right

import numpy as np
import xarray as xr

from grokstore import stats
from grokstore.nn.learner import Learner
from grokstore.runs import Arrays, History
from grokstore.study.token_table import find_token_table
from grokstore.train.trajectory.view import defers_entropy, ends, trace_columns
from grokstore.train.trajectory.work import Work


class Recorder:
    """The records of one slice."""

    def __init__(self, learner: Learner, work: Work) -> None:
        self._learner = learner
        self._work = work
        self._grids = {protocol: protocol.evaluations() for protocol in work.protocols}  # until each ends
        self.rows: dict[int, dict[str, float]] = {}
        self.checkpoints: dict[int, Arrays] = {}
        self.provisional: int | None = None

    @property
    def goals_ended(self) -> bool:
        return self._grids.keys().isdisjoint(self._work.goals)

    def next_evaluation(self) -> int:
        return min(grid[bisect_right(grid, self._learner.epoch)] for grid in self._grids.values())

    def keep_weights(self) -> Arrays:
        """Take a checkpoint, in place of the provisional one."""
        if self.provisional is not None:
            del self.checkpoints[self.provisional]
            self.provisional = None
        weights = self.checkpoints[self._learner.epoch] = self._learner.weights()
        return weights

    def evaluate(self) -> None:
        """Record the present epoch, which is one of `next_evaluation`."""
        epoch = self._learner.epoch
        due = [
            protocol for protocol, grid in self._grids.items() if grid[bisect_right(grid, epoch) - 1] == epoch
        ]
        row = self.rows[epoch] = measure(self._learner, self.keep_weights())
        branch_epoch = self._work.trajectory.config.branch_epoch
        ended = [protocol for protocol in due if ends(protocol, History.of({epoch: row}), branch_epoch)[0]]
        for protocol in ended:
            del self._grids[protocol]
        if not ended and not any(epoch in protocol.checkpoints for protocol in due):
            self.provisional = epoch
        if not row:
            return
        if not self._entropy_can_wait():
            row["attention_entropy"] = self._learner.evaluator.attention_entropy()
        for name in sorted({name for protocol in due for name in protocol.metrics}):
            row |= trace_columns(name, self._learner.evaluator.measure(name))

    def _entropy_can_wait(self) -> bool:
        """Whether measuring attention entropy can be left until the run is stored.

        Entropy is shown only at checkpoints, and a provisional one is usually replaced.
        """
        pausing = self._learner.epoch >= self._work.max_epochs
        on_cpu = self._work.setup.device == "cpu"  # where the command can measure it as a worker would
        return (
            self.provisional is not None and not pausing and on_cpu and defers_entropy(self._learner.config)
        )


def measure(learner: Learner, weights: Arrays) -> dict[str, float]:
    """Every standard metric but attention entropy; none at all if the model has diverged."""
    metrics = learner.evaluate()
    if not math.isfinite(metrics["train_loss"]):
        return {}
    if place := find_token_table(learner.config, weights, learner.network.shape):
        if not np.isfinite(weights[place.name]).all():
            return {}
        numbers = xr.DataArray(place.cut_from(weights[place.name]), dims=("token", "feature"))
        metrics["effective_dim"] = float(stats.effective_dim(numbers))
        metrics["fve_top5"] = float(stats.fourier_fve(numbers)) if learner.config.modular else math.nan
        order = learner.config.fourier_order
        if order is not None and not np.array_equal(order, np.arange(len(order))):
            metrics["fve_top5_dlog"] = float(stats.fourier_fve(numbers[order]))
    return metrics
