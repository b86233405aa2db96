"""Histories from someone else's training loop: from a table to a run, and into the store."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import FRACTIONS, History, LossEnd, Origin, Run, divergence, is_main_loss, metric_names
from grokstore.store.copies import Copy, conflict
from grokstore.store.disk.claims import is_claimed
from grokstore.store.disk.transaction import work_folder
from grokstore.store.names import check_metric_names, checked_labels, checked_params
from grokstore.store.repository import Records
from grokstore.store.schema.documents import plain_history, run_document
from grokstore.store.schema.hashes import history_hash
from grokstore.study import Labels, Status
from grokstore.study.cell import canonical_hash

MAX_EPOCH = 2**53  # the cube holds last_epoch and horizon as floats


def checked_horizon(horizon: Any) -> int | None:
    if horizon is None:
        return None
    if isinstance(horizon, bool) or not isinstance(horizon, int | float | np.number):
        raise StoreError(f"horizon must be a whole number of epochs, not {horizon!r}.")
    if not 1 <= horizon <= MAX_EPOCH or horizon != int(horizon):
        raise StoreError(f"horizon must be a whole number from 1 to {MAX_EPOCH:,}, not {horizon!r}.")
    return int(horizon)


def run_from_frame(
    frame: pd.DataFrame | Mapping[str, Any],
    labels: Labels,
    *,
    horizon: int | None = None,
    status: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Run:
    """Check a table with the column `epoch` and one for each metric, and make it a run."""
    if status not in (None, Status.STOPPED, Status.DIVERGED):
        raise StoreError(f'status may be "stopped" or "diverged", not {status!r}. Leave it out otherwise.')
    labels = checked_labels(labels)
    horizon = checked_horizon(horizon)
    params = checked_params(params, labels, horizon)
    history = _history(frame, keep_last=status == Status.DIVERGED)
    losses = [_loss_end(history, name) for name in history.names if is_main_loss(name)]
    diverged_at = divergence(losses, history.last_epoch)
    return outside_run(
        labels, history, horizon, Status(status) if status else None, params, {}, diverged_at=diverged_at
    )


def _loss_end(history: History, name: str) -> LossEnd:
    """How a loss in a table ends. There NaN is a gap, so only an infinite loss is not finite."""
    measured = history.rows(~np.isnan(history[name]))
    return LossEnd.of(dict(zip(measured.epochs.tolist(), measured[name].tolist(), strict=True)))


def outside_run(
    labels: Labels,
    history: History,
    horizon: int | None,
    status: Status | None,
    params: Mapping[str, Any],
    provenance: Mapping[str, Any],
    *,
    diverged_at: int | None = None,
) -> Run:
    """A run that grokstore did not train, with all of its history, also past the horizon or a divergence.

    With `diverged_at` it has diverged. Otherwise, without a status, it is complete if it reached its horizon.
    """
    history = plain_history(history)
    last = history.last_epoch
    if diverged_at is not None:
        status = Status.DIVERGED
    elif status is None:
        status = Status.COMPLETE if horizon is None or last >= horizon else Status.UNFINISHED
    protocol: dict[str, Any] = {"horizon": last if horizon is None else horizon}
    if status == Status.STOPPED:
        protocol["early_stop"] = True
    return Run(
        labels,
        outside_trajectory_id(history_hash(history), labels),
        settings={},
        protocol=protocol,
        status=status,
        history=history,
        provenance=provenance,
        horizon_inferred=horizon is None,
        params=params,
        diverged_at=None if diverged_at == last else diverged_at,
    )


def outside_trajectory_id(history_sha256: str, labels: Labels) -> str:
    """The trajectory id of a logged or imported run. It hashes the history, so that a copy counts once."""
    return canonical_hash([history_sha256, labels.seed, labels.partition, labels.depth])[:16]


def to_store(records: Records, run: Run, *, keep_horizon: bool = True) -> Run | None:
    """What adding a run from elsewhere would store; None if the store has as much of it.

    A history may extend its stored prefix, or add metrics to it. Any other difference is refused.
    With `keep_horizon`, a horizon that was stated for the stored run outranks an inferred one.
    """
    if not records.index([run.labels.run_id]):
        return run
    stored = records.get_run(run.labels.run_id)
    holds_nothing = not (stored.history.value_count or stored.checkpoints)
    in_flight = is_claimed(work_folder(records.path), run.labels.run_id)
    if holds_nothing and stored.status == Status.UNFINISHED and not in_flight:
        return run
    ours = Copy(run_document(stored, stored.history, {}), stored.history)
    theirs = Copy(run_document(run, run.history, {}), run.history)
    if problem := conflict(ours, theirs):
        raise StoreError(
            f"The store has another history for {run.labels}. Stored against new: {problem}. "
            "Use other labels, or drop the stored run first."
        )
    if theirs.reach < ours.reach or ours.trained:
        return None
    extended = theirs.reach > ours.reach
    run = _continued(stored, run, extended=extended, keep_horizon=keep_horizon)
    if not extended and _facts(run) == _facts(stored):
        return None
    if stored.origin == Origin.LOGGED:
        raise StoreError(f"{run.labels} was logged. Continue it with `log_run`, or use other labels.")
    return run


def _facts(run: Run) -> tuple[Any, ...]:
    """What may differ between two copies of a run that have the same evaluations."""
    values = run.history.value_count
    return run.status, run.diverged_at, run.protocol, run.horizon_inferred, run.params, values


def add_run(records: Records, run: Run) -> None:
    with records.writing():
        if new := to_store(records, run):
            records.put_run(new)


def _continued(stored: Run, run: Run, *, extended: bool, keep_horizon: bool) -> Run:
    """The new copy, with what was said of the stored one and has not been said again."""
    run = replace(run, params=run.params or stored.params)
    if keep_horizon and run.horizon_inferred and not stored.horizon_inferred:
        horizon = stored.protocol["horizon"]
        run = replace(run, protocol={**run.protocol, "horizon": horizon}, horizon_inferred=False)
        if run.status == Status.COMPLETE and run.history.last_epoch < horizon:
            run = replace(run, status=Status.UNFINISHED)
    if extended:
        return run
    if stored.status == Status.STOPPED and run.status != Status.DIVERGED:
        run = replace(run, status=Status.STOPPED, protocol={**run.protocol, "early_stop": True})
    if stored.status == Status.DIVERGED and run.status != Status.DIVERGED:
        run = replace(run, status=Status.DIVERGED, diverged_at=stored.diverged_at)
    if run.history.value_count < stored.history.value_count:
        run = replace(run, history=stored.history, trajectory_id=stored.trajectory_id)
    return replace(run, provenance=run.provenance or stored.provenance)


def _history(frame: pd.DataFrame | Mapping[str, Any], *, keep_last: bool = False) -> History:
    try:
        frame = pd.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise StoreError(f"A history is a DataFrame with a row for each evaluation ({error}).") from error
    if frame.index.name == "epoch" and "epoch" not in frame:
        frame = frame.reset_index()
    check_metric_names([name for name in frame.columns if name != "epoch"])
    if frame.columns.has_duplicates:
        raise StoreError(f"Column {frame.columns[frame.columns.duplicated()][0]!r} appears twice.")
    if "epoch" not in frame:
        raise StoreError("The history has no column 'epoch'. It needs that, and one for each metric.")

    epochs = _numbers(frame, "epoch")
    bad = ~((epochs >= 0) & (epochs < MAX_EPOCH) & (epochs == np.floor(epochs)))
    if bad.any():
        row = int(bad.argmax())
        raise StoreError(f"Epochs are whole numbers from 0 up, but row {row} has {epochs[row]:g}.")
    epochs = epochs.astype(np.int64)
    if (backward := np.diff(epochs) <= 0).any():
        row = int(backward.argmax()) + 1
        raise StoreError(
            f"Epochs must increase, but row {row} has {epochs[row]} after {epochs[row - 1]}. "
            "Sort the rows, and add one run at a time."
        )
    names = metric_names(frame.columns.drop("epoch"))
    values = np.full((len(frame), len(names)), np.nan)
    for column, name in enumerate(names):
        if name in frame:
            values[:, column] = numbers = _numbers(frame, name)
            # A share of variance may pass 1 by rounding; an accuracy is a count over a count.
            top = 1 + 1e-6 if name == "fve_top5" else 1
            if name in FRACTIONS and (outside := (numbers < 0) | (numbers > top)).any():
                row = int(outside.argmax())
                raise StoreError(
                    f"{name} is a fraction from 0 to 1, but is {numbers[row]} at epoch {epochs[row]}. "
                    "Divide percentages by 100."
                )
    if np.isnan(values).all():
        raise StoreError("The history has no value of any metric.")
    evaluated = ~np.isnan(values).all(axis=1)  # an empty row must not count as time watched
    evaluated[-1] |= keep_last
    return plain_history(History(epochs[evaluated], values[evaluated], names))


def _numbers(frame: pd.DataFrame, name: str) -> NDArray[Any]:
    column = frame[name]
    if str(column.dtype).lower() == "float32" and name != "epoch":
        # Widened bit by bit, a float32 0.99 would be above 0.99, and count as a crossing.
        return column.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float)
    try:
        if column.dtype.kind in "bcmM":
            raise TypeError(f"its type is {column.dtype}")
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise StoreError(f"Column {name!r} must hold numbers ({error}).") from error
