"""A figure of a report, before it is drawn and after."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from grokstore.report.figures._panels import Page


@dataclass(frozen=True)
class Plot:
    """A figure that a store may be able to give. `pages`, or a page, raises NothingToDraw if it cannot."""

    name: str  # of its files, without a suffix
    kind: str  # its name without the group's
    group: str
    title: str
    caption: str
    pages: Callable[[], Sequence[Page]]
    overview: bool = False  # whether it is drawn however large the store is
    expected: bool = False  # whether its absence is worth a line
    remedy: Sequence[str] = ()  # the words of a command that would give it runs. They hold no path
    overview_pages: int = 1  # the most that an overview draws


@dataclass(frozen=True)
class Drawn:
    """One page of a plot."""

    plot: Plot
    figure: Figure
    page: int
    pages: int

    @property
    def name(self) -> str:
        return self.plot.name + (f"_p{self.page}" if self.page > 1 else "")

    @property
    def title(self) -> str:
        return self.plot.title + (f" ({self.page} of {self.pages})" if self.pages > 1 else "")


@dataclass(frozen=True)
class Skipped:
    plot: Plot
    reason: str


def train_command(group: str, *options: str) -> list[str]:
    return ["grokstore", "train", "--group", group, *options]


def retrain_command(group: str) -> list[str]:
    """The command to train a group again into a new store, since a finished run never gains weights."""
    return train_command(group, "--store", "retrained.h5")


def hashed_stem(label: str) -> str:
    stem = re.sub("[^a-z0-9]+", "-", label.lower())[:40].strip("-")
    return f"{stem}_{hashlib.sha256(label.encode()).hexdigest()[:10]}"


def file_stem(label: str) -> str:
    """A name that any file system takes, and that differs for different labels even where case does not."""
    plain = len(label) <= 40 and re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", label)
    return label if plain else hashed_stem(label)
