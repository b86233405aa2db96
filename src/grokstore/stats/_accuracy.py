"""How well each run does at its best and at its end."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Columns, Direction, Flags, Floats, is_accuracy, is_loss, over_horizons
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs
from grokstore.stats._watch import Watch

PENDING = "pending"
"""A coordinate of some results: True where NaN stands for a value that is not known, and not for no run."""


def own_horizons(runs: Runs, horizon: float | None) -> Columns:
    """The horizon given, or else each run's own, and whether it is inferred."""
    limit = runs.horizon if horizon is None else np.full(len(runs), horizon)
    return {"horizon": limit, "horizon_inferred": runs.inferred & (horizon is None)}


def accuracies(series: Measurements, limit: Floats, ended: Flags) -> Columns:
    """The variables of `accuracy`, up to each run's limit. `ended` is as `Measurements.ended` gives it."""
    seen = series.through(limit)
    best = series.best(seen)
    latest = series.last(series.value, seen)
    if is_accuracy(series.name) or is_loss(series.name):
        # Leaving a diverged run out, or keeping its last good value, would flatter its config.
        broken = series.diverged_by(limit)
        worst = np.inf if is_loss(series.name) else 0
        best = np.where(broken & np.isnan(best), worst, best)
        latest = np.where(broken, worst, latest)
    return {
        "best": np.where(ended, best, np.nan),
        "final": np.where(ended, latest, np.nan),
        "best_so_far": best,
        "latest": latest,
        PENDING: ~ended,
    }


def accuracy(
    cube: xr.Dataset,
    variable: str = "test_acc",
    *,
    horizon: ArrayLike | None = None,
    direction: Direction = None,
) -> xr.Dataset:
    """Each run's best and final accuracy up to the horizon, by default its own. Reduces `epoch`.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        variable: The metric to read.
        horizon: The last epoch that counts. A list becomes a dimension.
        direction: "above" or "below". The default is below for a name that ends in "loss", and else above.

    Returns:
        A Dataset with these variables.

        - `best`, `final`: the highest and the last value; NaN while the run is unfinished. With
          `direction="below"`, the default for a loss, the best is the lowest. An early-stopped run ends where
          it stopped. A diverged run's final accuracy is 0, and its final loss is infinite.
        - `best_so_far`, `latest`: the same, for unfinished runs too.
        - `horizon`, `horizon_inferred`: as in `summary`.
        - `pending`, a coordinate: the unfinished runs, so that `matched_difference` and `crossed_bootstrap`
          do not take them for absent.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> round(stats.accuracy(cube).best.mean().item(), 2)
        0.55
    """
    runs = Runs(cube)
    series = Measurements.of(runs, variable, direction)
    crossed = np.zeros(len(runs), bool)
    if runs.inferred.any() and "test_acc" in runs.metrics:
        crossed = Watch.read(runs, "test_acc", None).crossed

    def compute(horizon: float | None) -> xr.Dataset:
        horizons = own_horizons(runs, horizon)
        ended = series.ended(horizons["horizon"], horizons["horizon_inferred"] & crossed)
        reached = accuracies(series, horizons["horizon"], ended)
        return runs.cells.dataset(reached | horizons)

    result = over_horizons(horizon, compute).set_coords(PENDING)
    return result.assign_attrs(variable=variable, direction=series.direction)
