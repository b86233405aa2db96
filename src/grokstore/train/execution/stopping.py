"""When to stop: at the time limit, or on a signal."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator


class Stop:
    """The time limit of a command, and the signals that it has had."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self.signals: list[signal.Signals] = []

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    @property
    def reason(self) -> str | None:
        """The signal's name or "time limit", once it is time to stop."""
        if self.signals:
            return self.signals[0].name
        return None if self.seconds_left else "time limit"

    @property
    def at_once(self) -> bool:
        """Whether to leave without waiting for the store, which another program may have locked."""
        return len(self.signals) > 2

    def _note(self, number: int, frame: object) -> None:
        self.signals.append(signal.Signals(number))
        if self.at_once:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Note signals in place of dying of them. Only the main thread gets any."""
        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    before = signal.signal(number, self._note)
                    restore.callback(signal.signal, number, before)
            yield
