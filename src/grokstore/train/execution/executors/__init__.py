"""Where slices of work run: `local` processes, or the workers of a Dask `cluster`."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from grokstore.errors import GrokstoreError
from grokstore.study import Trajectory
from grokstore.text import first_line
from grokstore.train.trajectory.work import Progress, Work

T = TypeVar("T")


class WorkerLost(Exception):
    """A worker died with a slice of work."""


class Executor(Protocol):
    slice_seconds: float

    def fit(self, trajectories: Iterable[Trajectory]) -> None:
        """Lower the capacity to what memory holds of these runs, where the executor can tell."""

    def capacity(self) -> int:
        """How many runs can be in flight just now."""

    def processors(self) -> int:
        """How many cores or cards those runs share."""

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        """Start a slice. A run keeps its slot from one slice to the next."""

    def close(self) -> None:
        """Give up whatever is still running."""


def results(futures: Iterable[Future[T]]) -> list[T]:
    """Wait for work that is not tried again, and report a worker's failure in one line."""
    futures = list(futures)
    errors = [error for future in futures if (error := future.exception())]  # so that every slot is free
    for error in errors:
        if isinstance(error, WorkerLost | RuntimeError | MemoryError):
            raise GrokstoreError(f"a worker failed: {first_line(error)}") from None
    return [future.result() for future in futures]
