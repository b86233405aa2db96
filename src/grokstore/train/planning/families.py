"""Which runs have a beginning in common, so that it is trained once.

Whichever run of a family comes first trains the common part. At each epoch where a known branch leaves, a
copy of its trace is stored under the parent's id: a fork. The others wait for that, and start from it. Forks
are only a cache, since any run can be trained from epoch 0.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from grokstore.study import Cell, Protocol, Trajectory


class Fork(NamedTuple):
    """A point at which a branch leaves its parent."""

    epoch: int
    parent_id: str  # of the trajectory whose settings are in force up to there

    @property
    def protocol(self) -> Protocol:
        """One that keeps the weights of this epoch, and asks for nothing else."""
        return Protocol(self.epoch, self.epoch, eval_first=False, early_stop=False, checkpoints=(self.epoch,))


def branch_points(trajectory: Trajectory) -> list[Fork]:
    """Where this trajectory's own settings change, in order."""
    epochs = trajectory.config.branch_epochs
    return [Fork(epoch, trajectory.at(epoch).id) for epoch in epochs]


def family_id(trajectory: Trajectory) -> str:
    """The id of the trajectory that this one begins as."""
    return trajectory.at(1).id


class Families:
    """The branches among some cells, and the runs that they branch from."""

    def __init__(self, cells: Iterable[Cell] = ()) -> None:
        self._arms: dict[Fork, list[Cell]] = defaultdict(list)
        self._members: dict[str, dict[str, Trajectory]] = defaultdict(dict)  # by family, and then by id
        self._forks: dict[str, set[Fork]] = defaultdict(set)  # by their parent's id
        for cell in cells:
            for fork in branch_points(cell.trajectory):
                self._arms[fork].append(cell)
                self._forks[fork.parent_id].add(fork)
                members = self._members[family_id(cell.trajectory)]
                members[fork.parent_id] = cell.trajectory.at(fork.epoch)
                members[cell.trajectory.id] = cell.trajectory

    def relatives(self, trajectory: Trajectory) -> dict[str, Trajectory]:
        """The other trajectories that begin as this one does, by id."""
        members = self._members.get(family_id(trajectory), {}) if self._members else {}
        return {name: member for name, member in members.items() if name != trajectory.id}

    def forks(self, trajectory: Trajectory) -> tuple[Fork, ...]:
        """Every fork that this trajectory passes through, its own or a relative's, in order."""
        if not self._forks:
            return ()
        passed = []
        start = 0
        for end, parent_id in branch_points(trajectory):
            passed += [fork for fork in self._forks.get(parent_id, ()) if start < fork.epoch <= end]
            start = end
        passed += [fork for fork in self._forks.get(trajectory.id, ()) if start < fork.epoch]
        return tuple(sorted(passed))

    def arms(self, fork: Fork) -> list[Cell]:
        """The cells that leave their parent at this fork."""
        return self._arms.get(fork, [])

    def shared_protocols(self, trajectory: Trajectory) -> tuple[Protocol, ...]:
        """What this trajectory must record for the arms that leave it: their protocols, up to their forks."""
        until = {cell.protocol: fork.epoch for fork in self.forks(trajectory) for cell in self.arms(fork)}
        return tuple(
            replace(
                protocol,
                horizon=epoch,
                early_stop=False,
                checkpoints=tuple(checkpoint for checkpoint in protocol.checkpoints if checkpoint <= epoch),
            )
            for protocol, epoch in until.items()
        )
