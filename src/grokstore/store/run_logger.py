"""A run from the user's own training loop, stored as it goes."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

from grokstore.errors import StoreError
from grokstore.runs import FRACTIONS, LossEnd, divergence, is_main_loss
from grokstore.store.add_history import checked_horizon
from grokstore.store.in_flight import Reporter
from grokstore.store.logger import sigterm, values
from grokstore.store.logger.draft import Draft
from grokstore.store.logger.first_write import FirstWrite, is_cut_short, is_finished, past_horizon_error
from grokstore.store.logger.opening import claim_run, open_run
from grokstore.store.logger.writer import Writer, say
from grokstore.store.names import check_metric_names, checked_labels, checked_params
from grokstore.store.schema import documents
from grokstore.store.schema.checkpoints import checkpoint_entry
from grokstore.store.schema.session import is_open
from grokstore.study import Labels, Status
from grokstore.study.token_table import TokenTable


class _MetricRule(NamedTuple):
    least: float
    most: float
    is_loss: bool


class RunLogger:
    """What `Store.log_run` gives. Rows wait in memory, and a thread of its own commits them."""

    def __init__(
        self,
        path: Path,
        labels: Labels,
        horizon: int | None,
        params: Mapping[str, Any] | None,
        restart: bool = False,
    ) -> None:
        self._path = path
        self._labels = checked_labels(labels)
        self._horizon = checked_horizon(horizon)
        self._params = checked_params(params, self._labels, self._horizon)
        self._restart = restart
        self.run_id = self._labels.run_id
        """The run's id in the store."""
        self.last_epoch = 0
        """The latest epoch logged, before or now. It is 0 for a new run."""
        self.finished = False
        """Whether the run had already ended when it was opened, and has no later horizon to go on to."""
        self._writer: Writer
        self._process: int | None = None  # the one that is inside the block
        self._used = False
        self._started = False  # this block has changed the run
        self._diverged_at: int | None = None  # of the stored run
        self._metrics: dict[str, _MetricRule] = {}
        self._losses: dict[str, LossEnd] = {}
        self._logged_until = 0  # the last epoch of a `log`
        self._cleanup = ExitStack()

    @property
    def diverged(self) -> bool:
        """Whether the run counts as diverged if it ends now: its train or test loss is not finite."""
        if not self._started and self._diverged_at is not None:
            return True
        return divergence(self._losses.values(), self._logged_until) is not None

    def __enter__(self) -> Self:
        if self._used or is_open(self._path):
            raise StoreError("Use each log_run once, and outside any transaction: it makes its own commits.")
        with ExitStack() as cleanup:
            claim = claim_run(self._path, self._labels)
            cleanup.callback(claim.release)
            draft, stored = open_run(self._path, self._labels, self._horizon, self._params)
            self._continue(draft)
            self._diverged_at = documents.diverged_at(stored)
            reporter = Reporter(claim.path, self._labels, self._horizon)
            self._writer = Writer(self._path, draft, stored, reporter, sigterm.is_exposed)
            cleanup.callback(self._writer.close)
            sigterm.protect(self._writer)
            cleanup.callback(sigterm.release, self._writer)
            self._cleanup = cleanup.pop_all()
        self._used = True
        self._process = os.getpid()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._process != os.getpid():
            return  # a forked child leaves the run to its parent
        self._process = None
        with self._cleanup:
            status = self._final_status(error)
            # A job that was killed after its last row leaves the next one nothing to log.
            left_open = self._at_horizon and self._writer.draft.status == Status.UNFINISHED
            if self._started or (left_open and not is_cut_short(self._writer.draft, self._horizon)):
                self._writer.change(lambda draft: self._with_status(draft, status))
                self._writer.commit_or_rescue()
        if self._started and error is None and status == Status.UNFINISHED and self._horizon:
            say(f"{self._labels} is unfinished, at epoch {self.last_epoch:,} of {self._horizon:,}.")

    def log(self, epoch: int, /, **metrics: Any) -> None:
        """Record metrics at an epoch. Several calls for one epoch join.

        Args:
            epoch: A whole number that is no less than the one before.
            **metrics: Numbers or tensors of one element, under any names. Accuracies are fractions. None is
                not measured.

        Examples:
            >>> with grokstore.open("mine.h5", "a").log_run(group="g", config="c", seed=1) as run:
            ...     run.log(100, test_acc=0.5, grad_norm=2.0)
            >>> grokstore.open("mine.h5").cube().grad_norm.item()
            2.0
        """
        self._require_open()
        epoch = values.as_epoch(epoch)
        row = {}
        losses = []
        for name, value in metrics.items():
            if value is None:
                continue
            least, most, is_loss = self._metrics.get(name) or self._new_metric(name)
            number = value if type(value) is float else values.as_number(name, value)
            if number < least or number > most:
                raise StoreError(f"{name} is a fraction from 0 to 1, not {number}. Divide percent by 100.")
            row[name] = number
            if is_loss:
                losses.append(name)
        if not row or not (self._started or self._start(FirstWrite(epoch, row))):
            return
        self._move_to(epoch)
        self._writer.add(epoch, row)
        self._logged_until = epoch
        for name in losses:
            self._losses[name] = self._losses.get(name, LossEnd()).after(epoch, row[name])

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
                `effective_dim` is logged too, and with a modulus its `fve_top5`.
            modulus: How many of the table's first rows are the numbers 0 to p − 1. The default is
                `params["modulus"]`. Without either, the table has no Fourier measures.

        Examples:
            >>> with grokstore.open("mine.h5", "a").log_run(group="g", config="c", seed=1) as run:
            ...     run.checkpoint(100, {"embed": np.eye(8)}, token_table="embed", modulus=7)
            >>> round(grokstore.open("mine.h5").cube().effective_dim.item(), 3)
            6.0
        """
        self._require_open()
        self._require_no_transaction()
        epoch = values.as_epoch(epoch)
        if not isinstance(weights, Mapping):
            raise StoreError(f"weights are a dict, such as model.state_dict(), not {weights!r:.80}.")
        arrays = {name: values.as_array(name, value) for name, value in weights.items()}
        modulus = self._params.get("modulus") if modulus is None else modulus
        if token_table is None:
            entry = checkpoint_entry(arrays, None)
            measures = {}
        else:
            rows = values.token_rows(arrays, token_table, modulus)
            entry = checkpoint_entry(arrays, TokenTable(token_table, len(rows)))
            measures = values.geometry(rows, modulus, self._params.get("operation"))
            if modulus is not None:
                entry["modulus"] = len(rows)

        if not (self._started or self._start(FirstWrite(epoch, {}, entry["sha256"]))):
            return
        self._move_to(epoch)
        self._writer.change(lambda draft: draft.with_checkpoint(epoch, entry, arrays, measures))
        self._writer.commit()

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
        if self.finished and not self._started:
            return  # it has ended already, and stays as it is
        if self._writer.draft.is_empty and not self._writer.waiting:
            return  # a run that has shown nothing stays unfinished
        if not self._started and is_cut_short(self._writer.draft, self._horizon):
            raise past_horizon_error(self._writer.draft)
        self._writer.change(lambda draft: self._with_status(draft, Status.STOPPED))
        self._started = True

    def _continue(self, stored: Draft) -> None:
        """Take over what is known of the stored run."""
        self.last_epoch = stored.last_epoch
        self._losses = dict(stored.losses)
        self._logged_until = stored.logged_until
        self._params = self._params or dict(stored.params)
        self._horizon = self._horizon or stored.horizon
        self.finished = is_finished(stored, self._horizon)
        if self.finished and is_cut_short(stored, self._horizon) and not self._restart:
            raise past_horizon_error(stored)

    def _new_metric(self, name: str) -> _MetricRule:
        check_metric_names({*self._writer.draft.rest.names, *self._metrics, name})
        if name in FRACTIONS:
            self._metrics[name] = _MetricRule(0, 1 + 1e-6, is_loss=False)
        else:
            self._metrics[name] = _MetricRule(-math.inf, math.inf, is_main_loss(name))
        return self._metrics[name]

    def _require_open(self) -> None:
        if self._process is None:
            raise StoreError("A run takes values only inside its `with store.log_run(...)` block.")
        if self._process != os.getpid():
            raise StoreError(
                f"{self._labels} belongs to the process that opened it, and this is a forked child. "
                "Send the values to the parent, or open a run in the child."
            )

    def _require_no_transaction(self) -> None:
        if is_open(self._path):
            raise StoreError("This call makes a commit of its own, so it cannot be part of a transaction.")

    def _move_to(self, epoch: int) -> None:
        if epoch < self.last_epoch:
            raise StoreError(
                f"Epoch {epoch:,} comes after {self.last_epoch:,}. To go back, open the run again."
            )
        sigterm.install()  # the program may have set a handler since the last call
        self.last_epoch = epoch

    def _start(self, write: FirstWrite) -> bool:
        """Go on from the stored run, or restart it. False if the run is over, and has this write already."""
        stored = self._writer.draft
        at_horizon = self._horizon is not None and write.epoch >= self._horizon
        if (self.finished or at_horizon) and write.repeats(stored):
            return False
        write.check(stored, self._horizon, restart=self._restart)
        if write.restarts(stored):
            self._require_no_transaction()
            self._writer.restart(
                lambda draft, read: self._with_status(write.rewind(draft, read), Status.UNFINISHED)
            )
            self.last_epoch = write.epoch
            self._losses = dict(self._writer.draft.losses)
            self._logged_until = self._writer.draft.logged_until
        else:
            self._writer.change(lambda draft: self._with_status(draft, Status.UNFINISHED))
        if write.restarts(stored) or write.has_other_weights(stored):
            say(
                f"{self._labels} restarts at epoch {write.epoch:,}. The attempt that reached "
                f"{stored.last_epoch:,} stays in the store: see `grokstore attempts`."
            )
        self._started = True
        return True

    def _with_status(self, draft: Draft, status: Status) -> Draft:
        return replace(draft, status=status, horizon=self._horizon, params=self._params)

    @property
    def _at_horizon(self) -> bool:
        return self._horizon is not None and self.last_epoch >= self._horizon

    def _final_status(self, error: BaseException | None) -> Status:
        exited = isinstance(error, SystemExit)
        succeeded = error is None or (isinstance(error, SystemExit) and not error.code)
        interrupted = self._writer.terminated or isinstance(error, KeyboardInterrupt)
        if self.diverged and (self._at_horizon or not interrupted):
            return Status.DIVERGED
        if self._writer.draft.status == Status.STOPPED:
            return Status.STOPPED
        if self._horizon is None:  # only the end of the block shows that such a run is over
            return Status.COMPLETE if succeeded and not (exited or interrupted) else Status.UNFINISHED
        return Status.COMPLETE if succeeded and self._at_horizon else Status.UNFINISHED
