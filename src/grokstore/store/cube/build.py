"""The six-dimensional cube, built on read from the table of runs."""

import importlib
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from grokstore.runs import History
from grokstore.sparse.lazy import Gather, lazy_variable
from grokstore.sparse.placement import PerCell, Placement
from grokstore.store.cube import fourier, settings
from grokstore.store.cube.histories import history_variables
from grokstore.store.cube.tables import TokenTables
from grokstore.store.measures import with_measures
from grokstore.store.schema.checkpoints import token_table
from grokstore.store.schema.documents import diverged_at, group_horizons, origin_of
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import reading
from grokstore.store.schema.settings import described, params_of
from grokstore.store.selection import by_settings, select
from grokstore.study import Labels
from grokstore.study.cell import THRESHOLD
from grokstore.study.where import Where

DIMS = Labels._fields
PER_CELL: dict[str, tuple[DTypeLike, object]] = {  # the type, and the value of an empty cell
    "present": (bool, False),
    "run_id": (object, ""),
    "trajectory_id": (object, ""),
    "status": (object, ""),
    "last_epoch": (float, np.nan),
    "diverged_at": (float, np.nan),
    "horizon": (float, np.nan),
    "horizon_inferred": (bool, False),
    "early_stop": (bool, False),
    "group_threshold": (float, np.nan),
    "origin": (object, ""),
}
_READ = (*DIMS, "trajectory_id", "status", "last_epoch", "protocol", "horizon_inferred", "history_sha256")
_OPTIONAL = ("metrics", "params", "diverged_at", "blocks")


def cell_values(run_id: str, document: Document, horizons: Mapping[str, int]) -> dict[str, Any]:
    """The cube's variables that have one value for each run, for this run.

    `horizons` are those of `group_horizons`, over all the runs of the store.
    """
    diverged = diverged_at(document)
    inferred = document["horizon_inferred"]
    return {
        "run_id": run_id,
        "trajectory_id": document["trajectory_id"],
        "status": document["status"],
        "last_epoch": document["last_epoch"],
        "diverged_at": np.nan if diverged is None else diverged,
        "horizon": horizons[document["group"]] if inferred else document["protocol"]["horizon"],
        "horizon_inferred": inferred,
        "early_stop": bool(document["protocol"].get("early_stop", False)),
        "group_threshold": document["protocol"].get("threshold", THRESHOLD),
        "origin": document.get("origin") or origin_of(document).value,
    }


def build_cube(
    path: Path, selection: Mapping[str, Any], *, embeddings: bool, where: Where, text: type = object
) -> xr.Dataset:
    """The cube of the selected runs of a store.

    The selected runs' histories are read now, so later changes to the store cannot reach them.

    With `text=str`, ids and statuses have a fixed width.
    """
    importlib.import_module("grokstore.stats")  # registers `cube.grok`
    documents, histories, values = _read(path, selection, where, embeddings)
    axes: dict[Hashable, NDArray[Any]] = {}
    positions = []
    for dim in DIMS:
        labels = np.array([run[dim] for run in documents], str if dim in ("group", "config") else np.int64)
        axes[dim], position = np.unique(labels, return_inverse=True)
        positions.append(position)
    cells = Placement(positions, tuple(map(len, axes.values())))
    histories, grids = _sharing_grids(histories)
    axes["epoch"] = np.unique(np.concatenate([np.zeros(0, np.int64), *grids]))

    def variable(source: Gather, dtype: DTypeLike, *inner: str) -> xr.Variable:
        sizes: dict[Hashable, int] = {dim: len(axes[dim]) for dim in (*DIMS, *inner)}
        return lazy_variable(source, dtype, sizes, cached=not inner)  # those are small, and read often

    sources = history_variables(cells, histories, axes["epoch"], [run["diverged_at"] for run in values])
    variables = {name: variable(source, float, "epoch") for name, source in sources.items()}
    for name, (dtype, empty) in PER_CELL.items():
        per_run = np.array([*(run[name] for run in values), empty], text if dtype is object else dtype)
        variables[name] = variable(PerCell(cells, per_run), per_run.dtype)
    by_config: dict[str, list[Document]] = {label: [] for label in axes["config"].tolist()}
    for document in documents:
        by_config[document["config"]].append(document)
    configs = [settings.shared([run["described"] for run in runs]) for runs in by_config.values()]
    coords: dict[str, Any] = settings.coordinates(configs, variables)
    if embeddings:
        tables = TokenTables.of(cells, path, documents)
        tokens, features = tables.table_shape
        axes |= {"checkpoint": tables.checkpoints, "token": np.arange(tokens), "feature": np.arange(features)}
        variables["token_embedding"] = variable(tables, np.float32, "checkpoint", "token", "feature")
        phases = [fourier.token_phases(_token_order(runs), tokens) for runs in by_config.values()]
        coords["token_phase"] = (("config", "token"), np.reshape(phases, (len(by_config), tokens)))
    return xr.Dataset(variables, coords={**axes, **coords})


def _read(
    path: Path, selection: Mapping[str, Any], where: Where, embeddings: bool
) -> tuple[list[Document], list[History], list[dict[str, Any]]]:
    """For each selected run: what the cube needs of its record, its history, and its values of `PER_CELL`."""
    keys = [*_READ, *_OPTIONAL, "checkpoints"] if embeddings else [*_READ, *_OPTIONAL]
    shared: dict[tuple[object, ...], Document] = {}  # few runs differ in what is known of them

    def essentials(run: Document) -> Document:
        origin = origin_of(run).value
        params = params_of(run)
        kind = run["config"], origin, len(params), str(params.get("modulus"))
        if kind not in shared:
            known = described(run["settings"], params)
            natural = fourier.in_natural_order(known, origin)
            shared[kind] = {"origin": origin, "described": known, "natural_order": natural}
        return {key: run[key] for key in keys if key in run} | shared[kind]

    with reading(path) as session:
        stored = session.runs.documents(keep=essentials)
        rows = by_settings(select(stored, selection), [run["described"] for run in stored], where)
        documents = [stored[row] for row in rows]
        run_ids = [session.runs.key(row) for row in rows]
        histories = with_measures(session, run_ids, session.runs.histories(rows, documents))
    horizons = group_horizons(stored)
    values = [
        {"present": True, **cell_values(*run, horizons)} for run in zip(run_ids, documents, strict=True)
    ]
    shown = [
        history if document["natural_order"] else fourier.named_by_order(history)
        for document, history in zip(documents, histories, strict=True)
    ]
    return documents, shown, values


def _sharing_grids(histories: Sequence[History]) -> tuple[list[History], list[NDArray[np.int64]]]:
    """The histories with one array for each distinct grid of epochs, and those arrays."""
    grids: dict[bytes, NDArray[np.int64]] = {}
    shared = []
    for history in histories:
        key = history.epochs.tobytes()
        if key not in grids:
            grids[key] = np.frombuffer(key, np.int64)
        shared.append(History(grids[key], history.values, history.names))
    return shared, list(grids.values())


def _token_order(runs: Sequence[Document]) -> NDArray[np.int64] | None:
    """The Fourier order of one config's token tables, if it is known and the same for all of them."""
    entries = [
        (run, entry) for run in runs for entry in run["checkpoints"].values() if entry["tokens_sha256"]
    ]
    sizes = {token_table(entry).symbols for _, entry in entries}
    if len(sizes) != 1 or any("modulus" not in run["described"] for run, _ in entries):
        return None
    first = entries[0][0]
    return fourier.token_order(first["described"], first["origin"], sizes.pop())
