"""Refusing a merge that would pool runs from two versions of the user's own code."""

from collections import defaultdict
from collections.abc import Iterable

from grokstore.errors import StoreError
from grokstore.store.schema.record_table import Document
from grokstore.study.own_code import module_of
from grokstore.study.setting_types import is_own

Versions = dict[tuple[str, str], set[str]]
"""From a "module:name" and a module behind it, to that module's source hashes."""


def refuse_mixed_code(ours: list[Document], theirs: list[Document], merged: list[Document]) -> None:
    """Raise if the merged runs mix versions that neither store mixed, and that nobody has vouched for."""
    sides = [_versions(ours), _versions(theirs)]
    vouched = defaultdict(list)
    for run in merged:
        for name, hashes in run["provenance"].get("harmless_edits", {}).items():
            vouched[name].append(set(hashes))
    for (name, module), hashes in _versions(merged).items():
        alike = [*(side[name, module] for side in sides), *vouched[name]]
        if not any(hashes <= known for known in alike):
            raise StoreError(
                f"The stores' runs were trained with different versions of the module {module!r}, so {name} "
                "may compute different things. Nothing was merged. If the edit changes nothing, pass "
                "--harmless-edit."
            )


def _values(settings: Document) -> list[object]:
    """Those of a config and of its parents. A data set is known by its content, whatever code made it."""
    own = [value for key, value in settings.items() if key != "dataset"]
    return [*own, *_values(settings["parent"])] if settings.get("parent") else own


def _versions(runs: Iterable[Document]) -> Versions:
    found: Versions = defaultdict(set)
    for run in runs:
        modules = run["provenance"].get("modules") if run["settings"] else None
        if not modules:
            continue
        values = [*_values(run["settings"]), *run["protocol"].get("metrics", ())]
        names = {value for value in values if isinstance(value, str) and is_own(value)}
        for name in names:
            of_others = set(map(module_of, names)) - {module_of(name)}
            for module in modules.keys() - of_others:
                found[name, module].add(modules[module])
    return found
