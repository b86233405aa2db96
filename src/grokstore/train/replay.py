"""Retrain a stored run, and say whether it repeats."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.runs import Arrays, Origin
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.store import Store
from grokstore.study import Config, Protocol, Study, Trajectory, read_study
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import LocalExecutor, WorkerLost
from grokstore.train.preflight import sources_of
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.loop import work_on
from grokstore.train.trajectory.trace import extended, new_trace
from grokstore.train.trajectory.view import view


@dataclass(frozen=True)
class Replay:
    repeats: bool
    message: str


def replay(store: Store, run_id: str, study: Path | None = None) -> Replay:
    """Train the run again on its own engine and kind of device, up to the first difference."""
    run = store.records.get_run(run_id)
    if run.origin != Origin.TRAINED:
        raise GrokstoreError(f"{run.labels} was {run.origin}, so there is nothing to retrain")
    trajectory = Trajectory(Config(**run.settings), *run.labels[2:])
    protocol = Protocol.of(run.protocol)
    file = read_study(study) if study else Study({}, {})
    cells = [cell for group in file.groups.values() for cell in group.cells()]
    names = [*trajectory.config.own_code, *protocol.own_code]
    if not {name for cell in cells for name in cell.own_code}.issuperset(names):
        raise GrokstoreError(
            f"{run.labels} runs the code {names[0]}. Give the study file that names it, with --study."
        )
    if trajectory.config.has_own_data and trajectory.config.data_sha256 not in {
        cell.config.data_sha256 for cell in cells
    }:
        raise GrokstoreError(
            f"{run.labels} was trained on {trajectory.config.dataset}. Give a study file that names that "
            "data, unchanged, with --study."
        )
    last, sources = run.history.last_epoch, sources_of(names, study, file.data_files)
    executor = LocalExecutor(1, devices.parse_devices(run.provenance["device"]))
    trace, differs = new_trace(trajectory), None
    try:
        with Display(quiet=False, overall=False) as display:
            display.start(trace, run.labels, last)
            while (seen := view(trace, protocol)) and not seen.finished and trace.epoch < last:
                work = work_on(
                    trace,
                    trajectory,
                    (),
                    (protocol,),
                    max_epochs=last,
                    seconds=executor.slice_seconds,
                    engine=run.provenance["engine"],
                    sources=sources,
                )
                trace = extended(trace, executor.submit(0, work).result())
                display.update(trace)
                now = view(trace, protocol)
                if (differs := run.history.first_difference((now or trace).history)) is not None:
                    break
    except WorkerLost as error:
        raise GrokstoreError(f"cannot retrain {run.labels}: {error}") from None
    finally:
        executor.close()

    if differs is not None:
        finding = f"its history first differs at epoch {differs:,}"
    elif not seen or (seen.history.last_epoch, seen.status) != (last, run.status):
        finding = f"it ended differently, at epoch {trace.epoch:,}"
    elif changed := _changed_checkpoints(store.manifest(run_id)["checkpoint_sha256"], trace.checkpoints):
        finding = f"its weights differ at epoch {changed[0]:,}"
    else:
        return Replay(True, f"{run.labels} repeats bit for bit, to epoch {last:,}.")
    cause = _cause(run.provenance, trace.provenance["segments"][0])
    return Replay(False, f"{run.labels} does not repeat: {finding}. {cause}")


def _cause(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """What has changed since the run was trained, the likeliest cause first."""
    causes = provenance.differences(then, now)
    causes += [
        f"it was resumed at epoch {part['from_epoch']:,} on other code or hardware"
        for part in then.get("resumed_with", [])[:1]
    ]
    if then["code_sha256"] != now["code_sha256"] and now["engine"] != "plain":  # whose bits never change
        causes.append(
            f"grokstore's code has changed, and with it perhaps the {now['engine']} engine's rounding"
        )
    if not causes:
        return "Its manifest names nothing that would round differently here."
    return f"What changed: {'; '.join(causes)}. Across such changes only distributions repeat."


def _changed_checkpoints(hashes: Mapping[str, str], retrained: Mapping[int, Arrays]) -> list[int]:
    """By hash, which a slim store has too."""
    return [
        epoch
        for epoch, weights in sorted(retrained.items())
        if str(epoch) in hashes and hashes[str(epoch)] != arrays_hash(weights)
    ]
