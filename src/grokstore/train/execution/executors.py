"""Where slices of work run: local processes, or the workers of a Dask scheduler."""

import asyncio
import contextlib
import logging
import os
import subprocess
import sys
import typing
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing import Pipe

from grokstore.errors import GrokstoreError
from grokstore.nn.devices import free_memory
from grokstore.nn.engines.base import bytes_on_card
from grokstore.nn.lanes import MAX_RUNS_PER_CARD
from grokstore.study import Trajectory
from grokstore.text import first_line
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.loop import Work, advance
from grokstore.train.trajectory.trace import Progress

RUNS_PER_CARD = 12  # a guess at what keeps a large card busy at one layer; `--jobs` overrides it

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}  # further streams wait for each other; the default is 8
_UNLIKE = (
    "The workers differ in hardware or libraries ({}). Each run stays on one kind, and replays only on that."
)
_MOVED = "The last worker with {} has gone. Its runs go on elsewhere, and will not replay bit for bit."

T = typing.TypeVar("T")


def usable_cores() -> int:
    """The cores that this process may use: under SLURM or taskset, fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerLost(Exception):
    """A worker died with a slice of work."""


class Executor(typing.Protocol):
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


class _Worker:
    """A process, and a connection to each of its threads."""

    def __init__(self, slots: range) -> None:
        pipes = {slot: Pipe() for slot in slots}
        theirs = [end.fileno() for _, end in pipes.values()]
        self._connections = {slot: ours for slot, (ours, _) in pipes.items()}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "grokstore.train.execution.worker", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=2,  # whatever a library prints is no result
            pass_fds=theirs,
            env=_QUEUES | os.environ | _ONE_THREAD,
            process_group=0,  # Ctrl-C is for the command, which then stops its workers in order
        )
        for _, end in pipes.values():
            end.close()
        self.busy: set[int] = set()
        self._suspect = False

    @property
    def sound(self) -> bool:
        """After an unexpected error a process gets no more work: a CUDA fault, for one, lasts."""
        return not self._suspect and self._process.poll() is None

    def call(self, slot: int, task: Callable[[], T]) -> T:
        try:
            self._connections[slot].send(task)
            reply: T | Exception = self._connections[slot].recv()
        except (EOFError, OSError):
            raise WorkerLost(f"its worker ended with status {self.end()}") from None
        finally:
            self.busy.discard(slot)
        if isinstance(reply, Exception):
            self._suspect |= not isinstance(reply, GrokstoreError)
            raise reply
        return reply

    def end(self) -> int:
        self._process.kill()
        return self._process.wait()


class LocalExecutor:
    """One process for each slot, or one for all the slots of a CUDA card: processes would take turns on it.

    ProcessPoolExecutor does not fit: one killed worker breaks all of its others, and it reruns the calling
    script in each worker.
    """

    slice_seconds = 4.0  # also how long a clean stop takes

    def __init__(self, jobs: int | None, devices: list[str]) -> None:
        self._devices, self._cards = devices, devices[0].startswith("cuda")
        if self._cards and jobs and jobs > MAX_RUNS_PER_CARD * len(devices):
            raise GrokstoreError(
                f"--jobs {jobs} is too many: at most {MAX_RUNS_PER_CARD} runs can share a card"
            )
        each = RUNS_PER_CARD if self._cards else usable_cores() if devices == ["cpu"] else 1
        self._chosen, self._slots = jobs, jobs or each * len(devices)
        self._capacity = self._slots
        self._threads = ThreadPoolExecutor(self._slots)
        self._workers: dict[int, _Worker] = {}
        self._replaced: list[_Worker] = []  # each is ended once its other slots have answered

    def fit(self, trajectories: Iterable[Trajectory]) -> None:
        if self._cards and not self._chosen:
            need = max(bytes_on_card(run.config, run.depth) for run in trajectories)
            fitting = max(1, min(self.each(free_memory, len(self._devices))) // need)
            self._capacity = min(self._slots, fitting * len(self._devices))

    def capacity(self) -> int:
        return self._capacity

    def processors(self) -> int:
        return min(len(self._devices), self._slots) if self._cards else self._slots

    def device(self, slot: int) -> str:
        return self._devices[slot % len(self._devices)]

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        return self.call(slot, partial(advance, replace(work, device=self.device(slot))))

    def each(self, task: Callable[[str], T], slots: int) -> list[T]:
        """What `task` returns in each of the first slots, all at once. It is given the slot's device."""
        calls = [self.call(slot, partial(task, self.device(slot))) for slot in range(slots)]
        try:
            return [call.result() for call in calls]
        except (WorkerLost, RuntimeError, MemoryError) as error:
            raise GrokstoreError(f"cannot work on {', '.join(self._devices)}: {first_line(error)}") from None

    def call(self, slot: int, task: Callable[[], T]) -> Future[T]:
        """Have the slot's own thread call a function that can be pickled."""
        number = slot % self.processors()
        if number in self._workers and not self._workers[number].sound:
            self._replaced.append(self._workers.pop(number))
        for idle in [worker for worker in self._replaced if not worker.busy]:
            idle.end()
            self._replaced.remove(idle)
        if number not in self._workers:
            self._workers[number] = _Worker(range(number, self._slots, self.processors()))
        self._workers[number].busy.add(slot)
        return self._threads.submit(self._workers[number].call, slot, task)

    def close(self) -> None:
        for worker in [*self._workers.values(), *self._replaced]:
            worker.end()
        self._threads.shutdown()


def _worth_showing(record: logging.LogRecord) -> bool:
    """A Dask client that gives up on its scheduler logs its own cancellation, with tracebacks."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


class _Kind(typing.NamedTuple):
    """What workers must share for a run to have the same bits on each."""

    hardware: str
    rest: str


def _kind(device: str) -> _Kind:
    environment = provenance.environment("plain", "eager", device)
    return _Kind(environment["hardware"], repr(environment))


@dataclass(eq=False)
class _Slice:
    work: Work
    kind: _Kind | None  # on which its run has been so far
    answer: Future[Progress] = field(default_factory=Future)
    workers: set[str] = field(default_factory=set)  # those that may take it
    attempt: Future[Progress] | None = None
    notices: tuple[str, ...] = ()

    def settle(self, attempt: Future[Progress]) -> None:
        if attempt is self.attempt:
            with contextlib.suppress(InvalidStateError):  # an earlier attempt answered at the last moment
                try:
                    progress = attempt.result()
                except Exception as error:
                    self.answer.set_exception(error)
                else:
                    self.answer.set_result(replace(progress, notices=progress.notices + self.notices))


class DaskExecutor:
    """The workers of a Dask scheduler. A run stays on its first kind of machine, while any is left.

    Dask itself moves a lost worker's slice to another of those that it was offered to.
    """

    slice_seconds = 30.0

    def __init__(self, address: str, most: int | None) -> None:
        try:
            import distributed
        except ImportError:
            raise GrokstoreError(
                "--scheduler needs Dask: install grokstore with its `cluster` extra"
            ) from None
        try:
            self._client: typing.Any = typing.cast(typing.Any, distributed).Client(
                address, timeout=15, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise GrokstoreError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        logging.getLogger("distributed.client").addFilter(_worth_showing)
        self._address, self._most = address, most
        self._kinds: dict[str, _Kind] = {}  # by worker
        self._slices: dict[int, _Slice] = {}  # the latest of each slot

    def fit(self, trajectories: Iterable[Trajectory]) -> None:
        """A cluster's workers have the threads that they were started with."""

    def capacity(self) -> int:
        """Also hands out again the slices whose workers have all gone, for which Dask would wait for ever."""
        workers = self._workers()
        for each in self._slices.values():
            if not each.answer.done() and each.workers.isdisjoint(workers):
                self._place(each, workers)
        threads = sum(workers.values())
        return min(threads, self._most or threads)

    def _workers(self) -> dict[str, int]:
        """The threads of each worker."""
        with self._connected():
            return dict(self._client.nthreads())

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

    def processors(self) -> int:
        return max(1, self.capacity())

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        last = self._slices.get(slot)
        self._slices[slot] = _Slice(work, last.kind if last and last.work.copy == work.copy else None)
        self._place(self._slices[slot], self._workers())
        return self._slices[slot].answer

    def _place(self, part: _Slice, workers: dict[str, int]) -> None:
        """Offer a slice to the workers of its run's kind. A new run takes the kind with the most room."""
        if new := [worker for worker in workers if worker not in self._kinds]:
            with self._connected():
                found = self._client.run(_kind, part.work.device, workers=new, on_error="ignore")
            # One that cannot say what it is will fail its slice, and say why.
            self._kinds |= {worker: found.get(worker, _Kind("an unknown machine", "")) for worker in new}
        room = Counter[_Kind]()
        for worker, threads in workers.items():
            room[self._kinds[worker]] += threads
        if not room:
            return
        if len(room) > 1:
            part.notices += (_UNLIKE.format(", ".join(sorted(kind.hardware for kind in room))),)
        if part.kind not in room:
            room.subtract(other.kind for other in self._slices.values() if other.kind and other.kind in room)
            if part.kind and part.work.epoch:
                part.notices += (_MOVED.format(part.kind.hardware),)
            part.kind = max(room, key=room.__getitem__)
        part.workers = {worker for worker in workers if self._kinds[worker] == part.kind}
        executor, abandoned = (
            self._client.get_executor(pure=False, workers=sorted(part.workers)),
            part.attempt,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a deep model's state, and meant
            part.attempt = attempt = executor.submit(advance, part.work)
        attempt.add_done_callback(part.settle)
        if abandoned:
            abandoned.cancel()

    def close(self) -> None:
        self._client.close()
        logging.getLogger("distributed.client").removeFilter(_worth_showing)
