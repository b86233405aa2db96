"""The six-dimensional cube, built on read from the table of runs."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.core import indexing

from grokstore.runs import History, metric_names
from grokstore.store.cube import gather, settings
from grokstore.store.cube.lazy import Gather, LazyArray
from grokstore.store.measures import with_measures
from grokstore.store.schema.checkpoints import token_table
from grokstore.store.schema.documents import diverged_at, group_horizons, origin_of
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import reading
from grokstore.store.schema.settings import described, params_of
from grokstore.store.selection import by_settings, select
from grokstore.study import Labels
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
    "origin": (object, ""),
}
_READ = (*DIMS, "trajectory_id", "status", "last_epoch", "protocol", "horizon_inferred", "history_sha256")
_OPTIONAL = ("metrics", "params", "diverged_at", "blocks")


class Link(int):
    """An attribute of the cube's `run_id`. It is saved as 1, and knows what each run measured.

    `grokstore.stats` can tell from it which evaluations a selection has hidden, and which values were filled
    in. The ids themselves cannot carry that: with pyarrow installed, xarray makes plain strings of them.
    """

    histories: dict[tuple[str, str], History]  # by run_id and trajectory_id

    def __deepcopy__(self, memo: object) -> "Link":
        return self


def cell_values(run_id: str, document: Document, horizons: Mapping[str, int]) -> dict[str, Any]:
    """`horizons` are those of `group_horizons`, over all the runs of the store."""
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
        "early_stop": document["protocol"].get("early_stop", False),
        "origin": document.get("origin") or origin_of(document).value,
    }


def build_cube(
    path: Path, selection: Mapping[str, Any], *, embeddings: bool, where: Where, text: type = object
) -> xr.Dataset:
    """The selected runs' histories are read now, so later changes to the store cannot reach them.

    With `text=str`, ids and statuses have a fixed width.
    """
    importlib.import_module("grokstore.stats")  # registers `cube.grok`
    keys = [*_READ, *_OPTIONAL, "checkpoints"] if embeddings else [*_READ, *_OPTIONAL]
    meanings: dict[tuple[object, ...], dict[str, Any]] = {}  # few runs differ in what is known of them

    def essentials(run: Document) -> Document:
        params = params_of(run)
        kind = run["config"], bool(run["settings"]), len(params), str(params.get("modulus"))
        if kind not in meanings:
            meanings[kind] = described(run["settings"], params)
        own = {"origin": origin_of(run).value, "described": meanings[kind]}
        return {key: run[key] for key in keys if key in run} | own

    with reading(path) as session:
        stored = session.runs.documents(keep=essentials)
        rows = by_settings(select(stored, selection), [run["described"] for run in stored], where)
        documents = [stored[row] for row in rows]
        run_ids = [session.runs.key(row) for row in rows]
        histories = with_measures(session, run_ids, session.runs.histories(rows, documents))

    axes: dict[str, NDArray[Any]] = {}
    positions = []
    for dim in DIMS:
        labels = np.array([d[dim] for d in documents], str if dim in ("group", "config") else np.int64)
        axes[dim], position = np.unique(labels, return_inverse=True)
        positions.append(position)
    cells = gather.Placement(positions, tuple(map(len, axes.values())))
    grids = {history.epochs.tobytes(): history.epochs for history in histories}
    axes["epoch"] = np.unique(np.concatenate([np.zeros(0, np.int64), *grids.values()]))

    def variable(source: Gather, dtype: DTypeLike, *inner: str) -> xr.Variable:
        dims = (*DIMS, *inner)
        lazy: Any = LazyArray(source, dtype, tuple(len(axes[dim]) for dim in dims))
        data: Any = indexing.CopyOnWriteArray(lazy)
        if not inner:  # small, and read again and again
            data = indexing.MemoryCachedArray(data)  # type: ignore[no-untyped-call]
        return xr.Variable(dims, data)

    variables = {
        name: variable(gather.Metric(cells, histories, axes["epoch"], name), float, "epoch")
        for name in metric_names(name for history in histories for name in history.further_names)
    }
    horizons = group_horizons(stored)
    values = [
        {"present": True, **cell_values(*run, horizons)} for run in zip(run_ids, documents, strict=True)
    ]
    for name, (dtype, empty) in PER_CELL.items():
        per_run = np.array([*(run[name] for run in values), empty], text if dtype is object else dtype)
        variables[name] = variable(gather.PerCell(cells, per_run), per_run.dtype)
    link = variables["run_id"].attrs["linked"] = Link(1)
    link.histories = {
        (run["run_id"], run["trajectory_id"]): each for run, each in zip(values, histories, strict=True)
    }
    if embeddings:
        tables = _token_tables(cells, path, documents)
        axes["checkpoint"] = tables.checkpoints
        axes["token"], axes["feature"] = map(np.arange, tables.table_shape)
        variables["token_embedding"] = variable(tables, np.float32, "checkpoint", "token", "feature")
    by_config: dict[str, list[settings.Values]] = {label: [] for label in axes["config"].tolist()}
    for document in documents:
        by_config[document["config"]].append(document["described"])
    along_config = settings.coordinates(list(map(settings.shared, by_config.values())), variables)
    return xr.Dataset(variables, coords={**axes, **along_config})


def _token_tables(cells: gather.Placement, path: Path, documents: Sequence[Document]) -> gather.TokenTables:
    entries = [
        {
            int(epoch): entry
            for epoch, entry in document["checkpoints"].items()
            if entry["kept"] != "nothing" and entry["tokens_sha256"]
        }
        for document in documents
    ]
    checkpoints = np.array(sorted({epoch for run in entries for epoch in run}), np.int64)
    shapes = [(token_table(entry)[1], entry["tokens_shape"][1]) for run in entries for entry in run.values()]
    shape = max((rows for rows, _ in shapes), default=0), max((width for _, width in shapes), default=0)
    return gather.TokenTables(cells, path, entries, checkpoints, shape)
