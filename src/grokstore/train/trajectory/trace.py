"""Start a trace, add each slice of training to it, and prepare it for storing."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace

from grokstore.runs import History, Trace
from grokstore.study import Protocol, Status, Trajectory
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.view import BRANCH_EPOCH, view
from grokstore.train.trajectory.work import Progress, Setup, Work

FORK_PREFIX = "fork-"  # of the copy of a trace that is kept for branches to start from, and never continued


def new_trace(trajectory: Trajectory) -> Trace:
    """A trace at epoch 0.

    Its provenance has `segments`, one for each environment that has trained it, and `provisional`, the
    epoch of a checkpoint that is kept only because it is the latest evaluation.
    """
    start = {"segments": [], "seconds": 0.0, "provisional": None}
    return adopted(Trace("", "", 0, False, History.of({}), {}, None, start), trajectory)


def adopted(trace: Trace, trajectory: Trajectory) -> Trace:
    """A new copy of a trajectory, from a trace that is the same as far as it goes."""
    inherited = {key: value for key, value in trace.provenance.items() if key != BRANCH_EPOCH}
    if trajectory.config.branch_epoch is not None:
        inherited[BRANCH_EPOCH] = trajectory.config.branch_epoch
    return replace(trace, trajectory_id=trajectory.id, copy=secrets.token_hex(8), provenance=inherited)


def resumed(trace: Trace, protocols: Iterable[Protocol]) -> Trace:
    """A stored trace with its arrays read, so that later changes to the store cannot reach it.

    The weights of its pause are kept for good if a group has since asked for them.
    """
    if any(trace.provenance["provisional"] in protocol.checkpoints for protocol in protocols):
        trace = replace(trace, provenance={**trace.provenance, "provisional": None})
    state = None if trace.state is None else dict(trace.state)
    return replace(trace, checkpoints=dict(trace.checkpoints), state=state)


def watching(trace: Trace, protocols: Iterable[Protocol]) -> tuple[Protocol, ...]:
    """The protocols under which this trace is complete so far, and not yet finished."""
    views = {protocol: view(trace, protocol) for protocol in protocols}
    return tuple(protocol for protocol, seen in views.items() if seen and not seen.finished)


def next_work(
    trace: Trace,
    trajectory: Trajectory,
    protocols: Iterable[Protocol],
    goals: tuple[Protocol, ...],
    setup: Setup,
    max_epochs: float = math.inf,
    seconds: float = math.inf,
) -> Work:
    """The next slice of a trace. It records for `protocols` and `goals`, and ends when the goals have."""
    recording = watching(trace, dict.fromkeys([*protocols, *goals]))
    metrics = [name for protocol in recording for name in protocol.own_code]
    return Work(
        trajectory=trajectory,
        copy=trace.copy,
        epoch=trace.epoch,
        state=None if trace.state is None else dict(trace.state),
        protocols=recording,
        goals=goals,
        max_epochs=max_epochs,
        seconds=seconds,
        setup=replace(setup, sources=setup.sources.only([*trajectory.config.own_code, *metrics])),
        code_sha256=provenance.CODE_SHA256,
    )


def extended(trace: Trace, progress: Progress) -> Trace:
    """The trace with one more slice of training."""
    checkpoints = dict(trace.checkpoints)
    provisional = trace.provenance["provisional"]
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
            **trace.provenance,
            "segments": segments,
            "seconds": trace.provenance["seconds"] + progress.seconds,
            "provisional": provisional,
        },
    )


def trimmed(trace: Trace, protocols: Iterable[Protocol]) -> Trace:
    """The trace without its optimiser's state, if no protocol could want more even at a longer horizon."""
    views = [view(trace, protocol) for protocol in protocols]
    wanted = any(seen and seen.status in (Status.UNFINISHED, Status.COMPLETE) for seen in views)
    return trace if wanted and not trace.diverged else replace(trace, state=None)
