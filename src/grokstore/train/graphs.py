"""CUDA graphs, which launch a whole epoch in one call, and streams, which let runs share a card."""

import threading
from collections.abc import Callable
from functools import cache

import torch

# PyTorch allows one capture at a time, and up to some versions no replay or freeing of a graph during it.
exclusive = threading.RLock()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def take_stream(device: str) -> None:
    """Send this thread's work to a stream of its own, so that it overlaps with other threads'.

    PyTorch hands out streams from a small pool for each priority. Two threads on one stream only take turns,
    but work sent to a capturing stream would join the graph, so captures draw on the other pool.
    """
    torch.cuda.set_device(device)
    if torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream(priority=-1))


class Graph:
    """A recording of the kernels that `work` launches. Making it also runs `work` once.

    Replay it on the thread that made it: cuBLAS's scratch memory in the recording is that thread's.
    """

    def __init__(self, work: Callable[[], None], device: torch.device) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with exclusive, torch.cuda.device(device), torch.autograd.set_multithreading_enabled(False):
            torch.cuda.empty_cache()  # nothing else returns the memory of earlier graphs
            current, capturing = torch.cuda.current_stream(), _capture_stream(device)
            capturing.wait_stream(current)
            with torch.cuda.stream(capturing):
                work()  # compiles kernels and allocates scratch memory, which a capture cannot
                capturing.synchronize()
                self._graph.capture_begin(capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    self._graph.capture_end()

    def replay(self, times: int) -> None:
        with exclusive:
            for _ in range(times):
                self._graph.replay()
