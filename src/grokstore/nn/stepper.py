"""Repeats a run's update, from a CUDA graph where that proves to give the same bits."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from grokstore.nn.devices import out_of_memory
from grokstore.nn.lanes import Lane
from grokstore.text import first_line

CHECKED_UPDATES = 3


class Stepper:
    """Makes updates in strides, and reads one number back from the device after each stride.

    `update` changes the tensors of `state` in place, reads nothing back, and returns the loss.
    """

    def __init__(self, update: Callable[[], Tensor], state: list[Tensor], lane: Lane) -> None:
        self._update, self._lane = update, lane
        self._losses = state[0].new_zeros(())  # a stride's sum, which stays not finite once a loss is not
        self._state = [tensor.detach().reshape(-1) for tensor in state]
        self._epoch_seconds = math.inf
        self.route = "eager"
        self.diverged = False

    def use_graph(self) -> str | None:
        """Go over to a graph if its first updates equal eager ones in every bit, or else say why not."""
        start = self._mark()
        self._launch(CHECKED_UPDATES)  # also compiles kernels and makes workspaces, which a capture cannot
        expected = self._fingerprint()
        problem: str | None
        try:
            self._lane.capture(self._accumulate)
        except RuntimeError as error:
            if out_of_memory(error):
                raise
            problem = f"the capture failed: {first_line(error)}"
        else:
            self.route = "graph"
            self._rewind(start)
            self._launch(CHECKED_UPDATES)
            problem = (
                None if torch.equal(self._fingerprint(), expected) else "its updates are not the eager ones"
            )
        self._rewind(start)
        if problem:
            self.route = "eager"
        return problem

    def stride(self, most: int, seconds: float) -> int:
        """Make about `seconds` of updates: at least one, at most `most`, and none after one that diverged."""
        count = max(1, int(min(most, seconds / self._epoch_seconds)))
        started, start = time.perf_counter(), self._mark() if count > 1 else None
        self._run(count)
        self._epoch_seconds = (time.perf_counter() - started) / count
        if self.diverged and start is not None:  # go back, to find the very update
            self._rewind(start)
            for made in range(1, count + 1):
                self._run(1)
                if self.diverged:
                    return made
        return count

    def _run(self, count: int) -> None:
        self._launch(count)
        self._lane.wait()
        self.diverged = not math.isfinite(self._losses.item())

    def _launch(self, count: int) -> None:
        self._losses.zero_()
        if self.route == "graph":
            self._lane.replay(count)
        else:
            for _ in range(count):
                self._accumulate()

    def _accumulate(self) -> None:
        self._losses.add_(self._update())

    def _mark(self) -> Tensor:
        return torch.cat(self._state)

    def _fingerprint(self) -> Tensor:
        return torch.cat([*self._state, self._losses[None]]).view(torch.uint8)

    def _rewind(self, mark: Tensor) -> None:
        for tensor, earlier in zip(
            self._state, torch.split(mark, [len(t) for t in self._state]), strict=True
        ):
            tensor.copy_(earlier)
