"""Committing every open run when the process is told to end, before the program's own handler runs."""

import _signal  # type: ignore[import-not-found]
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from grokstore.errors import StoreError
from grokstore.store.disk import claims
from grokstore.store.logger.writer import Writer, say

PATIENCE = 5.0  # seconds to wait for a locked store: a scheduler's SIGKILL follows within 10 to 30
_RETRY_AFTER = 0.01

_writers: list[Writer] = []


@dataclass(frozen=True)
class _Handler:
    previous: Callable[[int, FrameType | None], Any] | int

    def __call__(self, number: int, frame: FrameType | None) -> None:
        writers = list(_writers)
        for writer in writers:
            writer.terminated = True
        if not all(writer.can_commit_now() for writer in writers):
            threading.Timer(_RETRY_AFTER, os.kill, (os.getpid(), number)).start()
            return
        deadline = time.monotonic() + PATIENCE
        for writer in writers:
            try:
                writer.commit_or_rescue(max(deadline - time.monotonic(), PATIENCE / 10))
            except StoreError as error:
                say(str(error))
        if callable(self.previous):
            self.previous(number, frame)
        elif signal.getsignal(number) is self:  # else a later handler has called this one, and decides
            if os.getpid() != 1:  # the first process of a container outlives the signal
                claims.release_all()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def protect(writer: Writer) -> None:
    _writers.append(writer)
    install()


def release(writer: Writer) -> None:
    _writers.remove(writer)
    if not _writers:
        _uninstall()


def is_exposed() -> bool:
    """Whether a SIGTERM could end the process now without a commit."""
    current = _signal.getsignal(signal.SIGTERM)  # signal's own wrapper adds microseconds to each `log`
    return not isinstance(current, _Handler) and current != signal.SIG_IGN


def install() -> None:
    """Go in front of whichever handler is set now. Python lets only the main thread do that."""
    if is_exposed() and threading.current_thread() is threading.main_thread():
        current = signal.getsignal(signal.SIGTERM)
        if current is not None:  # None is a handler that was not set from Python
            signal.signal(signal.SIGTERM, _Handler(current))


def _uninstall() -> None:
    current = signal.getsignal(signal.SIGTERM)
    if isinstance(current, _Handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, current.previous)


def _forget_parent() -> None:
    _writers.clear()
    _uninstall()


os.register_at_fork(after_in_child=_forget_parent)
