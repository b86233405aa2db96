"""Count a run's updates and repeat them, from a CUDA graph where that proves to give the same bits."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from grokstore.nn.devices import out_of_memory
from grokstore.nn.faults import CaptureError
from grokstore.nn.lanes import Lane
from grokstore.text import first_line

CHECKED_UPDATES = 3


class Stepper:
    """Makes updates one after another, and stops at one whose loss is not finite.

    Args:
        set_rate: Sets the learning rate for the update of the given number.
        update: Makes the update of the given number, in place, and returns its loss.
        lane: Where they are launched.
        made: The number of updates made before.
    """

    route = "eager"

    def __init__(
        self, set_rate: Callable[[int], None], update: Callable[[int], Tensor], lane: Lane, made: int
    ) -> None:
        self._set_rate = set_rate
        self._update = update
        self._lane = lane
        self.made = made
        self.diverged = False

    def stride(self, most: int, seconds: float) -> None:
        """Make about `seconds` of updates: at least one, at most `most`, and none after one that diverged."""
        deadline = time.perf_counter() + seconds
        for number in self._next(most):
            self._set_rate(number)
            loss = self._update(number)
            self.made = number
            self._lane.wait()
            self.diverged = not math.isfinite(loss.item())
            if self.diverged or time.perf_counter() >= deadline:
                break

    def _next(self, count: int) -> range:
        return range(self.made + 1, self.made + count + 1)


class GraphStepper(Stepper):
    """Replays one recorded update, and reads a single number back from the card after each stride.

    A replay runs no Python. So updates may differ only in their rate, which `set_rate` must write to
    the card, and all that an update changes must be in `state`.
    """

    route = "graph"

    def __init__(
        self,
        set_rate: Callable[[int], None],
        update: Callable[[int], Tensor],
        lane: Lane,
        made: int,
        state: list[Tensor],
    ) -> None:
        super().__init__(set_rate, update, lane, made)
        self._state = [tensor.detach().reshape(-1) for tensor in state]
        self._losses = state[0].new_zeros(())  # a stride's sum, which stays not finite once a loss is not
        self._update_seconds = math.inf

    def capture(self) -> bool:
        """Record the update, and say whether its first replays equal eager updates in every bit."""
        start = self._saved_state()
        for number in self._next(CHECKED_UPDATES):  # also compiles kernels, which a capture cannot
            self._set_rate(number)
            self._losses.add_(self._update(number))
        expected = self._fingerprint()
        try:
            self._lane.capture(lambda: self._losses.add_(self._update(self.made + 1)))
        except RuntimeError as error:
            raise CaptureError(first_line(error), out_of_memory(error)) from None
        self._restore(start)
        self._replay(CHECKED_UPDATES)
        equal = torch.equal(self._fingerprint(), expected)
        self._restore(start)
        return equal

    def stride(self, most: int, seconds: float) -> None:
        count = max(1, int(min(most, seconds / self._update_seconds)))
        started = time.perf_counter()
        start = self._saved_state() if count > 1 else None
        self.diverged = not self._replay(count)
        self._update_seconds = (time.perf_counter() - started) / count
        if not self.diverged or start is None:
            self.made += count
            return
        self._restore(start)  # and go through them singly, to end at the very update that diverged
        for _ in range(count):
            self.diverged = not self._replay(1)
            self.made += 1
            if self.diverged:
                break

    def _replay(self, count: int) -> bool:
        """Replay the next updates, and say whether all their losses were finite."""
        self._losses.zero_()
        for number in self._next(count):
            self._set_rate(number)
            self._lane.replay()
        self._lane.wait()
        return math.isfinite(self._losses.item())

    def _saved_state(self) -> Tensor:
        return torch.cat(self._state)

    def _restore(self, saved: Tensor) -> None:
        parts = torch.split(saved, [len(tensor) for tensor in self._state])
        for tensor, part in zip(self._state, parts, strict=True):
            tensor.copy_(part)

    def _fingerprint(self) -> Tensor:
        return torch.cat([*self._state, self._losses[None]]).view(torch.uint8)
