"""The workers of a Dask scheduler."""

import asyncio
import contextlib
import logging
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

from grokstore.errors import GrokstoreError
from grokstore.nn.faults import CaptureError
from grokstore.study import Trajectory
from grokstore.train.execution.executors import tasks
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.work import Progress, Work

_UNLIKE = (
    "The workers differ in hardware or libraries ({}). Each run stays on one kind, and replays only on that."
)
_MOVED = "The last worker with {} has gone. Its runs go on elsewhere, and will not replay bit for bit."
_LOGGERS = ("distributed.client", "distributed.batched")


class _Machine(NamedTuple):
    """What workers must share for a run to have the same bits on each."""

    hardware: str
    environment: str


def _machine(device: str) -> _Machine:
    environment = provenance.environment("plain", "eager", device)
    return _Machine(environment["hardware"], repr(environment))


class _SpoiledWorker(NamedTuple):
    """The answer of a worker whose capture failed, and which must not train again."""

    address: str
    error: CaptureError


def _advance(work: Work) -> Progress | _SpoiledWorker:
    try:
        return tasks.advance(work)
    except CaptureError as error:
        return _SpoiledWorker(import_module("distributed").get_worker().address, error)


@dataclass(eq=False)
class _Slice:
    """A slice of work, which may be offered to several sets of workers in turn."""

    work: Work
    answer: Future[Progress] = field(default_factory=Future)
    workers: set[str] = field(default_factory=set)  # those that may take it
    attempt: Future[Progress | _SpoiledWorker] | None = None
    notices: tuple[str, ...] = ()
    spoiled: str | None = None  # the worker's address

    def settle(self, attempt: Future[Progress | _SpoiledWorker]) -> None:
        if attempt is not self.attempt:
            return
        with contextlib.suppress(InvalidStateError):  # an earlier attempt answered at the last moment
            try:
                reply = attempt.result()
            except Exception as error:
                self.answer.set_exception(error)
                return
            if isinstance(reply, _SpoiledWorker):
                self.spoiled = reply.address
                self.answer.set_exception(reply.error)
            else:
                self.answer.set_result(replace(reply, notices=reply.notices + self.notices))


class DaskExecutor:
    """A run stays on its first kind of machine, while any is left.

    Dask itself moves a lost worker's slice to another of those that it was offered to.
    """

    slice_seconds = 30.0

    def __init__(self, address: str, jobs: int | None) -> None:
        try:
            distributed = import_module("distributed")
        except ImportError:
            raise GrokstoreError(
                "--scheduler needs Dask: install grokstore with its `cluster` extra"
            ) from None
        try:
            self._client: Any = distributed.Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise GrokstoreError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_worth_showing)
        self._address = address
        self._jobs = jobs
        self._machines: dict[str, _Machine] = {}  # by worker
        self._homes: dict[str, _Machine] = {}  # by a trace's copy: where it has been trained so far
        self._slices: dict[int, _Slice] = {}  # the latest of each slot
        self._spoiled: set[str] = set()

    def fit(self, trajectories: Iterable[Trajectory]) -> None:
        """Do nothing: a cluster's workers have the threads that they were started with."""

    def capacity(self) -> int:
        """How many runs can be in flight just now.

        Also hands out again the slices whose workers have all gone, for which Dask would wait for ever.
        """
        workers = self._workers()
        for part in self._slices.values():
            if not part.answer.done() and part.workers.isdisjoint(workers):
                self._place(part, workers)
        threads = sum(workers.values())
        return min(threads, self._jobs or threads)

    def processors(self) -> int:
        return max(1, self.capacity())

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        workers = self._workers()
        part = self._slices[slot] = _Slice(work)
        self._place(part, workers)
        return part.answer

    def close(self) -> None:
        self._client.close()
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(_worth_showing)

    def _workers(self) -> dict[str, int]:
        """The threads of each worker that can train. A spoiled one is restarted, if it has a nanny."""
        with self._connected():
            for part in self._slices.values():
                if part.spoiled and part.spoiled not in self._spoiled:
                    self._spoiled.add(part.spoiled)
                    with contextlib.suppress(ValueError):
                        self._client.restart_workers([part.spoiled], raise_for_error=False)
            threads = self._client.nthreads()
        return {worker: count for worker, count in threads.items() if worker not in self._spoiled}

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if self._client.status == "closed":
                raise ConnectionError("the connection is closed")
            yield
        except (OSError, AttributeError) as error:  # a client that is reconnecting has no scheduler
            raise GrokstoreError(
                f"lost the Dask scheduler at {self._address}: {error}. The same command continues."
            ) from None

    def _place(self, part: _Slice, workers: dict[str, int]) -> None:
        """Offer a slice to the workers of its run's kind of machine."""
        if not workers:
            return
        self._identify([worker for worker in workers if worker not in self._machines], part.work.setup.device)
        home = self._home(part, workers)
        part.workers = {worker for worker in workers if self._machines[worker] == home}
        executor = self._client.get_executor(pure=False, workers=sorted(part.workers))
        abandoned = part.attempt
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a deep model's state, and meant
            part.attempt = attempt = executor.submit(_advance, part.work)
        attempt.add_done_callback(part.settle)
        if abandoned:
            abandoned.cancel()

    def _identify(self, workers: list[str], device: str) -> None:
        """Ask new workers what they are. One that cannot say will fail its slice, and say why."""
        if workers:
            with self._connected():
                found = self._client.run(_machine, device, workers=workers, on_error="ignore")
            for worker in workers:
                self._machines[worker] = found.get(worker, _Machine("an unknown machine", ""))

    def _home(self, part: _Slice, workers: dict[str, int]) -> _Machine:
        """The kind of machine that the slice's run has been on, or else the kind with the most room."""
        room = Counter[_Machine]()
        for worker, threads in workers.items():
            room[self._machines[worker]] += threads
        if len(room) > 1:
            part.notices += (_UNLIKE.format(", ".join(sorted(machine.hardware for machine in room))),)
        home = self._homes.get(part.work.copy)
        if home is not None and home in room:
            return home
        if home is not None and part.work.epoch:
            part.notices += (_MOVED.format(home.hardware),)
        for other in self._slices.values():
            if (taken := self._homes.get(other.work.copy)) is not None and taken in room:
                room[taken] -= 1
        home = self._homes[part.work.copy] = max(room, key=room.__getitem__)
        return home


def _worth_showing(record: logging.LogRecord) -> bool:
    """False for the tracebacks that a Dask client logs when it loses its scheduler, or gives up on it."""
    closed = import_module("distributed.comm").CommClosedError
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError | closed))
