"""Locks and snapshots of the runs in training, kept in a folder beside the store.

HDF5 gives no space back, so state that is rewritten twice a minute stays out of the store.
"""

import contextlib
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from grokstore.errors import GrokstoreError
from grokstore.runs import METRICS, Arrays, History, Trace
from grokstore.store.disk.transaction import SNAPSHOT_SUFFIX
from grokstore.study import Cell, Protocol, Trajectory


@dataclass(frozen=True)
class Snapshot:
    """All that a later command needs to store a trace."""

    trajectory: Trajectory
    trace: Trace
    cells: list[Cell]
    protocols: tuple[Protocol, ...]


class _Header(BaseModel):
    trajectory: Trajectory
    cells: list[Cell]
    protocols: tuple[Protocol, ...]
    copy_id: str
    epoch: int
    diverged: bool
    provenance: dict[str, Any]
    metrics: tuple[str, ...] = METRICS


class DamagedSnapshot(GrokstoreError):
    """A snapshot could not be read, and has been set aside."""


class Claim:
    """A file lock on one trajectory of a store, and its snapshot. The lock ends with its process."""

    def __init__(self, lock: Path, descriptor: int) -> None:
        self._lock, self._descriptor = lock, descriptor
        self.path = lock.with_suffix(SNAPSHOT_SUFFIX)

    @classmethod
    def take(cls, folder: Path, trajectory_id: str) -> Self | None:
        """The claim, or None if another command has it."""
        lock = folder / f"{trajectory_id}.claim"
        try:
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and folder.parent.exists() and not folder.is_symlink():
                return None  # the last holder has just tidied the folder away
            raise GrokstoreError(
                f"cannot keep runs in flight in {folder}: {error.strerror}. "
                "Training needs to write there, beside the store."
            ) from None
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor)
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), lock.stat()):  # else its holder has unlinked it
                    undo.pop_all()
                    return cls(lock, descriptor)
        return None

    def release(self) -> None:
        self._lock.unlink(missing_ok=True)
        os.close(self._descriptor)
        with contextlib.suppress(OSError):
            self._lock.parent.rmdir()

    def save(self, snapshot: Snapshot) -> None:
        """Replace the snapshot atomically."""
        trace = snapshot.trace
        arrays: Arrays = {"history/epochs": trace.history.epochs, "history/values": trace.history.values}
        arrays |= {f"state/{name}": array for name, array in (trace.state or {}).items()}
        for epoch, weights in trace.checkpoints.items():
            arrays |= {f"{epoch}/{name}": array for name, array in weights.items()}
        header = _Header(
            trajectory=snapshot.trajectory,
            cells=snapshot.cells,
            protocols=snapshot.protocols,
            copy_id=trace.copy,
            epoch=trace.epoch,
            diverged=trace.diverged,
            provenance=dict(trace.provenance),
            metrics=trace.history.names,
        )
        packed = {name: np.require(array, requirements="C") for name, array in arrays.items()}
        partial = self.path.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                file.write(safetensors.numpy.save(packed, {"header": header.model_dump_json()}))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def load(self) -> Snapshot | None:
        if not self.path.exists():
            return None
        parts: dict[str, Arrays] = {}
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                header = _Header.model_validate_json((file.metadata() or {}).get("header", ""))
                for key in file.keys():  # noqa: SIM118 (the handle is no mapping)
                    part, _, name = key.partition("/")
                    parts.setdefault(part, {})[name] = file.get_tensor(key)
        except (safetensors.SafetensorError, ValidationError) as error:
            aside = self.path.replace(self.path.with_suffix(".damaged"))
            raise DamagedSnapshot(
                f"{aside} is unreadable, so its run goes on from what the store has: {error}"
            ) from None
        rows, state = parts.pop("history"), parts.pop("state", None)
        history = History(rows["epochs"], rows["values"], header.metrics)
        checkpoints = {int(epoch): weights for epoch, weights in parts.items()}
        trace = Trace(
            header.trajectory.id,
            header.copy_id,
            header.epoch,
            header.diverged,
            history,
            checkpoints,
            state,
            header.provenance,
        )
        return Snapshot(header.trajectory, trace, header.cells, header.protocols)

    def discard(self) -> None:
        """Remove the snapshot, once the store has its contents."""
        self.path.unlink(missing_ok=True)
