"""A run from the user's own training loop, stored as it goes."""

import math
import operator
import sys
import threading
from collections import deque
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import FRACTIONS, Arrays, History, Origin
from grokstore.store.add_history import MAX_EPOCH, checked_horizon, outside_run
from grokstore.store.names import check_metric_names, checked_params
from grokstore.store.repository import Records
from grokstore.store.schema import documents
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, is_open
from grokstore.study import Labels, Status
from grokstore.study.token_table import TokenTable
from grokstore.text import printable

INTERVAL = 30.0  # seconds between commits


class RunLogger:
    """What `Store.log_run` gives. Rows wait in memory, and a thread of its own commits them."""

    def __init__(
        self, records: Records, labels: Labels, horizon: int | None, params: Mapping[str, Any] | None
    ) -> None:
        self._records, self._labels = records, documents.checked_labels(labels)
        self._horizon = checked_horizon(horizon)
        self._params = checked_params(params, self._labels, self._horizon)
        self.run_id = self._labels.run_id
        """The run's id in the store."""
        self.last_epoch = 0
        """The latest epoch logged, before or now. It is 0 for a new run."""
        self._history = History.of({})
        self._checkpoints: dict[str, Document] = {}
        self._stored: Document | None = None  # as this logger last saw it
        self._ended: Status | None = None
        self._waiting: deque[tuple[int, dict[str, float]]] = deque()
        self._rules: dict[str, tuple[float, float, bool]] = {}  # a metric's range, and whether it is a loss
        self._restarts: list[list[int]] = []
        self._open = self._started = self._changed = False
        self._committing, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._commit_regularly, daemon=True)

    @property
    def diverged(self) -> bool:
        """Whether a loss was not finite. Whatever is logged after that is left out."""
        return self._ended == Status.DIVERGED

    def __enter__(self) -> Self:
        if self._thread.ident or is_open(self._records.path):
            raise StoreError("Use each log_run once, and outside any transaction: it makes its own commits.")
        with self._records.writing() as session:
            session.require_meaning(self._labels.config, {"params": self._params})
            if (row := session.runs.find(self.run_id)) is not None:
                self._continue(session, row)
        self._open = True
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._open = False
        self._closing.set()
        self._thread.join()
        if self._started or self._changed:
            short = self._horizon is not None and self.last_epoch < self._horizon
            self._ended = self._ended or (Status.UNFINISHED if error or short else Status.COMPLETE)
            self._changed = True
            self._commit()
            if not error and self._ended == Status.UNFINISHED:
                _say(f"{self._labels} is unfinished, at epoch {self.last_epoch:,} of {self._horizon:,}.")

    def log(self, epoch: int, /, **metrics: Any) -> None:
        """Record metrics at an epoch. Several calls for one epoch join.

        Args:
            epoch: A whole number that is no less than the one before.
            **metrics: Numbers or tensors of one element, under any names. Accuracies are fractions. None is
                not measured. A metric whose name ends in "loss" and that is not finite marks divergence.

        Examples:
            >>> with grokstore.open("mine.h5", "a").log_run(group="g", config="c", seed=1) as run:
            ...     run.log(100, test_acc=0.5, grad_norm=2.0)
            >>> grokstore.open("mine.h5").cube().grad_norm.item()
            2.0
        """
        row, broken = {}, False
        for name, value in metrics.items():
            if value is not None:
                least, most, is_loss = self._rules.get(name) or self._rule(name)
                row[name] = number = value if type(value) is float else _number(name, value)
                if number < least or number > most:
                    raise StoreError(
                        f"{name} is a fraction from 0 to 1, not {number}. Divide percent by 100."
                    )
                broken |= is_loss and not math.isfinite(number)
        if row and self._reach(epoch):
            self._waiting.append((self.last_epoch, row))
            if broken:
                self._ended = Status.DIVERGED

    def checkpoint(
        self,
        epoch: int,
        weights: Mapping[str, Any],
        *,
        token_table: str | None = None,
        modulus: int | None = None,
    ) -> None:
        """Store weights now, with everything logged so far.

        Args:
            epoch: As in `log`.
            weights: Tensors or arrays by name, such as a `state_dict()`. Bfloat16 is stored as float32.
            token_table: The name of the (token, feature) embedding, for the geometry measures. Its
                `effective_dim` and `fve_top5` are logged too.
            modulus: How many of the table's first rows are the numbers 0 to p − 1. The default is
                `params["modulus"]`, or else all rows, with a notice: one for "=" distorts the measures.

        Examples:
            >>> with grokstore.open("mine.h5", "a").log_run(group="g", config="c", seed=1) as run:
            ...     run.checkpoint(100, {"embed": np.eye(8)}, token_table="embed", modulus=7)
            >>> round(grokstore.open("mine.h5").cube().effective_dim.item(), 3)
            6.0
        """
        arrays = {name: _array(name, value) for name, value in weights.items()}
        modulus = self._params.get("modulus") if modulus is None else modulus
        if modulus is None and token_table in arrays and arrays[token_table].ndim == 2:
            modulus = len(arrays[token_table])
            if not self._checkpoints:
                _say(f'All {modulus:,} rows of {token_table} count as numbers. If one is "=", pass modulus=.')
        measures = {} if token_table is None else _geometry(arrays, token_table, modulus)
        table = TokenTable(token_table, modulus) if token_table is not None and modulus else None
        if self._reach(epoch):
            self._waiting.append((self.last_epoch, measures))
            self._commit({self.last_epoch: (arrays, documents.checkpoint_entry(arrays, table))})

    def stop(self) -> None:
        """Mark the run as stopped early on purpose, which an interrupted run is not.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> with store.log_run(group="g", config="c", seed=1, horizon=900) as run:
            ...     run.log(100, test_acc=1.0)
            ...     run.stop()
            >>> store.runs().status[0]
            'stopped'
        """
        self._require_open()
        self._ended, self._changed = self._ended or Status.STOPPED, True

    def _continue(self, session: Session, row: int) -> None:
        (stored,) = session.runs.documents([row])
        if (origin := documents.origin_of(stored)) != Origin.LOGGED:
            raise StoreError(f"The store has {self._labels} as a run that was {origin}. Use other labels.")
        (self._history,) = session.runs.histories([row], [stored])
        self._stored, self._checkpoints, self.last_epoch = stored, stored["checkpoints"], stored["last_epoch"]
        self._params, self._restarts = (
            self._params or stored.get("params", {}),
            stored["provenance"]["restarts"],
        )
        if self._horizon is None and not stored["horizon_inferred"]:
            self._horizon = stored["protocol"]["horizon"]
        if self._horizon is not None and self._horizon < self.last_epoch:
            raise StoreError(f"{self._labels} is already at epoch {self.last_epoch:,}, past this horizon.")

    def _rule(self, name: str) -> tuple[float, float, bool]:
        check_metric_names({*self._history.names, *self._rules, name})
        least, most = (0, 1 + 1e-6) if name in FRACTIONS else (-math.inf, math.inf)
        self._rules[name] = rule = (least, most, name.lower().endswith("loss"))
        return rule

    def _require_open(self) -> None:
        if not self._open:
            raise StoreError("A run takes values only inside its `with store.log_run(...)` block.")

    def _reach(self, epoch: Any) -> bool:
        """Move on to an epoch, and say whether its values count."""
        self._require_open()
        try:
            epoch = operator.index(epoch)
        except TypeError:
            raise StoreError(f"An epoch is a whole number, not {epoch!r:.80}.") from None
        if self.diverged:
            return False
        if not 0 <= epoch <= (self._horizon or MAX_EPOCH):
            raise StoreError(f"Epoch {epoch:,} is outside 0 to the horizon, {self._horizon or MAX_EPOCH:,}.")
        if not self._started:
            self._start(epoch)
        elif epoch < self.last_epoch:
            raise StoreError(
                f"Epoch {epoch:,} comes after {self.last_epoch:,}. To go back, open the run again."
            )
        self.last_epoch = epoch
        return True

    def _start(self, epoch: int) -> None:
        """A loop that restarts from a checkpoint of its own abandons what it had logged after that."""
        status = self._stored["status"] if self._stored else None
        if status == Status.DIVERGED and epoch > self.last_epoch:
            raise StoreError(
                f"{self._labels} diverged at epoch {self.last_epoch:,}, and cannot go on from there."
            )
        if epoch < self.last_epoch:
            if status == Status.STOPPED or (
                status == Status.COMPLETE and self._horizon in (None, self.last_epoch)
            ):
                raise StoreError(
                    f"{self._labels} is {status} at epoch {self.last_epoch:,}, and cannot go back. "
                    "Go on from `run.last_epoch`, give a later horizon, use other labels, or drop the run."
                )
            _say(f"{self._labels} restarts at epoch {epoch:,}, and loses its rows up to {self.last_epoch:,}.")
            self._history = self._history.rows(self._history.epochs <= epoch)
            self._checkpoints = {at: entry for at, entry in self._checkpoints.items() if int(at) <= epoch}
            self._restarts = [*self._restarts, [self.last_epoch, epoch]]
        self._started = True

    def _commit_regularly(self) -> None:
        while not self._closing.wait(INTERVAL):
            try:
                self._commit()
            except (StoreError, OSError) as error:
                _say(f"{self._labels} is not stored up to date, and will be tried again: {error}")

    def _commit(self, new: Mapping[int, tuple[Arrays, Document]] | None = None) -> None:
        with self._committing:
            ended = self._ended  # first: the row that ended the run is then among those taken
            rows: dict[int, dict[str, float]] = {}
            for _ in range(len(self._waiting)):
                epoch, row = self._waiting.popleft()
                rows.setdefault(epoch, {}).update(row)
            self._history, self._changed = (
                self._history.updated(History.of(rows)),
                self._changed or bool(rows),
            )
            if not self._changed or not len(self._history.epochs):
                return
            if ended == Status.DIVERGED:
                self._history.values[-1] = np.nan
            provenance = {"origin": Origin.LOGGED, "restarts": self._restarts}
            run = outside_run(
                self._labels,
                self._history,
                self._horizon,
                ended or Status.UNFINISHED,
                self._params,
                provenance,
            )
            entries = self._checkpoints | {str(at): entry for at, (_, entry) in (new or {}).items()}
            arrays = {entry["sha256"]: weights for weights, entry in (new or {}).values()}
            document = documents.run_document(run, run.history, entries)
            with self._records.writing() as session:
                if session.runs.get(self.run_id) not in (self._stored, document):
                    raise StoreError(f"Another program has changed {self._labels}. Give each its own labels.")
                session.put_run(document, run.history, arrays.__getitem__)
            self._stored, self._checkpoints, self._changed = document, entries, False


def _say(notice: str) -> None:
    print(printable(notice), file=sys.stderr)


def _number(name: str, value: Any) -> float:
    try:
        number = value.item() if hasattr(value, "item") else value
        if isinstance(number, str | bytes):
            raise TypeError
        number = float(number)
    except (TypeError, ValueError, RuntimeError):
        raise StoreError(f"{name} must be one number, not {value!r:.80}.") from None
    # Widened bit by bit, a float32 0.99 would be above 0.99, and count as a crossing.
    if name in FRACTIONS and getattr(value, "itemsize", 8) == 4:
        return float(str(np.float32(number)))
    return float(number)


def _array(name: str, value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    array = np.array(value)
    if not isinstance(name, str) or name in ("", ".") or array.dtype.kind not in "biufc":
        raise StoreError(
            f"A checkpoint holds named arrays of numbers, and {name!r} is a {type(value).__name__}."
        )
    return array


def _geometry(arrays: Arrays, name: str, modulus: Any) -> dict[str, float]:
    import xarray as xr

    from grokstore import stats

    if name not in arrays or arrays[name].ndim != 2:
        matrices = ", ".join(repr(each) for each, array in arrays.items() if array.ndim == 2)
        raise StoreError(f"token_table {name!r} is none of the checkpoint's matrices: {matrices:.2000}.")
    if not isinstance(modulus, int) or not 2 <= modulus <= len(arrays[name]):
        raise StoreError(
            f"{name} has {len(arrays[name]):,} rows. Say how many are the numbers 0 to p − 1, with modulus=p."
        )
    table = xr.DataArray(arrays[name][:modulus], dims=("token", "feature"))
    return {"effective_dim": float(stats.effective_dim(table)), "fve_top5": float(stats.fourier_fve(table))}
