"""What is known of each run's crossing time. One idea covers censoring, pauses and unlike grids."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from grokstore.stats._arguments import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class Brackets:
    """Each run's crossing lies in (lower, upper], and its *recorded* time in [earliest, upper].

    The recorded time is the first evaluation past the threshold. It is known for a run that was seen to
    cross.
    """

    lower: Floats  # the last evaluation before the crossing, or 0
    earliest: Floats  # `upper` for a crossing that was seen, else the epoch to which the run was watched
    upper: Floats  # infinite for a run that has not crossed
    horizon: Floats

    def until(self, horizon: Floats) -> "Brackets":
        """The same runs, with nothing after this horizon counted."""
        upper = np.where(self.upper <= horizon, self.upper, np.inf)
        return Brackets(np.minimum(self.lower, horizon), np.minimum(self.earliest, horizon), upper, horizon)

    def __getitem__(self, rows: Ints) -> "Brackets":
        return Brackets(self.lower[rows], self.earliest[rows], self.upper[rows], self.horizon[rows])

    def __len__(self) -> int:
        return len(self.lower)

    def blurred(self, rows: Flags) -> "Brackets":
        """Let these runs' times be anywhere in their brackets, as they must be if their grids differ."""
        return replace(self, earliest=np.where(rows & self.crossed, self.lower, self.earliest))

    @cached_property
    def crossed(self) -> Flags:
        return np.isfinite(self.upper)

    @cached_property
    def undecided(self) -> Flags:
        """The runs that have not crossed and were not watched to the horizon."""
        return ~self.crossed & (self.earliest < self.horizon)

    @cached_property
    def untimed(self) -> Flags:
        """The runs that crossed at an unknown time."""
        return self.crossed & (self.earliest < self.upper)

    @cached_property
    def latest_restricted(self) -> Floats:
        """The most that min(recorded time, horizon) can be. The least is `earliest`."""
        return np.minimum(self.upper, self.horizon)


def known(least: Floats, most: Floats) -> Floats:
    """The value where its bounds agree, and otherwise NaN."""
    return np.where(least == most, least, np.nan)
