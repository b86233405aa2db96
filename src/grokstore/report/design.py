"""What tells the rows of a group apart: the swept settings, the depth, and the names of its configs."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from grokstore.study.unused_settings import SOMETIMES_UNUSED

CONFIG = "config"
"""The axis of the configs' own names, which a sweep's labels start with."""
DEPTH = "depth"

_BEFORE_A_SETTING = re.compile(r",(?=[^,=]+=)")


class Point(NamedTuple):
    """A row's place in its group's design."""

    name: str  # the config's own
    swept: Sequence[str]  # the settings that its label adds to that
    depth: int
    settings: Mapping[str, Any]  # all that are known

    @classmethod
    def of(cls, label: str, depth: int, settings: Mapping[str, Any]) -> "Point":
        """Reads a label such as "mlp,weight_decay=1.0"."""
        name = []
        swept = []
        for part in label_parts(label):
            key, equals, _ = part.partition("=")
            key = key.removeprefix("params.")
            if equals and key in settings:
                swept.append(key)
            else:
                name.append(part)
        return cls(",".join(name), swept, depth, settings)

    def value(self, axis: str) -> Any:
        """Its value along an axis, with a list as its JSON. None if it is not known."""
        if axis == CONFIG:
            return self.name
        value = self.depth if axis == DEPTH else self.settings.get(axis)
        return json.dumps(value, separators=(",", ":")) if isinstance(value, list | tuple | dict) else value


def label_parts(label: str) -> list[str]:
    """A sweep's label, cut at each comma that a setting follows."""
    return _BEFORE_A_SETTING.split(label)


def varying(points: Sequence[Point], axes: Collection[str]) -> list[str]:
    """Those of the axes along which the points differ."""
    return [axis for axis in axes if len({point.value(axis) for point in points}) > 1]


def setting_names(points: Sequence[Point]) -> list[str]:
    return list(dict.fromkeys(name for point in points for name in point.settings))


def labelled_settings(points: Sequence[Point]) -> list[str]:
    """The settings that any of the labels spell out."""
    return list(dict.fromkeys(name for point in points for name in point.swept))


def _tell_apart(points: Sequence[Point], axes: Sequence[str]) -> bool:
    places = {tuple(point.value(axis) for axis in axes) for point in points}
    return len(places) == len(points) and not any(None in place for place in places)


def _only_unused_by_some(points: Sequence[Point], axis: str) -> bool:
    """Whether the points that use a setting agree on it, as for `modulus` beside a sweep of add and S5."""
    return axis in SOMETIMES_UNUSED and len({point.value(axis) for point in points} - {None}) <= 1


def sweep_axes(points: Sequence[Point], wanted: Collection[str] = ()) -> list[str]:
    """The axes that alone tell the points apart, or [] if there are none. `depth` and `config` come last.

    Settings serve if they can. The configs' names stand in for settings that do not tell them apart, or that
    would be a bundle of several beside a sweep, unless one of those is `wanted`.
    """
    settings = varying(points, [*setting_names(points), DEPTH])
    settings = [axis for axis in settings if not _only_unused_by_some(points, axis)]
    labelled = {*labelled_settings(points), DEPTH}
    swept = [axis for axis in settings if axis in labelled]
    by_name = [*swept, *varying(points, [CONFIG])]
    bundled = bool(swept) and len(settings) - len(swept) > 1 and set(wanted) <= set(by_name)
    candidates = [by_name, settings] if bundled or CONFIG in wanted else [settings, by_name]
    return next((axes for axes in candidates if _tell_apart(points, axes)), [])


def spelled(value: Any) -> str:
    """A setting's value, as short as it can be without losing a digit."""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return f"{value:g}" if float(f"{value:g}") == value else repr(value)
    if isinstance(value, str) and re.fullmatch(r"\[[-\d,.e]*\]", value):
        return _spelled_list(value[1:-1].split(","))
    return "" if value is None else str(value)


def _spelled_list(items: Sequence[str]) -> str:
    """Numbers with room to wrap, and four or more that count upward as "[1, ..., 29]"."""
    if len(items) > 3 and all(item.isdigit() for item in items):
        numbers = list(map(int, items))
        if numbers == list(range(numbers[0], numbers[0] + len(numbers))):
            return f"[{items[0]}, ..., {items[-1]}]"
    return f"[{', '.join(items)}]"


def natural_order(label: str) -> tuple[list[float | str], str]:
    """A key that sorts the numbers in labels by their value: scale-2 comes before scale-10."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)", label.rstrip("]"))
    return [float(part) if position % 2 else part for position, part in enumerate(parts)], label
