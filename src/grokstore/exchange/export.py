"""Writing a selection of a store to files, without harming any file that is there."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import h5py

from grokstore.errors import GrokstoreError, StoreError
from grokstore.exchange.exporting import tables
from grokstore.exchange.exporting.checkpoint import write_checkpoint
from grokstore.exchange.exporting.netcdf import write_netcdf
from grokstore.exchange.exporting.selected import read_selected
from grokstore.exchange.exporting.tensorboard import export_tensorboard
from grokstore.files import replacing
from grokstore.store.disk import transaction
from grokstore.store.schema.session import MARK, reading
from grokstore.store.store import Store

_STDOUT = Path("-")
_CSV = ("runs", "histories", "outcomes")


def export(
    store: Store,
    targets: Mapping[str, Path],
    selection: Mapping[str, Any],
    *,
    run_id: str | None = None,
    epoch: int | None = None,
    embeddings: bool = False,
    follow: bool = False,
    force: bool = False,
) -> None:
    """Write each kind of export that `targets` names: those of `_writer`, "slim" and "tensorboard"."""
    selection = {name: values for name, values in selection.items() if values}
    _check_options(targets, bool(selection or run_id), epoch, embeddings, follow)
    files = {kind: path for kind, path in targets.items() if kind != "tensorboard"}
    _check_targets(files, force)
    if run_id is not None:
        if selection:
            raise GrokstoreError("Select by --run or by labels, not both.")
        selection = store.records.get_run(run_id).labels._asdict()
    with reading(store.path):  # one lock, so that all files show the same runs
        if targets.keys() - {"slim"} and not follow and not store.records.index():
            raise StoreError(f"{store.path} has no runs to export. `grokstore train` or `import` adds some.")
        writers = {
            kind: _writer(kind, store, selection, epoch, embeddings) for kind in files.keys() - {"slim"}
        }
    for kind, path in files.items():
        if path == _STDOUT:
            writers[kind](sys.stdout.buffer)
            continue
        if kind == "slim":
            store.export_slim(path)
        else:
            _write(path, writers[kind], force)
        print(f"Wrote {str(path)!r} ({path.stat().st_size:,} bytes).", file=sys.stderr)
    if "tensorboard" in targets:
        export_tensorboard(store.path, selection, targets["tensorboard"], follow=follow)


def _writer(
    kind: str, store: Store, selection: Mapping[str, Any], epoch: int | None, embeddings: bool
) -> Callable[[BinaryIO], None]:
    """Read what an export needs, and give the function that writes it."""
    if kind == "histories":
        return partial(tables.write_histories, read_selected(store.path, selection))
    if kind == "outcomes":
        return partial(tables.write_outcomes, store.cube(**selection))
    if kind == "netcdf":
        cube = store.cube(**selection, embeddings=embeddings)
        return partial(write_netcdf, cube, read_selected(store.path, selection))
    runs = store.runs(**selection)
    if kind == "runs":
        return partial(tables.write_runs, runs)
    if len(runs) > 1:
        raise GrokstoreError(
            f"A checkpoint belongs to one run, and {len(runs):,} are selected. Narrow them with "
            "--group, --config, --seed, --partition and --depth, or give --run RUN_ID."
        )
    return partial(write_checkpoint, store, runs["run_id"].iloc[0], epoch)


def _check_options(
    targets: Mapping[str, Path], selects: bool, epoch: int | None, embeddings: bool, follow: bool
) -> None:
    if not targets:
        raise GrokstoreError(
            "Say what to export: --netcdf, --runs, --histories, --outcomes, --checkpoint, --tensorboard or "
            "--slim."
        )
    if "slim" in targets and selects:
        raise GrokstoreError("--slim copies every run. Leave the selection out, and drop runs from the copy.")
    if epoch is not None and "checkpoint" not in targets:
        raise GrokstoreError("--epoch chooses a checkpoint. Add --checkpoint FILE, or leave it out.")
    if embeddings and "netcdf" not in targets:
        raise GrokstoreError("--embeddings adds token tables to netCDF. Add --netcdf FILE, or leave it out.")
    folder = targets.get("tensorboard")
    if follow and folder is None:
        raise GrokstoreError("--follow keeps TensorBoard current. Add --tensorboard DIR, or leave it out.")
    if folder is not None and (folder == _STDOUT or (folder.exists() and not folder.is_dir())):
        raise GrokstoreError(f"--tensorboard needs a folder, which {folder} is not.")


def _check_targets(targets: Mapping[str, Path], force: bool) -> None:
    if len({os.path.realpath(path) for path in targets.values()}) < len(targets):
        raise GrokstoreError("Two exports are given the same file. Name another for each.")
    for kind, path in targets.items():
        if path == _STDOUT:
            if kind not in _CSV:
                raise GrokstoreError(f"--{kind} needs a file; only the CSV exports can print.")
        elif not path.parent.is_dir():
            raise GrokstoreError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        elif path.exists():
            if not path.is_file():
                raise GrokstoreError(f"{path} is a directory or a device. Name a file.")
            if _may_be_a_store(path):
                raise GrokstoreError(f"{path} is a store, which export never overwrites. Name another file.")
            if kind == "slim":
                raise GrokstoreError(f"{path} exists. Name another file, or remove it first.")
            if not force:
                raise GrokstoreError(f"{path} exists. Name another file, or pass --force to replace it.")


def _may_be_a_store(path: Path) -> bool:
    """Whether a file is a store, or HDF5 that cannot be opened and so may be one worth rescuing."""
    if not h5py.is_hdf5(path):
        return False
    with suppress(StoreError, OSError, RuntimeError, KeyError), transaction.reading(path) as file:
        return MARK in file.attrs
    return True


def _write(path: Path, write: Callable[[BinaryIO], None], force: bool) -> None:
    """The file appears whole or not at all."""
    try:
        with replacing(path) as out:
            write(out)
            _check_targets({"file": path}, force)  # writing may have taken long
    except OSError as error:
        raise GrokstoreError(f"Cannot write {path}: {error.strerror}.") from error
