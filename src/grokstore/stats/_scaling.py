"""Crossing time as a power of the settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from grokstore.stats._arguments import Direction, Flags, Floats, dim_names, quoted, tail
from grokstore.stats._brackets import Brackets
from grokstore.stats._lognormal import Fit, fit
from grokstore.stats._pooled import DEPENDENT, Pooled
from grokstore.stats._runs import Runs
from grokstore.stats._settings import label_name, other_settings, setting_names
from grokstore.stats._times import Times
from grokstore.stats._watch import Watch

MISFIT = 0.01
"""A law whose lack of fit is less likely than this is rejected."""
DOUBT = 0.05
"""Below this, a fall and a rise of one standard error each count as a turn of the trend."""


def scaling_law(
    cube: xr.Dataset,
    settings: str | Sequence[str],
    *,
    threshold: float | None = None,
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
        threshold: The level that a crossing passes, by default the group's.
        variable: The metric that crosses.
        direction: As in `first_crossing`.
        level: The confidence level.

    Returns:
        A Dataset with these variables.

        - `exponent`, `se`: along `setting`, as `survreg` gives them. A setting along which the times fall and
          rise again, or the reverse, has no exponent: it is NaN.
        - `lo`, `hi`: a t interval, widened for the few crossings that σ rests on. Like `se`, it is NaN if the
          law is rejected, or if partitions are crossed with seeds.
        - `intercept`, `sigma`: in natural logarithms of epochs.
        - `runs`, `crossings`: how many there were.
        - `fit_p`: the p-value of the law against a free mean for each config. Below 0.01 the law is rejected.
        - `note`: the reasons for NaN, or "".

    Examples:
        >>> cube = grokstore.example().cube(group="logit-scale", logit_scale=[10, 20, 50])
        >>> round(stats.scaling_law(cube, ["logit_scale"]).exponent.item(), 1)
        1.3
    """
    from scipy.special import stdtrit

    names = [str(name) for name in dim_names(settings)]
    if not names:
        raise ValueError("scaling_law takes the name of at least one setting")
    runs = Runs(cube)
    values = _values(runs, names)
    watch = Watch.read(runs, variable, threshold, direction)
    pooled = Pooled.of(Times.of(watch), None, np.inf, apart=list(values.T)).cut_at_own_horizons()
    if pooled.stopped_short.any():
        raise ValueError(
            "some runs stopped early before they crossed, which would bias the exponent; use a threshold "
            "that they reach, or runs without early stopping"
        )
    members = pooled.pools.member
    informative = members & (pooled.brackets.crossed | (pooled.brackets.lower > 0))
    brackets = pooled.brackets[np.flatnonzero(informative)]
    values = values[informative]
    law = _fit_law(values, brackets, names)
    crossings = int(brackets.crossed.sum())
    freedom = crossings - len(law.coefficients)
    fit_p, turns = _test_law(law, values, brackets)

    notes = [
        f"the times turn along {name}, so it has no exponent: select a range"
        for name in np.array(names)[turns]
    ]
    if fit_p < MISFIT:
        notes.append(f"the times do not follow a power law (p = {fit_p:.1g}), so it has no interval")
    if not pooled.independent.all():
        notes.append(DEPENDENT.partition(":")[0] + ": select one partition")
    exponent = np.where(turns, np.nan, law.coefficients[1:])
    se = np.full(len(names), np.nan) if notes else law.se[1:]
    margin = stdtrit(freedom, 1 - tail(level)) * se * np.sqrt(crossings / freedom)
    along = {"exponent": exponent, "se": se, "lo": exponent - margin, "hi": exponent + margin}
    result = xr.Dataset({name: ("setting", column) for name, column in along.items()}, {"setting": names})
    result = result.assign(
        intercept=np.nan if turns.any() else law.coefficients[0],
        sigma=np.nan if turns.any() else law.sigma,
        runs=int(members.sum()),
        crossings=crossings,
        fit_p=fit_p,
        note="; ".join(notes),
    )
    return result.assign_attrs(threshold=float(watch.threshold[0]), variable=variable, level=level)


def _values(runs: Runs, names: list[str]) -> Floats:
    """The settings as (run, setting), once it is known that the runs differ in no others."""
    candidates = dict.fromkeys([*setting_names(runs.cube), *names, "depth"])
    table = pd.DataFrame(
        {name: runs.field(str(name)) for name in candidates if name in runs.cube.coords},
        runs.field(label_name(runs.cube), ""),
    )
    if others := other_settings(table[~table.reset_index().duplicated().to_numpy()], names):
        raise ValueError(
            f"these configs also differ in {quoted(others)}, so the exponent may be theirs; name them too, "
            f"select one value, or say that they only follow {names[0]} with cube.drop_vars({others})"
        )
    for name in names:
        if table[name].dtype.kind not in "iuf":
            raise ValueError(f"{name} is no number, so it has no exponent; compare its values with summary")
        if (table[name] <= 0).any():
            raise ValueError(
                f"{name} is {table[name].min():g} in some runs, which has no logarithm; select the others"
            )
    return table[names].to_numpy(np.float64)


def _fit_law(values: Floats, brackets: Brackets, names: list[str]) -> Fit:
    if (brackets.upper == 0).any():
        raise ValueError("some runs are past the threshold at epoch 0, which has no logarithm; check it")
    design = np.column_stack([np.ones(len(values)), np.log(values)])
    crossings = int(brackets.crossed.sum())
    terms = design.shape[1]
    if crossings <= terms or np.linalg.matrix_rank(design[brackets.crossed]) < terms:
        raise ValueError(
            f"the {crossings} crossings cannot identify an exponent for {quoted(names)}: it takes "
            f"over {terms} of them, at two or more values of each setting; train more runs, or for longer"
        )
    law = fit(design, brackets.lower, brackets.upper)
    if not law.converged:
        raise ValueError(
            "the crossings cannot identify the spread, since a line passes between the evaluations around "
            "every one of them; evaluate more often, or add seeds"
        )
    return law


def _test_law(law: Fit, values: Floats, brackets: Brackets) -> tuple[float, Flags]:
    """The p-value of the law against a mean for each config, and the settings along which the trend turns.

    The likelihood ratio is read as an F test.
    """
    from scipy.special import fdtrc

    configs, config = np.unique(values, axis=0, return_inverse=True)
    config = config.ravel()
    crossings = int(brackets.crossed.sum())
    extra_means = len(configs) - len(law.coefficients)
    spread_freedom = crossings - len(np.unique(config[brackets.crossed]))
    if extra_means < 1:
        return np.nan, np.zeros(values.shape[1], bool)
    if spread_freedom < 1:  # one run for each config: only the scatter around the law says what noise is
        return np.nan, _bends_back(law, values, brackets) | _single_runs_turn(values, brackets)
    design = np.column_stack([np.ones(len(config)), np.eye(len(configs))[config, 1:]])
    free = fit(design, brackets.lower, brackets.upper)
    gain = np.expm1(2 * max(free.log_likelihood - law.log_likelihood, 0) / crossings)
    fit_p = float(fdtrc(extra_means, spread_freedom, gain * spread_freedom / extra_means))
    if fit_p >= DOUBT:
        return fit_p, np.zeros(values.shape[1], bool)
    means = free.coefficients[0] + np.append(0, free.coefficients[1:])
    # Of a config without a crossing, all that is known is how long it was watched.
    watched = pd.Series(np.log(np.maximum(brackets.lower, 1))).groupby(config).max().to_numpy()
    crossed = np.bincount(config, brackets.crossed) > 0
    errors = free.sigma * np.sqrt(crossings / spread_freedom / np.bincount(config))
    least = np.where(crossed, means, watched)
    most = np.where(crossed, means, np.inf)
    return fit_p, np.array([_turns(configs, axis, least, most, errors) for axis in range(values.shape[1])])


def _turns(configs: Floats, axis: int, least: Floats, most: Floats, errors: Floats) -> bool:
    """Whether the mean log time has a dip or a peak along one setting, at some value of the others."""
    others = np.delete(configs, axis, axis=1)
    same_line = (others[:, None] == others[None]).all(axis=2)
    later = same_line & (configs[None, :, axis] > configs[:, None, axis])  # (config, other config)
    slower = least[None] - most[:, None] > np.hypot(errors[None], errors[:, None])
    dip = (slower & later).any(axis=1) & (slower & later.T).any(axis=1)
    peak = (slower.T & later).any(axis=1) & (slower.T & later.T).any(axis=1)
    return bool((dip | peak).any())


def _single_runs_turn(values: Floats, brackets: Brackets) -> Flags:
    """For each setting, whether single runs show a dip or a peak of over two standard errors along it.

    The error comes from the scatter of the crossings alone, but a censored run can make such a turn.
    """
    crossed = brackets.crossed
    design = np.column_stack([np.ones(len(values)), np.log(values)])[crossed]
    sigma = fit(design, brackets.lower[crossed], brackets.upper[crossed]).sigma
    errors = np.full(len(values), 2 * sigma * np.sqrt(len(design) / (len(design) - design.shape[1])))
    least = np.log(np.maximum(brackets.lower, 1))
    most = np.log(brackets.upper)
    return np.array([_turns(values, axis, least, most, errors) for axis in range(values.shape[1])])


def _bends_back(law: Fit, values: Floats, brackets: Brackets) -> Flags:
    """The settings in whose logarithm a parabola fits far better than the law, with its vertex inside."""
    from scipy.special import fdtrc

    logs = np.log(values)
    crossings = int(brackets.crossed.sum())
    freedom = crossings - len(law.coefficients) - 1
    bends = np.zeros(values.shape[1], bool)
    for axis, own in enumerate(logs.T):
        if freedom > 0 and len(np.unique(own)) > 2:
            parabola = fit(np.column_stack([np.ones(len(own)), logs, own**2]), brackets.lower, brackets.upper)
            gain = np.expm1(2 * max(parabola.log_likelihood - law.log_likelihood, 0) / crossings)
            slopes = parabola.coefficients[1 + axis] + 2 * parabola.coefficients[-1] * np.unique(own)[[1, -2]]
            bends[axis] = fdtrc(1, freedom, gain * freedom) < DOUBT and slopes.prod() <= 0
    return bends
