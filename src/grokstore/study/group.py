"""A group: configs crossed with seeds, partitions and depths, under one protocol."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from pydantic import BaseModel, ConfigDict

from grokstore.errors import SelectionError, StudyError
from grokstore.study.cell import Cell, Labels, Protocol
from grokstore.study.config import Config
from grokstore.study.where import matching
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
    where = {label: values for label, values in wanted.items() if values}
    try:
        for _ in range(2):  # the second time, a value that only an unselected cell has is found missing
            labels = [cell.labels._asdict() for cell in cells]
            cells = [cells[position] for position in matching(labels, where, "run in this selection")]
    except SelectionError as error:
        raise StudyError(str(error)) from None
    return cells
