"""Retrain a stored run, and say whether it repeats."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.nn.faults import CaptureError
from grokstore.runs import Arrays, Origin, Run, Trace
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.store import Store
from grokstore.study import Config, Protocol, Study, Trajectory, read_study
from grokstore.study.own_code import Sources
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import WorkerLost, local
from grokstore.train.planning.edits import sources_of
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.trace import extended, new_trace, next_work
from grokstore.train.trajectory.view import view
from grokstore.train.trajectory.work import Setup


@dataclass(frozen=True)
class Replay:
    """Whether a run repeated, and a sentence that says so."""

    repeats: bool
    message: str


def replay(store: Store, run_id: str, study: Path | None = None) -> Replay:
    """Train the run again on its own engines and kind of device, up to the first difference."""
    run = store.records.get_run(run_id)
    if run.origin != Origin.TRAINED:
        raise GrokstoreError(f"{run.labels} was {run.origin}, so there is nothing to retrain")
    last = run.history.last_epoch
    if not last:
        raise GrokstoreError(f"{run.labels} has no evaluation yet, so there is nothing to compare")
    trajectory = Trajectory(Config(**run.settings), run.labels.seed, run.labels.partition, run.labels.depth)
    protocol = Protocol.of(run.protocol)
    sources = _trusted_sources(run, trajectory.config, protocol, study)
    try:
        trace = _retrain(run, trajectory, protocol, sources)
    except (WorkerLost, CaptureError) as error:
        raise GrokstoreError(f"cannot retrain {run.labels}: {error}") from None

    seen = view(trace, protocol)
    if (differs := run.history.first_difference((seen or trace).history)) is not None:
        finding = f"its history first differs at epoch {differs:,}"
    elif not seen or (seen.history.last_epoch, seen.status) != (last, run.status):
        finding = f"it ended differently, at epoch {trace.epoch:,}"
    elif changed := _changed_checkpoints(store.manifest(run_id)["checkpoint_sha256"], trace.checkpoints):
        finding = f"its weights differ at epoch {changed[0]:,}"
    else:
        return Replay(True, f"{run.labels} repeats bit for bit, to epoch {last:,}.")
    cause = _cause(run.provenance, trace.provenance["segments"][0], trajectory.config.branch_epochs)
    return Replay(False, f"{run.labels} does not repeat: {finding}. {cause}")


def _trusted_sources(run: Run, config: Config, protocol: Protocol, study: Path | None) -> Sources:
    """The run's own code and data, which the study file must name too."""
    file = read_study(study) if study else Study({}, {})
    cells = [cell for group in file.groups.values() for cell in group.cells()]
    names = [*config.own_code, *protocol.own_code]
    trusted = {name for cell in cells for name in cell.own_code}
    for name in names:
        if name not in trusted:
            raise GrokstoreError(
                f"{run.labels} runs the code {name}. Give the study file that names it, with --study."
            )
    named = {part.data_sha256 for cell in cells for part in cell.config.ancestry}
    for part in config.ancestry:
        if part.has_own_data and part.data_sha256 not in named:
            raise GrokstoreError(
                f"{run.labels} was trained on {part.dataset}. Give a study file that names that data, "
                "unchanged, with --study."
            )
    return sources_of(names, study, file.data_files)


def _retrain(run: Run, trajectory: Trajectory, protocol: Protocol, sources: Sources) -> Trace:
    """A new trace, as far as the run's last epoch or its first difference from the run."""
    last = run.history.last_epoch
    segments = {0: run.provenance}  # by their first epoch
    segments |= {segment["from_epoch"]: segment for segment in run.provenance.get("resumed_with", [])}
    trace = new_trace(trajectory)
    executor = local.LocalExecutor(1, devices.parse_devices(run.provenance["device"]))
    with contextlib.closing(executor), Display(quiet=False, overall=False) as display:
        display.start(trace, run.labels, last)
        while trace.epoch < last:
            segment = segments[max(start for start in segments if start <= trace.epoch)]
            end = min((start for start in segments if start > trace.epoch), default=last)
            same_device = segment["device"] == run.provenance["device"]
            engine = segment["engine"] if same_device else "auto"
            setup = Setup(engine, sources=sources, graphs=segment.get("route") == "graph")
            work = next_work(trace, trajectory, (), (protocol,), setup, end, executor.slice_seconds)
            trace = extended(trace, executor.submit(0, work).result())
            display.update(trace)
            seen = view(trace, protocol)
            if not seen or seen.finished or run.history.first_difference(seen.history) is not None:
                break
    return trace


def _cause(then: Mapping[str, Any], now: Mapping[str, Any], branch_epochs: list[int]) -> str:
    """What has changed since the run was trained, the likeliest cause first."""
    causes = provenance.changes(then, now)
    causes += [
        f"it was resumed at epoch {part['from_epoch']:,} on other code or hardware"
        for part in then.get("resumed_with", [])
        if part["from_epoch"] not in branch_epochs
    ][:1]
    if then["code_sha256"] != now["code_sha256"] and now["engine"] != "plain":  # whose bits never change
        causes.append(
            f"grokstore's code has changed, and with it perhaps the {now['engine']} engine's rounding"
        )
    if not causes:
        return "Its manifest names nothing that would round differently here."
    return f"What changed: {'; '.join(causes)}. Across such changes only distributions repeat."


def _changed_checkpoints(hashes: Mapping[str, str], retrained: Mapping[int, Arrays]) -> list[int]:
    """The epochs whose retrained weights differ from the stored hashes, which a slim store has too."""
    return [
        epoch
        for epoch, weights in sorted(retrained.items())
        if str(epoch) in hashes and hashes[str(epoch)] != arrays_hash(weights)
    ]
