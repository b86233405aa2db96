"""The warnings of statistics: one class for each cause."""

import inspect
import warnings


class StatsWarning(UserWarning):
    """The base class of every warning that a statistic gives."""


class ConfoundingWarning(StatsWarning):
    """The configs differ in a further setting, so a difference between them may be due to that one."""


class CoverageWarning(StatsWarning):
    """An interval that was asked for by name does not hold its level for these values."""


class ExtrapolationWarning(StatsWarning):
    """A Kaplan–Meier estimate that was asked for by name lets a few runs stand in for many undecided ones."""


def warn(message: str, cause: type[StatsWarning]) -> None:
    """Warn at the caller's own line, however deep in this package the cause was found."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
        level += 1
    warnings.warn(message, cause, stacklevel=level)
