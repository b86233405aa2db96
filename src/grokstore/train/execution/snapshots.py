"""Snapshots of the runs in training, kept in a folder beside the store.

HDF5 gives no space back, so state that is rewritten twice a minute stays out of the store.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from grokstore.errors import GrokstoreError
from grokstore.files import replacing
from grokstore.runs import METRICS, Arrays, History, Trace
from grokstore.store.disk.claims import Claim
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


class TrajectoryClaim(Claim):
    """The sole right to train one trajectory into a store, and with it to that trajectory's snapshot."""

    @property
    def snapshot_path(self) -> Path:
        return self.path.with_suffix(SNAPSHOT_SUFFIX)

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
        with replacing(self.snapshot_path) as file:
            file.write(safetensors.numpy.save(packed, {"header": header.model_dump_json()}))

    def load(self) -> Snapshot | None:
        if not self.snapshot_path.exists():
            return None
        parts: dict[str, Arrays] = {}
        try:
            with safetensors.safe_open(self.snapshot_path, "numpy") as file:
                header = _Header.model_validate_json((file.metadata() or {}).get("header", ""))
                for key in file.keys():  # noqa: SIM118 (the handle is no mapping)
                    part, _, name = key.partition("/")
                    parts.setdefault(part, {})[name] = file.get_tensor(key)
        except (safetensors.SafetensorError, ValidationError) as error:
            aside = self.snapshot_path.replace(self.snapshot_path.with_suffix(".damaged"))
            raise DamagedSnapshot(
                f"{aside} is unreadable, so its run goes on from what the store has: {error}"
            ) from None
        rows = parts.pop("history")
        state = parts.pop("state", None)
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
        self.snapshot_path.unlink(missing_ok=True)
