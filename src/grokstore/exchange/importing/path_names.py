"""What a path says of a run: a name and a seed. Folders above the one that the user named say nothing."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from grokstore.exchange.importing.sources import LogFiles
from grokstore.exchange.logs import LogError

SEED = re.compile(
    r"(?<![a-z])(?:(?P<kind>data|split|model|init)[-_ ]?)?"
    r"seed(?P<joint>[-_= ]?)(?P<value>(?:(?<=[_= ])-)?\d{1,10})(?!\d)",
    re.IGNORECASE,
)
_GENERIC = re.compile(r"metrics|history|logs?|results?|train(ing)?([-_]log)?|trainer_state|checkpoint-\d+")


def without_seed(text: str) -> str:
    return re.sub(r"([-_ ,])[-_ ,]+", r"\1", SEED.sub("", text)).strip("-_ ,")


class PathParts(NamedTuple):
    """A path, and how far up its parts may become labels."""

    parts: tuple[str, ...]
    name_from: int  # the position of the first part that may be in its name
    seed_from: int  # and of the first that may give its seed, if it is the only path

    @classmethod
    def of_source(cls, source: LogFiles) -> "PathParts":
        parts = _absolute(source.path).parts
        if source.path.name:
            parts = (*parts[:-1], source.stem)
        given = source.given
        named_from = len(_absolute(given).parts) - _has_name(given)
        # The folder of a named file often stands for the run, as in adam/seed1.csv or seed1/metrics.csv.
        own_folder = named_from - (source.is_named and _has_name(given.parent))
        return cls(parts, named_from if given.is_absolute() else own_folder, own_folder)

    @classmethod
    def of_text(cls, path: str) -> "PathParts":
        """A path that a log gives as the name of a run. Of an absolute one, only the end counts."""
        parts = tuple(filter(None, re.split(r"[/\\]", re.sub(r"\.[A-Za-z]\w*$", "", path))))
        is_relative = not re.match(r"[/\\~]|\.\.|\w+:", path)
        first = 0 if is_relative else len(parts) - 1
        return cls(parts, first, first)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps the name that the user gave it)


def _has_name(path: Path) -> bool:
    return path.name not in ("", "..")


class NameFromPath(NamedTuple):
    name: str  # without a seed; "" if the path has none
    seed_parts: tuple[str, ...]  # the parts in which a seed may stand
    is_ambiguous: bool = False  # it has this name in common with a path in another folder


def path_names(paths: Sequence[PathParts]) -> list[NameFromPath]:
    """Each path below the folder that all share, as far as the user has named it."""
    shared = len(os.path.commonprefix([path.parts[:-1] for path in paths]))  # noqa: RUF071 (of tuples)
    found = [_name(path, max(shared, path.name_from)) for path in paths]
    places = defaultdict(set)
    for name, path in zip(found, paths, strict=True):
        places[name].add(_name(path, shared))
    return [
        NameFromPath(name, path.parts[min(shared, path.seed_from) :], len(places[name]) > 1)
        for name, path in zip(found, paths, strict=True)
    ]


def _name(path: PathParts, start: int) -> str:
    """The parts from `start` on, without seeds and generic words; or else the nearest name above them."""
    words = [without_seed(part) for part in path.parts]
    words = ["" if _GENERIC.fullmatch(word) else word for word in words]
    own = "/".join(filter(None, words[start:]))
    return own or next(filter(None, reversed(words[path.name_from :])), "")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """`--pattern` as an expression that matches the end of a path, with a group for each field."""
    expression = ""
    seen = set()
    for i, part in enumerate(re.split(r"\{([^{}]*)\}", pattern.removeprefix("./"))):
        if i % 2 == 0:
            expression += re.escape(re.sub(r"\*+", "*", part)).replace(r"\*", "[^/]*")
        elif not part.isidentifier():
            raise LogError(f"In --pattern, {{{part}}} must be a name, such as {{seed}} or {{alpha}}.")
        elif part in seen:
            expression += f"(?P={part})"
        else:
            value = r"-?\d{1,18}" if part in ("seed", "partition", "depth") else "[^/]+?"
            expression += f"(?P<{part}>{value})"
            seen.add(part)
    return re.compile(f"(?:^|/){expression}$")
