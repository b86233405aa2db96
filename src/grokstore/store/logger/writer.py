"""The thread that commits a logged run. The training loop itself never holds the store's lock."""

import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from grokstore.errors import StoreError
from grokstore.runs import FRACTIONS, History
from grokstore.store import attempts, in_flight
from grokstore.store.disk import locks
from grokstore.store.disk.signals import deferred_signals
from grokstore.store.logger.draft import Draft, Read, Row
from grokstore.store.logger.rescue import rescue
from grokstore.store.schema.blocks import BLOCK_ROWS
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, writing
from grokstore.text import first_line, printable

INTERVAL = 30.0  # seconds between commits
EXPOSED_INTERVAL = 1.0  # the same, while a SIGTERM would end the process without a commit
MOST_UNSAVED = 32  # blocks that may wait for the interval to pass

Job = Callable[[], None]


def say(notice: str) -> None:
    print(printable(notice), file=sys.stderr)


class Writer:
    """Holds a run's draft, and commits it at intervals and on request."""

    def __init__(
        self,
        path: Path,
        draft: Draft,
        stored: Document,
        reporter: in_flight.Reporter,
        is_exposed: Callable[[], bool],
    ) -> None:
        self.path = path
        self.draft = draft
        self.waiting: deque[tuple[int, Row]] = deque()  # calls that the draft lacks so far
        self.terminated = False  # the process has had a SIGTERM
        self._changed = False  # since the last commit
        self._stored = stored
        self._attempted = stored  # a commit whose very last fsync failed may stand all the same
        self._file = path.open("rb")  # so that a store that is deleted can still be read for a rescue
        self._reporter = reporter
        self._is_exposed = is_exposed
        self._failing = False  # the latest commit failed
        self._closed = threading.Event()
        self._draft_lock = threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[Job, Future[None]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="grokstore logger", daemon=True).start()
        self._heart = threading.Thread(target=self._beat, name="grokstore heartbeat", daemon=True)
        self._heart.start()

    def add(self, epoch: int, row: Row) -> None:
        self.waiting.append((epoch, row))
        if len(self.waiting) < BLOCK_ROWS:
            return
        draft = self._up_to_date()
        if len(draft.unsaved) >= MOST_UNSAVED and self._jobs.empty():
            self._submit(self._commit_or_say)

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        """Edit the draft, once it has every call so far."""
        with self._editing():
            self.draft = edit(self.draft)
            self._changed = True

    def commit(self) -> None:
        """Return when everything so far is on the disk."""
        self._submit(self._commit).result()

    def restart(self, rewind: Callable[[Draft, Read], Draft]) -> None:
        """In one commit, keep the stored run as an abandoned attempt and go back to a part of it."""

        def job() -> None:
            with writing(self.path) as session:
                draft = rewind(self.draft, session.pool.read)
                self._put(session, draft, abandon=True)
            self.draft = draft
            self._saved(draft)

        self._submit(job).result()

    def commit_or_rescue(self, patience: float | None = None) -> None:
        """Commit. If that fails, is interrupted or outlasts `patience` seconds, write a rescue file."""
        try:
            self._submit(self._commit).result(patience)
        except BaseException as error:
            cause = "The store is locked." if isinstance(error, TimeoutError) else first_line(error)
            file = rescue(self.path, self._file.fileno(), self._up_to_date(), self._stored, cause)
            message = (
                f"The end of {self.draft.labels} could not be stored: {cause} It is safe in {file}. "
                f"Add it with: grokstore merge {file} --store {self.path}"
            )
            if isinstance(error, Exception):
                raise StoreError(message) from error
            say(message)
            raise

    def can_commit_now(self) -> bool:
        """False in a signal handler that has interrupted a use of a store, which a commit must wait for."""
        return not locks.held_by_this_thread()

    def close(self) -> None:
        self._jobs.put(None)
        self._closed.set()
        self._heart.join()

    def _beat(self) -> None:
        """Tell `status --watch` how far the run is, also while a commit waits for the store."""
        while True:
            with self._draft_lock:
                rest = self.draft.rest
                calls = self.waiting.copy()
            rows: dict[int, Row] = {}
            for epoch, row in calls:
                rows.setdefault(epoch, {}).update((name, row[name]) for name in FRACTIONS if name in row)
            recent = rest.having(()).updated(History.of(rows))
            self._reporter.report(recent.last_epoch, recent)
            if self._closed.wait(in_flight.INTERVAL):
                return

    def _submit(self, job: Job) -> Future[None]:
        done: Future[None] = Future()
        self._jobs.put((job, done))
        return done

    def _next_request(self) -> tuple[Job, Future[None]] | None:
        """The next job that is submitted, or a commit once one is due."""
        due = time.monotonic() + INTERVAL
        while True:
            with suppress(queue.Empty):
                return self._jobs.get(timeout=min(INTERVAL, EXPOSED_INTERVAL))
            if time.monotonic() >= due or (self._is_exposed() and not self._failing):
                return self._commit_or_say, Future()

    def _work(self) -> None:
        while True:
            request = self._next_request()
            if request is None:
                self._file.close()
                return
            job, done = request
            try:
                done.set_result(job())
            except Exception as error:
                done.set_exception(error)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Have the draft alone, with every call so far in it. Signals wait, so that Ctrl-C loses no call."""
        with deferred_signals(), self._draft_lock:
            if calls := [self.waiting.popleft() for _ in range(len(self.waiting))]:
                self.draft = self.draft.with_rows(calls)
                self._changed = True
            yield

    def _up_to_date(self) -> Draft:
        with self._editing():
            return self.draft

    def _commit_or_say(self) -> None:
        try:
            self._commit()
        except (StoreError, OSError) as error:
            say(f"{self.draft.labels} is not stored up to date, and will be tried again: {error}")

    def _commit(self) -> None:
        with self._editing():
            if not self._changed:
                return
            draft = self.draft
            self._changed = False
        try:
            with writing(self.path) as session:
                self._put(session, draft, abandon=draft.replaces_weights(self._stored))
        except BaseException:
            self._changed = True
            self._failing = True
            raise
        self._saved(draft)

    def _put(self, session: Session, draft: Draft, *, abandon: bool) -> None:
        run_id = draft.labels.run_id
        found = session.runs.get(run_id)
        if found is None or found not in (self._stored, self._attempted):
            raise StoreError(f"Another program has changed or dropped {draft.labels}.")
        self._stored = found
        if abandon:
            attempts.abandon(session, run_id)
        document, rest = draft.record()
        self._attempted = document
        session.put_run(document, rest, draft.unsaved.__getitem__)

    def _saved(self, draft: Draft) -> None:
        self._stored = self._attempted
        self._failing = False
        with self._draft_lock:
            unsaved = {key: arrays for key, arrays in self.draft.unsaved.items() if key not in draft.unsaved}
            self.draft = replace(self.draft, unsaved=unsaved)
        with suppress(OSError), self.path.open("rb") as current:  # a drop replaces the file
            os.dup2(current.fileno(), self._file.fileno(), inheritable=False)
