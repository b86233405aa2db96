"""What was run: the settings that all runs share, and for each group its design and what varies in it."""

from collections.abc import Collection, Sequence
from typing import Any

from grokstore.report import design
from grokstore.report.crossing import in_words
from grokstore.report.design import CONFIG, Point
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.summary import Row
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
_SWITCHES = {
    "grokfast_alpha": ("grokfast", 0),
    "penalty_radius": ("penalty", 0),
    "betas": ("optimizer", "sgd"),
    "adam_eps": ("optimizer", "sgd"),
}
"""Settings that a config may hold, but that have no effect while another has this value."""


def _trained_rows(group: GroupRows) -> list[Row]:
    """The rows whose settings are those of a config, and not the params of a log."""
    from_logs = {(run.labels.config, run.labels.depth) for run in group.runs if not run.settings}
    return [row for row in group.stored_rows if (row.config, row.depth) not in from_logs]


def _in_effect(group: GroupRows, row: Row) -> Point:
    """A trained row's point without the settings that mean nothing to it, such as an MLP's heads."""
    point = group.points[row]
    config = group.plan.configs.get(row.config) if group.plan else None
    ignored = {key for _, keys in config.ignored_settings() for key in keys} if config else set()
    ignored |= {name for name, (switch, off) in _SWITCHES.items() if point.settings.get(switch) == off}
    settings = {name: value for name, value in point.settings.items() if name not in ignored}
    return point._replace(settings=settings)


def _points(groups: Sequence[GroupRows]) -> list[Point]:
    points = []
    for group in groups:
        trained = set(_trained_rows(group))
        for row in group.stored_rows:
            points.append(_in_effect(group, row) if row in trained else group.points[row])
    return points


def _defaults(groups: Sequence[GroupRows]) -> dict[str, Any]:
    """The minor settings that every trained row that uses them leaves at their defaults."""
    trained = [_in_effect(group, row) for group in groups for row in _trained_rows(group)]
    params = {name for group in groups for run in group.runs if not run.settings for name in run.params}
    return {
        name: DEFAULT_SETTINGS[name]
        for name in design.setting_names(trained)
        if name in DEFAULT_SETTINGS
        and name not in _ESSENTIAL
        and name not in params
        and all(point.settings[name] == DEFAULT_SETTINGS[name] for point in trained if name in point.settings)
    }


def _names(groups: Sequence[GroupRows]) -> list[str]:
    """Their other settings, without a branch's parent, which is a whole config."""
    left_out = {"parent", *_defaults(groups)}
    return [name for name in design.setting_names(_points(groups)) if name not in left_out]


def default_settings(groups: Sequence[GroupRows]) -> Facts:
    """The minor settings at their defaults. A default of 0, false or nothing is a feature that is off."""
    point = Point("", (), 1, _defaults(groups))
    return {name: design.spelled(point.value(name)) for name, value in point.settings.items() if value}


def shared_settings(groups: Sequence[GroupRows]) -> Facts:
    """The essential or chosen settings that every row shares."""
    points = _points(groups)
    names = sorted(_names(groups), key=lambda name: name not in _ESSENTIAL)
    differing = design.varying(points, names)
    shared = {name: points[0].value(name) for name in names if name not in differing}
    return {name: design.spelled(value) for name, value in shared.items() if value is not None}


def _order(value: Any) -> tuple[int, Any]:
    """Numbers, then texts, and last the lack of a value."""
    if isinstance(value, int | float):
        return 0, value
    return 2 if value in (None, "") else 1, design.natural_order(str(value))


def _values(points: Sequence[Point], axis: str) -> str:
    values: set[Any] = {point.value(axis) for point in points}
    ordered = sorted(values, key=_order)
    return listing((design.spelled(value) or "not set" for value in ordered), most=MOST_VALUES)


def varied_settings(groups: Sequence[GroupRows]) -> Facts:
    points = _points(groups)
    return {name: _values(points, name) for name in design.varying(points, _names(groups))}


def group_settings(group: GroupRows, between: Collection[str]) -> tuple[Facts, Facts]:
    """The settings that vary within a group, and its fixed values of those that vary `between` groups."""
    points = _points([group])
    within = design.varying(points, [CONFIG, *_names([group])])
    used = [name for name in between if any(point.value(name) is not None for point in points)]
    fixed = [name for name in used if name not in within]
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
