"""Where a run's kernels are launched. On a CUDA card each run has a stream and a graph of its own."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import cache

import torch

from grokstore.errors import GrokstoreError

MAX_RUNS_PER_CARD = 32  # PyTorch has this many distinct streams for a card


class SharedLock:
    """Held by many threads at once, or by one alone. A thread that wants it alone goes first."""

    def __init__(self) -> None:
        self._entry = threading.Lock()  # held by a thread that wants it alone, which keeps new sharers out
        self._changed = threading.Condition()
        self._sharers = 0

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._entry, self._changed:
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: not self._sharers)
            yield


# PyTorch allows one capture at a time, and in some versions no replay or freeing of a graph during it.
_graphs = SharedLock()
_leasing = threading.Lock()


class Lane:
    """Launches work as it comes, with no graph: the lane of every device but a CUDA card."""

    captures = False

    def active(self) -> contextlib.AbstractContextManager[object]:
        """The context in which to touch the run's tensors."""
        return contextlib.nullcontext()

    def capture(self, work: Callable[[], object]) -> None:
        """Record the kernels that `work` launches, without running them. It must have run before."""
        raise NotImplementedError

    def replay(self) -> None:
        """Launch the recorded kernels once."""
        raise NotImplementedError

    def wait(self) -> None:
        """Sleep until the work launched so far is done."""

    def release(self) -> None:
        """Give the lane back. It must not be used again."""


class CudaLane(Lane):
    """A stream, and at most one graph.

    A graph addresses cuBLAS's workspace for the stream that captured it, and PyTorch 2.13 frees that
    workspace with any graph of the stream. So no two graphs share a stream. The lanes live as long as the
    process, which keeps the garbage collector from destroying a graph during a capture.
    """

    captures = True

    def __init__(self, device: str) -> None:
        self._device = device
        self.stream = torch.cuda.Stream(device)
        self.taken = False
        self.thread: int | None = None  # the last to take it
        self._graph: torch.cuda.CUDAGraph | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        # Leaving a stream's context goes back to the thread's own card, and would open a context on it.
        torch.cuda.set_device(self._device)
        # Autograd's own thread would serve every run on the card in turn, and lies outside a capture.
        with torch.cuda.stream(self.stream), torch.autograd.set_multithreading_enabled(False):
            yield

    def capture(self, work: Callable[[], object]) -> None:
        self.wait()
        with _graphs.alone():
            free, total = torch.cuda.mem_get_info()
            if free < total / 2:  # a capture cannot free cached memory, and freeing it stalls the other runs
                torch.cuda.empty_cache()
            self._graph = torch.cuda.CUDAGraph()
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                work()
            finally:
                self._graph.capture_end()

    def replay(self) -> None:
        assert self._graph is not None
        with _graphs.shared():
            self._graph.replay()

    def wait(self) -> None:
        done = torch.cuda.Event(blocking=True)  # reading a tensor would spin a core until then
        done.record(self.stream)
        done.synchronize()

    def release(self) -> None:
        self.wait()
        with _graphs.alone():
            self._graph = None
        self.taken = False


@cache
def _cuda_lanes(device: str) -> list[CudaLane]:
    return [CudaLane(device) for _ in range(MAX_RUNS_PER_CARD)]


def take_lane(device: str) -> Lane:
    """A lane that no other run has, until its `release`."""
    if not device.startswith("cuda"):
        return Lane()
    torch.cuda.set_device(device)
    thread = threading.get_ident()
    with _leasing:
        free = [lane for lane in _cuda_lanes(device) if not lane.taken]
        if not free:
            raise GrokstoreError(f"at most {MAX_RUNS_PER_CARD} runs can share {device}. Use fewer threads.")
        # A thread keeps to its stream, since cuBLAS takes a workspace for each pair of the two.
        lane = min(free, key=lambda lane: (lane.thread != thread, lane.thread is not None))
        lane.taken = True
        lane.thread = thread
    return lane
