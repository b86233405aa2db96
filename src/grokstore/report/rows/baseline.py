"""Each row of a group against a baseline: the time ratio, its interval, and p with Holm's correction."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any, TypeVar

from grokstore import stats
from grokstore.report import design
from grokstore.report.design import CONFIG, DEPTH
from grokstore.report.render import notation
from grokstore.report.render.document import Record
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.notes import reasons
from grokstore.report.rows.summary import Row, for_a_table
from grokstore.study.where import matches, parse
from grokstore.text import counted

Key = TypeVar("Key", bound=Hashable)

HEADER = ("Time ratio", "Holm's p")
LEVEL = 0.05
MOST_ARMS = 20  # configs or values for which a note gives the ratio over the whole sweep
_VARIABLES = ("ratio", "ratio_lo", "ratio_hi", "ratio_min", "ratio_max", "p", "a_faster")


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Holm's adjusted p-values, which hold however the tests depend on each other."""
    adjusted = {}
    highest = 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[key]))
        adjusted[key] = highest
    return adjusted


def _conditions(group: GroupRows, label: str) -> dict[str, list[Any]]:
    """A baseline such as "adam", "weight_decay=0" or "adam,alpha=0.3", as a value on each axis it names."""
    axes = {DEPTH, *design.setting_names(list(group.points.values()))}
    point = design.Point.of(label, 1, dict.fromkeys(axes))
    parts = (part.removeprefix("params.") for part in design.label_parts(label))
    conditions = parse(part for part in parts if "=" in part and part.partition("=")[0] in point.swept)
    return {CONFIG: [point.name], **conditions} if point.name else conditions


def references(group: GroupRows, label: str) -> dict[Row, Row | None]:
    """For each row, the one that `label` names and that is otherwise like it, if there is one.

    Empty if the label names no row of this group, or every row.
    """
    if any(row.config == label for row in group.rows):
        named = [row for row in group.rows if row.config == label]
        free = [DEPTH]
    else:
        conditions = _conditions(group, label)
        named = [
            row
            for row, point in group.points.items()
            if matches({**point.settings, CONFIG: point.name, DEPTH: point.depth}, conditions)
        ]
        axes = list(dict.fromkeys([CONFIG, *group.label_axes, DEPTH]))
        if not conditions.keys() <= set(axes):  # a setting that the labels do not spell out
            axes = design.sweep_axes(list(group.points.values()), conditions)
        if DEPTH in conditions and len(conditions) > 1:  # a comparison is along one of the two
            return {}
        free = [axis for axis in axes if axis not in conditions]

    def place(row: Row) -> tuple[Any, ...]:
        return tuple(group.points[row].value(axis) for axis in free)

    by_place = {place(row): row for row in named}
    if not 0 < len(named) < len(group.rows) or len(by_place) < len(named):
        return {}
    return {row: by_place.get(place(row)) for row in group.rows}


def _label(axis: str, value: Any) -> str:
    """A value on an axis, as --baseline takes it."""
    return str(value) if axis == CONFIG else f"{axis}={value}"


def choices(group: GroupRows) -> list[str]:
    """The baselines that compare like with like in a group, with the most usual first."""
    points = list(group.points.values())
    found = []
    for axis in design.varying(points, group.label_axes):
        values = dict.fromkeys(point.value(axis) for point in points if point.value(axis) is not None)
        found += [_label(axis, value) for value in values]
    return sorted(filter(None, found), key=lambda label: label != "baseline")


@dataclass(frozen=True)
class Comparison:
    """A group's rows, each against its reference."""

    group: GroupRows
    label: str
    references: Mapping[Row, Row | None]
    results: Mapping[Row, Mapping[str, Any]]  # of `stats.compare`, where both sides have runs
    adjusted: Mapping[Row, float]

    @classmethod
    def of(cls, group: GroupRows, label: str) -> "Comparison":
        pairs = references(group, label)
        horizons = {outcome.row: outcome["horizon"] for outcome in group.outcomes if outcome.summary}
        results = {
            row: _compare(group, row, reference, horizons[row])
            for row, reference in pairs.items()
            if reference is not None and reference != row and row in horizons and reference in horizons
        }
        adjusted = holm({row: result["p"] for row, result in results.items() if not math.isnan(result["p"])})
        return cls(group, label, pairs, results, adjusted)

    def cells(self, row: Row) -> list[str]:
        if self.references[row] == row:
            return ["baseline", ""]
        if row not in self.results:
            return ["no match" if self.references[row] is None else "", ""]
        return [_ratio_cell(self.results[row]), notation.p_value(self.adjusted.get(row, math.nan))]

    def record(self, row: Row) -> Record:
        reference = self.references[row]
        result = self.results.get(row, {})
        return {
            "baseline": reference.config if reference else None,
            "baseline_depth": reference.depth if reference else None,
            **{name: result.get(name) for name in _VARIABLES},
            "p_holm": self.adjusted.get(row),
            "ratio_note": result.get("note"),
        }

    def caption(self) -> str:
        like = " with its other settings" if len(set(self.references.values()) - {None}) > 1 else ""
        return f"The time ratio is of each row against {self.label}{like}: above 1, the row is slower."

    def _arms(self) -> dict[str, list[Row]]:
        """The compared rows, by how they differ from their references: "sgd", or "weight_decay=1"."""
        points = self.group.points
        arms = defaultdict(list)
        for row in self.results:
            reference = self.references[row]
            if reference is not None and reference.depth == row.depth:
                axes = design.varying([points[row], points[reference]], [CONFIG, *self.group.label_axes])
                arms[",".join(_label(axis, points[row].value(axis)) for axis in dict.fromkeys(axes))].append(
                    row
                )
        return arms

    def _overall(self) -> Iterator[str]:
        """One stratified comparison for each config or value, which can show what no single row does."""
        arms = {arm: rows for arm, rows in self._arms().items() if arm and len(rows) > 1}
        if not 0 < len(arms) <= MOST_ARMS:
            return
        results = {arm: self._stratified(rows) for arm, rows in arms.items()}
        adjusted = holm({arm: result["p"] for arm, result in results.items() if not math.isnan(result["p"])})
        parts = [
            f"{arm}: {_ratio_cell(result)}, Holm's p {notation.p_value(adjusted.get(arm, math.nan))}"
            for arm, result in results.items()
        ]
        yield f"Over all its rows, with runs paired only within a row, {'; '.join(parts)}."

    def _stratified(self, rows: Sequence[Row]) -> dict[str, Any]:
        """These rows against their references, with a stratum for each pair."""
        pairs = {row.config: reference.config for row in rows if (reference := self.references[row])}
        cube = self.group.bare_cube.sel(
            config=[*pairs, *pairs.values()], depth=sorted({row.depth for row in rows})
        )
        cube = cube.assign_coords(
            side=(CONFIG, ["row"] * len(pairs) + ["reference"] * len(pairs)),
            stratum=(CONFIG, [*range(len(pairs))] * 2),
        )
        horizon = max(outcome["horizon"] for outcome in self.group.outcomes if outcome.summary)
        options: dict[str, Any] = {"horizon": horizon, **self.group.crossing}
        result = stats.compare(cube, "row", "reference", along="side", within=["stratum", DEPTH], **options)
        return {name: result[name].item() for name in _VARIABLES}

    def notes(self) -> Iterator[str]:
        yield from self._overall()
        if self.adjusted:
            yield (
                "p is that of the exact rank test, after Holm's correction for "
                f"{counted(len(self.adjusted), 'test')}. The ratios' intervals are not corrected."
            )
            if min(_least_p(self.results[row]) for row in self.adjusted) * len(self.adjusted) >= LEVEL:
                yield f"With so few runs, no row's p could be below {LEVEL}, however large the difference."
        if any(
            result["ratio_lo"] == 0 and result["ratio_hi"] == math.inf for result in self.results.values()
        ):
            yield "A ratio without an interval has too few runs, or too few crossings, for one."
        if any(map(_is_one_sided, self.results.values())):
            yield "A ratio that is more or less than a number has that as the near end of its 95% interval."
        named = {self.group.row_name(row): result["note"] for row, result in self.results.items()}
        yield from reasons(named, "Time ratio of ")


def _least_p(result: Mapping[str, Any]) -> float:
    """A floor on the rank test's p: the chance of the most extreme order, and of its mirror image if any."""
    runs_a = int(result["runs_a"])
    runs_b = int(result["runs_b"])
    return (2 if runs_a == runs_b else 1) / math.comb(runs_a + runs_b, runs_a)


def _is_one_sided(result: Mapping[str, Any]) -> bool:
    """Whether the runs fix the ratio on one side only, and its interval shows which row is faster."""
    slower = result["ratio_max"] == math.inf and result["ratio_lo"] > 1
    faster = result["ratio_min"] == 0 and result["ratio_hi"] < 1
    return bool(slower or faster)


def _ratio_cell(result: Mapping[str, Any]) -> str:
    lo = result["ratio_lo"]
    hi = result["ratio_hi"]
    if _is_one_sided(result):
        rounded = Context(prec=2, rounding=ROUND_FLOOR if lo > 1 else ROUND_CEILING).create_decimal
        return f"more than {rounded(repr(lo)):,f}×" if lo > 1 else f"less than {rounded(repr(hi)):f}×"
    ratio = notation.factor(result["ratio"])
    if math.isnan(result["ratio"]):
        ratio = notation.between(result["ratio_min"], result["ratio_max"], notation.factor)
    if ratio != notation.UNKNOWN:
        ratio += "×"
    if lo > 0 or hi < math.inf:
        ratio += f" [{notation.factor(lo)}, {notation.factor(hi)}]"
    return ratio


def _compare(group: GroupRows, row: Row, reference: Row, horizon: float) -> dict[str, Any]:
    cube = group.bare_cube
    options: dict[str, Any] = {"horizon": horizon, **group.crossing}
    if row.depth == reference.depth:
        result = stats.compare(cube.sel(depth=row.depth), row.config, reference.config, **options)
    else:
        result = stats.compare(
            cube.sel(config=row.config), row.depth, reference.depth, along=DEPTH, **options
        )
    values = {name: result[name].item() for name in (*_VARIABLES, "runs_a", "runs_b")}
    return values | {"note": for_a_table(result["note"].item())}
