"""Where slices of work run: local processes, or the workers of a Dask scheduler."""

import asyncio
import logging
import os
import subprocess
import sys
import typing
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import Pipe

from grokstore.errors import GrokstoreError
from grokstore.train.loop import Work, advance
from grokstore.train.trace import Progress

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_QUEUES = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "32"
}  # streams beyond this many wait for each other; the default is 8


class WorkerLost(Exception):
    """A worker died with a slice of work."""


class Pool(typing.Protocol):
    slice_seconds: float

    def capacity(self) -> int:
        """How many runs can be in flight just now."""

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        """Start a slice. A run keeps its slot from one slice to the next."""

    def close(self) -> None:
        """Give up whatever is still running."""


class _Worker:
    """A process, and a connection to each of its threads."""

    def __init__(self, slots: range) -> None:
        pipes = {slot: Pipe() for slot in slots}
        self.connections = {slot: ours for slot, (ours, _) in pipes.items()}
        theirs = [end.fileno() for _, end in pipes.values()]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "grokstore.train.worker", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=2,  # whatever a library prints is no result
            pass_fds=theirs,
            env=_QUEUES | os.environ | _ONE_THREAD,
            process_group=0,  # Ctrl-C is for the command, which then stops its workers in order
        )
        for _, end in pipes.values():
            end.close()

    def exchange(self, slot: int, work: Work) -> Progress:
        try:
            self.connections[slot].send(work)
            reply: Progress | Exception = self.connections[slot].recv()
        except (EOFError, OSError):
            raise WorkerLost(f"its worker ended with status {self.end()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> int:
        self.process.kill()
        return self.process.wait()


class LocalPool:
    """One process for each slot, or for all the slots of a CUDA card: processes would take turns on it.

    ProcessPoolExecutor does not fit: one killed worker breaks all of its others, and it reruns the calling
    script in each worker.
    """

    slice_seconds = 4.0  # also how long a clean stop takes

    def __init__(self, jobs: int, devices: list[str]) -> None:
        self._jobs, self._devices = jobs, devices
        self._processes = len(devices) if devices[0].startswith("cuda") else jobs
        self._threads = ThreadPoolExecutor(jobs)
        self._workers: dict[int, _Worker] = {}

    def capacity(self) -> int:
        return self._jobs

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        number = slot % self._processes
        if number not in self._workers or self._workers[number].process.poll() is not None:
            self._workers[number] = _Worker(range(number, self._jobs, self._processes))
        work = replace(work, device=self._devices[slot % len(self._devices)])
        return self._threads.submit(self._workers[number].exchange, slot, work)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.end()
        self._threads.shutdown()
        self._workers.clear()


def _worth_showing(record: logging.LogRecord) -> bool:
    """A Dask client that gives up on its scheduler logs its own cancellation, with tracebacks."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


class DaskPool:
    """The workers of a Dask scheduler, which itself moves a lost worker's slice to another."""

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
        self._executor = self._client.get_executor(pure=False)
        self._address, self._most = address, most

    def capacity(self) -> int:
        try:
            if self._client.status == "closed":
                raise ConnectionError("the connection is closed")
            threads: int = sum(self._client.nthreads().values())
        except (OSError, AttributeError) as error:  # a client that is reconnecting has no scheduler
            raise GrokstoreError(
                f"lost the Dask scheduler at {self._address}: {error}. The same command continues."
            ) from None
        return min(threads, self._most or threads)

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a deep model's state, and meant
            future: Future[Progress] = self._executor.submit(advance, work)
        return future

    def close(self) -> None:
        self._client.close()
        logging.getLogger("distributed.client").removeFilter(_worth_showing)
