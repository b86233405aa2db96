"""Crossing time as a power of the settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from grokstore.stats._arguments import Direction, Floats, listing, numbers, tail, warn
from grokstore.stats._kaplan_meier import check_independence
from grokstore.stats._lognormal import Fit, fit, intervals
from grokstore.stats._runs import Runs
from grokstore.stats._settings import require_only, setting_names

MISFIT = 0.01  # a lack of fit that is less likely than this draws a warning


def scaling_law(
    cube: xr.Dataset,
    settings: str | Sequence[str],
    *,
    threshold: float = 0.95,
    variable: str = "test_acc",
    direction: Direction = None,
    level: float = 0.95,
) -> xr.Dataset:
    """Fit log T = intercept + Σ exponent·log(setting) + σ·ε to all the runs, with normal ε.

    A crossing lies between the evaluation that saw it and the one before, and a run that has not crossed is
    censored. This is R's `survreg` with `dist = "lognormal"` and `type = "interval2"`. A line through only
    the runs that crossed drops the slow ones, and so flattens the exponent.

    Args:
        cube: A store's cube, or a selection from one, whose configs differ only in these settings.
        settings: Their names. `depth` may be one. Each value must be above 0.
        threshold: The level that a crossing passes.
        variable: The metric that crosses.
        direction: As in `first_crossing`.
        level: The confidence level.

    Returns:
        A Dataset with these variables.

        - `exponent`, `se`: along `setting`, as `survreg` gives them.
        - `lo`, `hi`: a t interval, widened for the few crossings that σ rests on.
        - `intercept`, `sigma`: in natural logarithms of epochs.
        - `runs`, `crossings`: how many there were.
        - `fit_p`: the p-value of the law against a free mean for each config. Below 0.01 it draws a warning.

    Examples:
        >>> cube = grokstore.example().cube(group="logit-scale", logit_scale=[10, 20, 50])
        >>> round(stats.scaling_law(cube, ["logit_scale"]).exponent.item(), 1)
        1.3
    """
    from scipy.special import stdtrit

    names = [settings] if isinstance(settings, str) else list(dict.fromkeys(settings))
    if not names or numbers("threshold", threshold).ndim:
        raise ValueError("scaling_law takes the name of at least one setting, and one threshold")
    runs = Runs(cube)
    values = _values(runs, names)
    check_independence(runs.cells, runs.cells.pool(None), runs.field("trajectory_id", ""))
    lower, upper = intervals(runs.watch(variable, threshold, direction), threshold, runs.horizon)
    if (upper == 0).any():
        raise ValueError("some runs are past the threshold at epoch 0, which has no logarithm; check it")
    crossed, told = np.isfinite(upper), (lower > 0) | np.isfinite(upper)
    design = np.column_stack([np.ones(len(runs)), np.log(values)])
    count, terms = int(crossed.sum()), design.shape[1]
    if count <= terms or np.linalg.matrix_rank(design[crossed]) < terms:
        raise ValueError(
            f"the {count} crossings cannot identify an exponent for {listing(names)}: it takes "
            f"over {terms} of them, at two or more values of each setting; train more runs, or for longer"
        )
    found = fit(design[told], lower[told], upper[told])
    if not found.converged:
        raise ValueError(
            "the crossings cannot identify the spread, since a line passes between the evaluations around "
            "every one of them; evaluate more often, or add seeds"
        )
    fit_p = _fit_p(found, values[told], lower[told], upper[told])
    if fit_p < MISFIT:
        warn(
            f"the crossings do not follow a power law (p = {fit_p:.1g}), so the exponent depends on which "
            "values were swept; look at figures.scaling, and select a range"
        )
    exponent, se = found.coefficients[1:], found.se[1:]
    margin = stdtrit(count - terms, 1 - tail(level)) * se * np.sqrt(count / (count - terms))
    along = {"exponent": exponent, "se": se, "lo": exponent - margin, "hi": exponent + margin}
    whole = {"intercept": found.coefficients[0], "sigma": found.sigma, "runs": len(runs), "crossings": count}
    return xr.Dataset(
        {**{name: ("setting", column) for name, column in along.items()}, **whole, "fit_p": fit_p},
        {"setting": names},
        {"threshold": threshold, "variable": variable, "level": level},
    )


def _values(runs: Runs, names: list[str]) -> Floats:
    """The settings as (run, setting), once it is known that the runs differ in no others."""
    known = [
        name
        for name in dict.fromkeys([*setting_names(runs.cube), *names, "depth"])
        if name in runs.cube.coords
    ]
    table = pd.DataFrame({name: runs.field(str(name)) for name in known}, runs.field("config", ""))
    require_only(table[~table.reset_index().duplicated().to_numpy()], names)
    for name in names:
        if table[name].dtype.kind not in "iuf":
            raise ValueError(f"{name} is no number, so it has no exponent; compare its values with summary")
        if (table[name] <= 0).any():
            raise ValueError(
                f"{name} is {table[name].min():g} in some runs, which has no logarithm; select the others"
            )
    return table[names].to_numpy(np.float64)


def _fit_p(law: Fit, values: Floats, lower: Floats, upper: Floats) -> float:
    """The likelihood ratio against a mean for each config, read as an F test."""
    from scipy.special import fdtrc

    _, config = np.unique(values, axis=0, return_inverse=True)
    means, count, terms = int(config.max()) + 1, int(np.isfinite(upper).sum()), len(law.coefficients)
    left = count - len(np.unique(config.ravel()[np.isfinite(upper)]))  # the degrees of freedom of the spread
    if means <= terms or left < 1:
        return np.nan
    free = fit(np.column_stack([np.ones(len(config)), np.eye(means)[config.ravel(), 1:]]), lower, upper)
    gain = np.expm1(2 * max(free.log_likelihood - law.log_likelihood, 0) / count)
    return float(fdtrc(means - terms, left, gain * left / (means - terms)))
