"""Worker processes on this machine."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from typing import TypeVar

from grokstore.errors import GrokstoreError
from grokstore.study import Trajectory
from grokstore.train.execution.executors import WorkerLost, results, tasks
from grokstore.train.trajectory.work import Progress, Work

RUNS_PER_CARD = 12  # a guess at what keeps a large card busy at one layer; `--jobs` overrides it
WORKER_BYTES = 2**30  # what a CPU worker needs for the paper's deepest model

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}  # further streams wait for each other; the default is 8

T = TypeVar("T")


def usable_cores() -> int:
    """The cores that this process may use: under SLURM or taskset, fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers_in_memory() -> int:
    """How many CPU workers the machine's memory holds, beside the command itself."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, memory // WORKER_BYTES - 1)


class _Worker:
    """A process, and a connection to each of its threads."""

    def __init__(self, slots: range) -> None:
        pipes = {slot: Pipe() for slot in slots}
        theirs = [end.fileno() for _, end in pipes.values()]
        self._connections = {slot: ours for slot, (ours, _) in pipes.items()}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=2,  # whatever a library prints is no result
            pass_fds=theirs,
            env=_QUEUES | os.environ | _ONE_THREAD,
            process_group=0,  # Ctrl-C is for the command, which then stops its workers in order
        )
        for _, end in pipes.values():
            end.close()
        self.busy_slots: set[int] = set()
        self._failed = False

    @property
    def usable(self) -> bool:
        """Whether the process is alive and has had no unexpected error, such as a CUDA fault, which lasts."""
        return not self._failed and self._process.poll() is None

    def call(self, slot: int, task: Callable[[], T]) -> T:
        try:
            self._connections[slot].send(task)
            reply: T | Exception = self._connections[slot].recv()
        except (EOFError, OSError):
            raise WorkerLost(f"its worker ended with status {self.end()}") from None
        finally:
            self.busy_slots.discard(slot)
        if isinstance(reply, Exception):
            self._failed |= not isinstance(reply, GrokstoreError)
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
        self._devices = devices
        self._on_cards = devices[0].startswith("cuda")
        self._jobs = jobs
        self._slots = jobs or self._default_slots()
        self._capacity = self._slots
        if self._on_cards:
            from grokstore.nn.lanes import MAX_RUNS_PER_CARD  # loads torch

            if self._slots > MAX_RUNS_PER_CARD * len(devices):
                raise GrokstoreError(
                    f"--jobs {jobs} is too many: at most {MAX_RUNS_PER_CARD} runs can share a card"
                )
        self._threads = ThreadPoolExecutor(self._slots)
        self._workers: dict[int, _Worker] = {}
        self._replaced: list[_Worker] = []  # each is ended once its other slots have answered

    def _default_slots(self) -> int:
        if self._on_cards:
            return RUNS_PER_CARD * len(self._devices)
        return min(usable_cores(), workers_in_memory()) if self._devices == ["cpu"] else 1

    def fit(self, trajectories: Iterable[Trajectory]) -> None:
        if self._on_cards and not self._jobs:
            from grokstore.nn.devices import free_memory  # loads torch
            from grokstore.nn.engines.base import bytes_on_card

            need = max(bytes_on_card(run.config, run.depth) for run in trajectories)
            free = min(self.in_each_slot(free_memory, len(self._devices)))
            self._capacity = min(self._slots, max(1, free // need) * len(self._devices))

    def capacity(self) -> int:
        return self._capacity

    def processors(self) -> int:
        return min(len(self._devices), self._slots) if self._on_cards else self._slots

    def device(self, slot: int) -> str:
        return self._devices[slot % len(self._devices)]

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        setup = replace(work.setup, device=self.device(slot))
        return self.call(slot, partial(tasks.advance, replace(work, setup=setup)))

    def in_each_slot(self, task: Callable[[str], T], slots: int) -> list[T]:
        """What `task` returns in each of the first slots, all at once. It is given the slot's device."""
        return results(self.call(slot, partial(task, self.device(slot))) for slot in range(slots))

    def call(self, slot: int, task: Callable[[], T]) -> Future[T]:
        """Have the slot's own thread call a function that can be pickled."""
        number = slot % self.processors()
        if number in self._workers and not self._workers[number].usable:
            self._replaced.append(self._workers.pop(number))
        for idle in [worker for worker in self._replaced if not worker.busy_slots]:
            idle.end()
            self._replaced.remove(idle)
        if number not in self._workers:
            self._workers[number] = _Worker(range(number, self._slots, self.processors()))
        self._workers[number].busy_slots.add(slot)
        return self._threads.submit(self._workers[number].call, slot, task)

    def close(self) -> None:
        for worker in [*self._workers.values(), *self._replaced]:
            worker.end()
        self._threads.shutdown()
