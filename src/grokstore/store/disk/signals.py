"""Holding signals back while h5py may be inside a file object, where an exception can crash it."""

import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
_FRAGILE = (
    "h5py",
    f"{__package__}.",
    "grokstore.store.logger.",
)  # modules in which no exception may be raised


def _can_raise_in(frame: FrameType | None) -> bool:
    modules = [outer.f_globals.get("__name__", "") for outer, _ in traceback.walk_stack(frame)]
    return modules[:1] != ["contextlib"] and not any(name.startswith(_FRAGILE) for name in modules)


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Deliver signals when the block ends. One that is sent again goes through as soon as that is safe."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Python runs handlers on the main thread only
        return
    handlers = {number: signal.getsignal(number) for number in (getattr(signal, name) for name in _NAMES)}
    pending: list[int] = []
    process = os.getpid()

    def defer(number: int, frame: FrameType | None) -> None:
        handler = handlers[number]
        forked = os.getpid() != process  # a child never reaches the end of the block
        if number not in pending and not forked:
            pending.append(number)
        elif forked or not callable(handler):
            signal.signal(number, handler)
            signal.raise_signal(number)  # may end the process, which the journal allows at any moment
        elif _can_raise_in(frame):
            pending.remove(number)
            handler(number, frame)

    def deliver() -> None:
        with ExitStack() as deliveries:  # one handler's exception must not lose the other signals
            for number in reversed(pending):
                deliveries.callback(signal.raise_signal, number)

    with ExitStack() as stack:
        stack.callback(deliver)
        for number, handler in handlers.items():
            if handler not in (None, signal.SIG_IGN):
                stack.callback(signal.signal, number, handler)
                signal.signal(number, defer)
        yield
