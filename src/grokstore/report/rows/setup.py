"""What was run: the settings that all runs share, and for each group its design and what varies in it."""

from collections.abc import Sequence
from typing import Any

from grokstore.report import design
from grokstore.report.crossing import in_words
from grokstore.report.design import CONFIG, Point
from grokstore.report.rows.group import GroupRows
from grokstore.store.schema.settings import DEFAULT_SETTINGS
from grokstore.text import listing

Facts = dict[str, str]
MOST_VALUES = 16
_ESSENTIAL = (
    "operation",
    "modulus",
    "train_fraction",
    "model",
    "width",
    "optimizer",
    "learning_rate",
    "weight_decay",
)


def _points(groups: Sequence[GroupRows]) -> list[Point]:
    return [group.points[row] for group in groups for row in group.rows]


def _names(points: Sequence[Point]) -> list[str]:
    """Their settings, without a branch's parent, which is a whole config."""
    return [name for name in design.setting_names(points) if name != "parent"]


def shared_settings(groups: Sequence[GroupRows]) -> tuple[Facts, Facts]:
    """The settings that every row shares: the essential or chosen ones, and the rest at their defaults."""
    points = _points(groups)
    names = _names(points)
    differing = design.varying(points, names)
    ignored = _ignored(groups)
    chosen: Facts = {}
    defaults: Facts = {}
    for name in sorted(names, key=lambda name: name not in _ESSENTIAL):
        value = points[0].settings.get(name)
        if name in differing or name in ignored or value is None:
            continue
        text = design.spelled(points[0].value(name))
        if name in _ESSENTIAL or name not in DEFAULT_SETTINGS or value != DEFAULT_SETTINGS[name]:
            chosen[name] = text
        elif value:  # a default of 0, false or nothing is a feature that is off
            defaults[name] = text
    return chosen, defaults


def _ignored(groups: Sequence[GroupRows]) -> set[str]:
    """The settings that mean nothing to any of the groups' configs, such as an MLP's heads."""
    if not all(group.plan for group in groups):
        return set()
    configs = [config for group in groups if group.plan for config in group.plan.configs.values()]
    ignored = ({key for _, keys in config.ignored_settings() for key in keys} for config in configs)
    return set.intersection(*ignored)


def _values(points: Sequence[Point], axis: str) -> str:
    values: set[Any] = {point.value(axis) for point in points}
    ordered = sorted(
        values, key=lambda v: (0, v) if isinstance(v, int | float) else (1, design.natural_order(str(v)))
    )
    return listing((design.spelled(value) or "not set" for value in ordered), most=MOST_VALUES)


def varied_settings(groups: Sequence[GroupRows]) -> Facts:
    points = _points(groups)
    return {name: _values(points, name) for name in design.varying(points, _names(points))}


def group_settings(group: GroupRows, everything: Sequence[GroupRows]) -> tuple[Facts, Facts]:
    """The settings that vary within a group, and those that it holds fixed but other groups do not share."""
    points = _points([group])
    everywhere = _points(everything)
    within = design.varying(points, [CONFIG, *_names(points)])
    between = design.varying(everywhere, _names(points))
    fixed = [name for name in between if name not in within and points[0].value(name) is not None]
    return {name: _values(points, name) for name in within}, {name: _values(points, name) for name in fixed}


def protocol(group: GroupRows) -> Facts:
    """How a group's stored runs were repeated, watched and judged."""
    facts = {
        f"{label}s": listing(sorted({getattr(run.labels, label) for run in group.runs}), most=MOST_VALUES)
        for label in ("seed", "partition", "depth")
    }
    if horizon := max((outcome["horizon"] for outcome in group.outcomes if outcome.summary), default=0):
        inferred = any(outcome.summary.get("horizon_inferred") for outcome in group.outcomes)
        facts["horizon"] = f"{horizon:,.0f}" + (" (inferred)" if inferred else "")
    if steps := sorted({run.protocol["eval_every"] for run in group.runs if "eval_every" in run.protocol}):
        facts["evaluated every"] = listing(steps)
    facts["crossing"] = in_words(group.crossing)
    facts["origin"] = listing(sorted({run.origin.value for run in group.runs}))
    return facts
