"""What differs between two sets of settings."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class Difference(NamedTuple):
    name: str
    ours: Any
    theirs: Any

    def __str__(self) -> str:
        return f"{self.name} ({json.dumps(self.ours)} against {json.dumps(self.theirs)})"


def differences(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], *, only_shared: bool = False
) -> list[Difference]:
    """The settings with other values, also within nested tables. A parent's are "parent.NAME".

    One that a side lacks is None there, or with `only_shared` is passed over.
    """
    found = []
    for name in {**ours, **theirs}:
        if only_shared and not (name in ours and name in theirs):
            continue
        our_value = ours.get(name)
        their_value = theirs.get(name)
        if isinstance(our_value, Mapping) and isinstance(their_value, Mapping):
            nested = differences(our_value, their_value, only_shared=only_shared)
            prefix = "parent." if name == "parent" else ""
            found += [difference._replace(name=prefix + difference.name) for difference in nested]
        elif our_value != their_value:
            found.append(Difference(name, our_value, their_value))
    return found
