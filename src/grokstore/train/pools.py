"""Where slices of work run: local processes, or the workers of a Dask scheduler."""

import asyncio
import contextlib
import logging
import os
import pickle
import subprocess
import sys
import typing
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from grokstore.errors import GrokstoreError
from grokstore.train.loop import Work, advance
from grokstore.train.trace import Progress

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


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


class LocalPool:
    """One process for each slot.

    ProcessPoolExecutor does not fit: one killed worker breaks all of its others, and it reruns the calling
    script in each worker.
    """

    slice_seconds = 4.0  # also how long a clean stop takes

    def __init__(self, jobs: int, devices: list[str]) -> None:
        self._jobs, self._devices = jobs, devices
        self._threads = ThreadPoolExecutor(jobs)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def capacity(self) -> int:
        return self._jobs

    def submit(self, slot: int, work: Work) -> Future[Progress]:
        if slot in self._processes and self._processes[slot].poll() is not None:
            _end(self._processes.pop(slot))
        if slot not in self._processes:
            self._processes[slot] = subprocess.Popen(
                [sys.executable, "-P", "-m", "grokstore.train.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD,
                process_group=0,  # Ctrl-C is for the command, which then stops its workers in order
            )
        work = replace(work, device=self._devices[slot % len(self._devices)])
        return self._threads.submit(_exchange, self._processes[slot], work)

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
        self._threads.shutdown()
        for process in self._processes.values():
            _end(process)


def _exchange(process: subprocess.Popen[bytes], work: Work) -> Progress:
    assert process.stdin and process.stdout
    try:
        pickle.dump(work, process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        reply: Progress | Exception = pickle.load(process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        process.kill()
        raise WorkerLost(f"its worker ended with status {process.wait()}") from None
    if isinstance(reply, Exception):
        raise reply
    return reply


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), process:  # closes the pipes and waits
        process.kill()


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
