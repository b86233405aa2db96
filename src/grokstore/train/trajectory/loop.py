"""One run's loop, as a pure function that advances it by a slice of time. Workers run nothing else."""

import contextlib
import math
import socket
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.nn.learner import Learner
from grokstore.runs import Arrays, History, Trace
from grokstore.study import Protocol, Trajectory, own_code
from grokstore.study.own_code import Sources
from grokstore.study.token_table import find_token_table
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.trace import Progress, watching
from grokstore.train.trajectory.view import defers_entropy, ends, trace_columns

STRIDE_SECONDS = 0.25  # between looks at the clock and at the loss

_last = threading.local()  # the learner of this thread's previous slice, to save rebuilding it


class OutOfMemory(GrokstoreError):
    """A card had no room for a run."""


@dataclass(frozen=True)
class Work:
    """A slice of training, as it is sent to a worker."""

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
    sources: Sources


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
    sources: Sources | None = None,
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
        (sources or Sources()).only(
            [*trajectory.config.own_code, *(n for each in recording for n in each.own_code)]
        ),
    )


def advance(work: Work) -> Progress:
    """Make at least one update, and go on until the time is up or the requested runs have ended."""
    if work.code_sha256 != provenance.CODE_SHA256:
        raise GrokstoreError(
            f"a worker on {socket.gethostname()} has other grokstore code ({provenance.CODE_SHA256[:12]}, "
            f"and this command has {work.code_sha256[:12]}). Install the same version everywhere."
        )
    deadline, started = time.monotonic() + work.seconds, time.monotonic()
    own_code.adopt(work.sources)
    with _naming_a_full_card(work.device), contextlib.ExitStack() as finish:
        learner = _learner(work)
        finish.callback(learner.close)
        grids = {protocol: protocol.evaluations() for protocol in work.protocols}
        rows: dict[int, dict[str, float]] = {}
        checkpoints: dict[int, Arrays] = {}
        provisional: int | None = None
        defers = work.device == "cpu" and defers_entropy(learner.config)
        while True:
            upcoming = {protocol: grid[bisect_right(grid, learner.epoch)] for protocol, grid in grids.items()}
            most = int(min([work.max_epochs, *upcoming.values()])) - learner.epoch
            learner.step(most, min(STRIDE_SECONDS, deadline - time.monotonic()))
            epoch = learner.epoch
            due = [protocol for protocol, evaluation in upcoming.items() if evaluation == epoch]
            if (diverged := learner.diverged()) or due:
                if provisional is not None:
                    del checkpoints[provisional]
                checkpoints[epoch], provisional = learner.weights(), None
            if due and not diverged:
                metrics = measure(learner, checkpoints[epoch])
                ended = [protocol for protocol in due if ends(protocol, History.of({epoch: metrics}))[0]]
                if not ended and not any(epoch in protocol.checkpoints for protocol in due):
                    provisional = epoch
                # A CPU leaves a provisional checkpoint's entropy until the run is stored.
                if metrics and (provisional is None or not defers):
                    metrics["attention_entropy"] = learner.attention_entropy()
                for name in sorted(
                    {name for protocol in due for name in protocol.metrics} if metrics else ()
                ):
                    metrics |= trace_columns(name, learner.measure(name))
                rows[epoch] = metrics
                grids = {protocol: grid for protocol, grid in grids.items() if protocol not in ended}
            finished = diverged or grids.keys().isdisjoint(work.goals)
            if finished or epoch >= work.max_epochs or time.monotonic() >= deadline:
                break
        progress = Progress(
            epoch,
            diverged,
            History.of(rows),
            checkpoints,
            provisional,
            learner.state(),
            provenance.environment(learner.engine, learner.route, work.device)
            | ({"modules": dict(work.sources.hashes)} if work.sources.hashes else {}),
            time.monotonic() - started,
            tuple(learner.notices),
        )
        if not finished:
            finish.pop_all()
            _last.learner = (work.copy, epoch, work.engine, work.device), learner
        return progress


@contextlib.contextmanager
def _naming_a_full_card(device: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if device != "cpu" and devices.out_of_memory(error):
            raise OutOfMemory(f"{device} is out of memory") from None
        raise


def _learner(work: Work) -> Learner:
    key, learner = vars(_last).pop("learner", (None, None))
    if isinstance(learner, Learner):
        if key == (work.copy, work.epoch, work.engine, work.device):
            return learner
        learner.close()
    return new_learner(work.trajectory, work.engine, work.device, work.state)


def new_learner(trajectory: Trajectory, engine: str, device: str, state: Arrays | None = None) -> Learner:
    """A learner, in a process that is set up for repeatable runs."""
    device = devices.parse_devices(device)[0]  # a cluster's worker is told just "cuda"
    devices.configure(device)
    return Learner(trajectory, engine, device, state)


def measure(learner: Learner, weights: Arrays) -> dict[str, float]:
    """Every metric but attention entropy; none at all if the model has diverged."""
    metrics = learner.evaluate()
    if not math.isfinite(metrics["train_loss"]):
        return {}
    if place := find_token_table(learner.config, weights, learner.shape):
        if not np.isfinite(weights[place.name]).all():
            return {}
        numbers = xr.DataArray(place.cut_from(weights[place.name]), dims=("token", "feature"))
        metrics["effective_dim"] = float(stats.effective_dim(numbers))
        metrics["fve_top5"] = float(stats.fourier_fve(numbers)) if learner.config.modular else math.nan
    return metrics
