"""What a run is: configs, groups and study files."""

from grokstore.study.cell import Cell, Labels, Protocol, Status, Trajectory
from grokstore.study.config import Config

__all__ = ["Cell", "Config", "Labels", "Protocol", "Status", "Trajectory"]
