"""Start a trace, add each slice of training to it, and prepare it for storing."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from grokstore.runs import Arrays, History, Trace
from grokstore.study import Protocol, Status, Trajectory
from grokstore.train.trajectory.view import view


@dataclass(frozen=True)
class Progress:
    """What one slice of work added to a trace."""

    epoch: int
    diverged: bool
    history: History
    checkpoints: dict[int, Arrays]
    provisional: int | None  # a checkpoint that is there only because it is the latest evaluation
    state: Arrays
    environment: Mapping[str, Any]
    seconds: float
    notices: tuple[str, ...]  # for the user: each fast path that failed its check


def new_trace(trajectory: Trajectory) -> Trace:
    provenance = {"segments": [], "seconds": 0.0, "provisional": None}
    return Trace(trajectory.id, secrets.token_hex(8), 0, False, History.of({}), {}, None, provenance)


def in_memory(trace: Trace) -> Trace:
    """A stored trace with its arrays read, so that later changes to the store cannot reach it."""
    state = None if trace.state is None else dict(trace.state)
    return replace(trace, checkpoints=dict(trace.checkpoints), state=state)


def watching(trace: Trace, protocols: Iterable[Protocol]) -> tuple[Protocol, ...]:
    """The protocols under which this trace is complete so far, and not yet finished."""
    views = {protocol: view(trace, protocol) for protocol in protocols}
    return tuple(protocol for protocol, seen in views.items() if seen and not seen.finished)


def extended(trace: Trace, progress: Progress) -> Trace:
    """The trace with one more slice of training."""
    checkpoints, provisional = dict(trace.checkpoints), trace.provenance["provisional"]
    if progress.checkpoints:
        checkpoints.pop(provisional, None)
        provisional = progress.provisional
    segments = list(trace.provenance["segments"])
    if not segments or segments[-1] != {**progress.environment, "from_epoch": segments[-1]["from_epoch"]}:
        segments.append({**progress.environment, "from_epoch": trace.epoch})
    return replace(
        trace,
        epoch=progress.epoch,
        diverged=progress.diverged,
        history=trace.history.updated(progress.history),
        checkpoints=checkpoints | progress.checkpoints,
        state=progress.state,
        provenance={
            "segments": segments,
            "seconds": trace.provenance["seconds"] + progress.seconds,
            "provisional": provisional,
        },
    )


def trimmed(trace: Trace, protocols: Iterable[Protocol]) -> Trace:
    """The trace without its Adam moments, if no protocol could want more even at a longer horizon."""
    views = [view(trace, protocol) for protocol in protocols]
    wanted = any(seen and seen.status in (Status.UNFINISHED, Status.COMPLETE) for seen in views)
    return trace if wanted and not trace.diverged else replace(trace, state=None)
