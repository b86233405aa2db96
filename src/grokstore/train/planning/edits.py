"""Keep the runs of two versions of the user's code apart, unless the user vouches that they are alike."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from grokstore.errors import GrokstoreError
from grokstore.runs import Origin, Trace
from grokstore.store.store import Store
from grokstore.study import Cell, Config, Protocol, own_code
from grokstore.study.own_code import Sources
from grokstore.train.planning.plan import Plan
from grokstore.train.trajectory.provenance import VOUCHED


def sources_of(
    names: Iterable[str], study: str | os.PathLike[str] | None, data_files: Mapping[str, str] | None = None
) -> Sources:
    """The modules behind these names, looked for first beside the study file."""
    folder = None if study is None else str(Path(study).expanduser().resolve().parent)
    return replace(own_code.find_sources(names, folder), data_files=data_files or {})


def _known_by_name(config: Config, protocol: Protocol) -> set[str]:
    """A run's own code, less the function that makes its data: an id knows that by its result."""
    return {*config.own_code, *protocol.own_code} - {part.dataset for part in config.ancestry}


def changed_modules(environment: Mapping[str, Any], sources: Sources) -> dict[str, str]:
    """The modules whose source is not what it was in a stored environment, each with its hash there."""
    then = environment.get("modules", {})
    return {module: digest for module, digest in then.items() if sources.hashes.get(module, digest) != digest}


class CodeVersions:
    """Checks that whatever is stored of a "module:name" was trained with its present source.

    A run's id knows such a name, and not what it computes. So after an edit, old results would be taken
    for the new code's, or pooled with them.

    Args:
        sources: The present source of the cells' code. A module that it lacks is not checked.
        vouching: Whether the user says that the edits change nothing.
    """

    def __init__(self, sources: Sources, vouching: bool) -> None:
        self._sources = sources
        self._vouching = vouching
        self._alike: dict[str, set[str]] = defaultdict(set)  # by name: hashes that are as good as the present
        self._unrecorded: dict[str, set[str]] = {}  # the names that are newly vouched for, by run_id

    def check_store(self, store: Store, cells: Sequence[Cell]) -> None:
        """Refuse if any stored run, under any label, had another version of these cells' code."""
        if not self._sources.hashes:
            return
        asked = {name for cell in cells for name in _known_by_name(cell.config, cell.protocol)}
        relevant = []
        for run_id, run in store.records.index().items():
            if run.origin == Origin.TRAINED:
                used = _known_by_name(Config(**run.settings), Protocol.of(run.protocol))
                if names := asked.intersection(used):
                    relevant.append((run.labels, names, store.manifest(run_id)))
        for _, _, manifest in relevant:
            self._learn(manifest)
        for labels, names, manifest in relevant:
            environments = [manifest, *manifest.get("resumed_with", [])]
            if self._check(str(labels), names, environments) and self._vouching:
                self._unrecorded[labels.run_id] = names

    def record_vouching(self, store: Store) -> None:
        """Write what the user has vouched for into the manifests of the runs that had the older source."""
        if not self._unrecorded:
            return
        with store.transaction():
            for run_id in store.records.index(self._unrecorded):
                run = store.records.get_run(run_id)
                provenance = self._with_record(run.provenance, self._unrecorded[run_id])
                store.records.put_run(replace(run, provenance=provenance))

    def admitted(self, plan: Plan) -> Plan:
        """The plan, if its stored traces had the present code. Those that cells are cut from are stamped."""
        if not self._sources.hashes:
            return plan
        continued = [(cell, job.trace) for job in plan.jobs for cell in job.cells if job.trace]
        for cell, trace in [*plan.covered, *plan.begun, *continued]:
            self._learn(trace.provenance)
            names = _known_by_name(cell.config, cell.protocol)
            self._check(str(cell.labels), names, trace.provenance["segments"])
        return replace(
            plan,
            covered=[(cell, self.stamped(trace, [cell])) for cell, trace in plan.covered],
            begun=[(cell, self.stamped(trace, [cell])) for cell, trace in plan.begun],
        )

    def stamped(self, trace: Trace, cells: Iterable[Cell]) -> Trace:
        """The trace with a record of the edits to these cells' code that were vouched for."""
        names = {name for cell in cells for name in cell.own_code}
        return replace(trace, provenance=self._with_record(trace.provenance, names))

    def _with_record(self, provenance: Mapping[str, Any], names: set[str]) -> Mapping[str, Any]:
        earlier = provenance.get(VOUCHED, {})
        vouched = {
            name: sorted(self._alike[name] | self._present(name)) for name in names if self._alike[name]
        }
        return {**provenance, VOUCHED: {**earlier, **vouched}} if vouched else provenance

    def _present(self, name: str) -> set[str]:
        return set(self._sources.only([name]).hashes.values())

    def _learn(self, provenance: Mapping[str, Any]) -> None:
        """Take over what was vouched for before, if that was about the present source."""
        for name, hashes in provenance.get(VOUCHED, {}).items():
            present = self._present(name)
            if present and present <= set(hashes):
                self._alike[name] |= set(hashes) - present

    def _check(self, subject: str, names: Iterable[str], environments: Sequence[Mapping[str, Any]]) -> bool:
        """Refuse an edit that nobody has vouched for. Returns whether there was any edit."""
        edited = False
        for name in sorted(names):
            for environment in environments:
                for module, digest in changed_modules(environment, self._sources.only([name])).items():
                    edited = True
                    if self._vouching:
                        self._alike[name].add(digest)
                    elif digest not in self._alike[name]:
                        raise GrokstoreError(
                            f"{subject} was trained with another version of the module {module!r}, so "
                            f"{name} may now compute something else. If it does, give it a new name, drop "
                            "the old runs or use another store. If it does not, pass --harmless-edit."
                        )
        return edited
