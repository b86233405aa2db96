"""One run's loop, as a pure function that advances it by a slice of time. Workers run nothing else."""

import math
import socket
import threading
import time
from dataclasses import dataclass

import numpy as np
import xarray as xr

from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.records import METRICS, Arrays, History, Trace
from grokstore.study import Protocol, Trajectory
from grokstore.train import devices, provenance
from grokstore.train.learner import Learner
from grokstore.train.trace import Progress, watching
from grokstore.train.view import ends

_building = threading.Lock()  # initial weights come from torch's one global generator
_last = threading.local()  # the learner of this thread's previous slice, to save rebuilding it


@dataclass(frozen=True)
class Work:
    trajectory: Trajectory
    copy: str
    epoch: int
    state: Arrays | None
    protocols: tuple[Protocol, ...]  # all that are still recording
    goals: tuple[Protocol, ...]  # those of them that were asked for: the slice ends when they have
    max_epochs: float
    seconds: float
    engine: str
    device: str
    code_sha256: str


def work_on(
    trace: Trace,
    trajectory: Trajectory,
    protocols: tuple[Protocol, ...],
    goals: tuple[Protocol, ...],
    *,
    max_epochs: float = math.inf,
    seconds: float = math.inf,
    engine: str = "auto",
    device: str = "cpu",
) -> Work:
    """The next slice of a trace."""
    state = None if trace.state is None else dict(trace.state)
    recording = watching(trace, dict.fromkeys([*protocols, *goals]))
    return Work(
        trajectory,
        trace.copy,
        trace.epoch,
        state,
        recording,
        goals,
        max_epochs,
        seconds,
        engine,
        device,
        provenance.CODE_SHA256,
    )


def advance(work: Work) -> Progress:
    """Make at least one update, and go on until the time is up or no goal wants more."""
    if work.code_sha256 != provenance.CODE_SHA256:
        raise GrokstoreError(
            f"a worker on {socket.gethostname()} has other grokstore code ({provenance.CODE_SHA256[:12]}, "
            f"and this command has {work.code_sha256[:12]}). Install the same version everywhere."
        )
    deadline, started = time.monotonic() + work.seconds, time.thread_time()
    learner = _learner(work)
    grids = {protocol: set(protocol.evaluations()) for protocol in work.protocols}
    rows: dict[int, list[float]] = {}
    checkpoints: dict[int, Arrays] = {}
    provisional: int | None = None
    while True:
        learner.step()
        epoch = learner.epoch
        due = [protocol for protocol, grid in grids.items() if epoch in grid]
        if (diverged := learner.diverged()) or due:
            if provisional is not None:
                del checkpoints[provisional]
            checkpoints[epoch], provisional = learner.weights(), None
        if diverged:
            break
        if due:
            metrics = _measure(learner, checkpoints[epoch], work.trajectory.config.modulus)
            ended = [protocol for protocol in due if ends(protocol, _history({epoch: _row(metrics)}))[0]]
            if not ended and not any(epoch in protocol.checkpoints for protocol in due):
                provisional = epoch
            elif metrics:
                metrics["attention_entropy"] = learner.attention_entropy()
            rows[epoch] = _row(metrics)
            grids = {protocol: grid for protocol, grid in grids.items() if protocol not in ended}
        if grids.keys().isdisjoint(work.goals) or epoch >= work.max_epochs or time.monotonic() >= deadline:
            break
    _last.learner = (work.copy, epoch, work.engine, work.device), learner
    return Progress(
        epoch,
        diverged,
        _history(rows),
        checkpoints,
        provisional,
        learner.state(),
        provenance.environment(learner.engine, work.device),
        time.thread_time() - started,
    )


def _learner(work: Work) -> Learner:
    key, learner = vars(_last).pop("learner", (None, None))
    if isinstance(learner, Learner) and key == (work.copy, work.epoch, work.engine, work.device):
        return learner
    del learner  # free it before building the next
    (device,) = devices.parse_devices(work.device)
    with _building:
        devices.configure(device)
        return Learner(work.trajectory, work.engine, device, work.state)


def _measure(learner: Learner, weights: Arrays, modulus: int) -> dict[str, float]:
    """Every metric but attention entropy; none at all if the model has diverged."""
    metrics = learner.evaluate()
    if not (math.isfinite(metrics["train_loss"]) and np.isfinite(weights["token.weight"]).all()):
        return {}
    table = xr.DataArray(weights["token.weight"][:modulus], dims=("token", "feature"))
    metrics["effective_dim"] = float(stats.effective_dim(table))
    metrics["fve_top5"] = float(stats.fourier_fve(table))
    return metrics


def _row(metrics: dict[str, float]) -> list[float]:
    return [metrics.get(name, math.nan) for name in METRICS]


def _history(rows: dict[int, list[float]]) -> History:
    values = np.array(list(rows.values()), dtype=np.float64).reshape(-1, len(METRICS))
    return History(np.array(list(rows), dtype=np.int64), values)
