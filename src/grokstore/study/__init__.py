"""What a run is: configs, groups and study files. Internal: programs use study files and `train`."""

from grokstore.errors import StudyError
from grokstore.study.cell import Cell, Labels, Protocol, Status, Trajectory
from grokstore.study.config import Config
from grokstore.study.group import Group, select
from grokstore.study.reader import Study, known_groups, paper, read_study

__all__ = [
    "Cell",
    "Config",
    "Group",
    "Labels",
    "Protocol",
    "Status",
    "Study",
    "StudyError",
    "Trajectory",
    "known_groups",
    "paper",
    "read_study",
    "select",
]
