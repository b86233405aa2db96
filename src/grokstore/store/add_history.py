"""Histories from someone else's training loop: from a table to a run, and into the store."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import METRICS, History, Run
from grokstore.store.copies import Copy, conflict
from grokstore.store.repository import Records
from grokstore.store.schema.documents import checked_labels, plain_history, run_document
from grokstore.store.schema.hashes import history_hash
from grokstore.study import Labels, Status
from grokstore.study.cell import canonical_hash

MAX_EPOCH = 2**53  # the cube holds last_epoch and horizon as floats
FRACTIONS = ("train_acc", "test_acc", "fve_top5")


def run_from_frame(
    frame: pd.DataFrame | Mapping[str, Any],
    labels: Labels,
    *,
    horizon: int | None = None,
    status: str | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> Run:
    """Check a table with the columns `epoch`, `test_acc` and any other metrics, and make it a run."""
    labels, history = checked_labels(labels), _history(frame, keep_last=status == Status.DIVERGED)
    last = history.last_epoch
    if horizon is not None:
        if isinstance(horizon, bool) or not isinstance(horizon, int | float | np.number):
            raise StoreError(f"horizon must be a whole number of epochs, not {horizon!r}.")
        if not 1 <= horizon <= MAX_EPOCH or horizon != int(horizon):
            raise StoreError(f"horizon must be a whole number from 1 to {MAX_EPOCH:,}, not {horizon!r}.")
        if last > horizon:
            raise StoreError(
                f"The history runs to epoch {last:,}, past the horizon of {int(horizon):,}. "
                "Raise the horizon, or leave the later rows out."
            )
    if status not in (None, Status.STOPPED, Status.DIVERGED):
        raise StoreError(f'status may be "stopped" or "diverged", not {status!r}. Leave it out otherwise.')
    if status == Status.DIVERGED:
        if horizon is None:  # its last epoch would become the horizon of every run summarised with it
            raise StoreError("A diverged run needs a horizon: the epoch that it was meant to reach.")
        history.values[-1] = np.nan
    reached = Status.COMPLETE if horizon in (None, last) else Status.UNFINISHED
    return Run(
        labels,
        canonical_hash([history_hash(history), labels.seed, labels.partition, labels.depth])[:16],
        settings={},
        protocol={"horizon": last if horizon is None else int(horizon)}
        | ({"early_stop": True} if status == Status.STOPPED else {}),
        status=reached if status is None else Status(status),
        history=history,
        provenance=provenance or {},
        horizon_inferred=horizon is None,
    )


def add_run(records: Records, run: Run) -> bool:
    """Store a run from elsewhere unless the store has as much of it; say whether anything changed.

    A history may extend its stored prefix. Any other difference is refused.
    """
    run_id = run.labels.run_id
    with records.writing() as session:
        if session.runs.find(run_id) is not None:
            stored = records.get_run(run_id)
            ours, theirs = (
                Copy(run_document(each, each.history, {}), each.history) for each in (stored, run)
            )
            if problem := conflict(ours, theirs):
                raise StoreError(
                    f"The store has another history for {run.labels}. Stored against new: {problem}. "
                    "Use other labels, or drop the stored run first."
                )
            if theirs.reach < ours.reach or ours.trained:
                return False
            extended = theirs.reach > ours.reach
            run = _continued(stored, run, extended=extended)
            said = (run.status, run.protocol, run.horizon_inferred)
            if not extended and said == (stored.status, stored.protocol, stored.horizon_inferred):
                return False
        records.put_run(run)
    return True


def _continued(stored: Run, run: Run, *, extended: bool) -> Run:
    """Keep what was said of a run before, and has not been said again."""
    horizon, last = stored.protocol["horizon"], run.history.last_epoch
    status = run.status
    if run.horizon_inferred and not stored.horizon_inferred and last <= horizon:
        run = replace(run, protocol={**run.protocol, "horizon": horizon}, horizon_inferred=False)
        if status == Status.COMPLETE and last < horizon:
            status = Status.UNFINISHED
    if not extended and stored.status == Status.STOPPED and status != Status.DIVERGED:
        run, status = replace(run, protocol={**run.protocol, "early_stop": True}), Status.STOPPED
    provenance = run.provenance or ({} if extended else stored.provenance)
    return replace(run, status=status, settings=run.settings or stored.settings, provenance=provenance)


def _history(frame: pd.DataFrame | Mapping[str, Any], *, keep_last: bool = False) -> History:
    try:
        frame = pd.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise StoreError(f"A history is a DataFrame with a row for each evaluation ({error}).") from error
    if frame.index.name == "epoch" and "epoch" not in frame:
        frame = frame.reset_index()
    valid = f"The columns are epoch, test_acc and any of: {', '.join(m for m in METRICS if m != 'test_acc')}."
    if unknown := [name for name in frame.columns if name not in ("epoch", *METRICS)]:
        raise StoreError(f"Unknown column {unknown[0]!r}: rename it or leave it out. {valid}")
    if frame.columns.has_duplicates:
        raise StoreError(f"Column {frame.columns[frame.columns.duplicated()][0]!r} appears twice.")
    if missing := [name for name in ("epoch", "test_acc") if name not in frame]:
        raise StoreError(f"The history has no column {missing[0]!r}. {valid}")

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
    values = np.full((len(frame), len(METRICS)), np.nan)
    for column, name in enumerate(METRICS):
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
    if np.isnan(values[:, METRICS.index("test_acc")]).all():
        raise StoreError("The history has no value of test_acc, so it cannot say whether the run crossed.")
    evaluated = ~np.isnan(values).all(axis=1)  # an empty row must not count as time watched
    evaluated[-1] |= keep_last
    return plain_history(History(epochs[evaluated], values[evaluated]))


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
