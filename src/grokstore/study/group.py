"""A group: configs crossed with seeds, partitions and depths, under one protocol."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from pydantic import BaseModel, ConfigDict

from grokstore.errors import StudyError
from grokstore.study.cell import Cell, Labels, Protocol
from grokstore.study.config import Config
from grokstore.text import unknown


class Group(BaseModel):
    """A group with its bases and sweeps worked out. Its JSON form is how a store remembers it."""

    model_config = ConfigDict(frozen=True)

    name: str
    configs: dict[str, Config]
    seeds: tuple[int, ...]
    partitions: tuple[int, ...]
    depths: tuple[int, ...]
    protocol: Protocol

    def cells(self) -> list[Cell]:
        return [
            Cell(Labels(self.name, label, seed, partition, depth), config, self.protocol)
            for depth, (label, config), partition, seed in product(
                self.depths, self.configs.items(), self.partitions, self.seeds
            )
        ]


def select(
    groups: Mapping[str, Group], names: Iterable[str], **wanted: Sequence[str] | Sequence[int]
) -> list[Cell]:
    """The cells of the named groups that have one of the wanted values of each given label.

    Every value asked for must select something, so that a slip of the keyboard is never just less training.
    """
    cells: list[Cell] = []
    for name in dict.fromkeys(names):
        if name not in groups:
            raise StudyError(unknown("group", name, groups))
        cells += groups[name].cells()
    for label, values in wanted.items():
        if values:
            _require(label, values, cells)
            cells = [cell for cell in cells if getattr(cell.labels, label) in values]
    for label, values in wanted.items():
        _require(label, values, cells)
    return cells


def _require(label: str, values: Sequence[object], cells: list[Cell]) -> None:
    valid = dict.fromkeys(getattr(cell.labels, label) for cell in cells)
    for value in values:
        if value not in valid:
            raise StudyError(f"in this selection, {unknown(label, value, valid)}")
