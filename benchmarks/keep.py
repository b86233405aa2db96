"""Keep a batch's runs in a folder that can be committed, without stopping its training.

    python benchmarks/keep.py runs.h5 pending --every 600

Finished runs that neither the folder nor the shipped replication has go to a new slim store, NAME-N.slim.h5.
The runs in flight, as of their last snapshots, replace the full store NAME.in-flight.h5, which goes once none
is left. NAME is the store's own. To go on elsewhere, merge the folder's stores and train again.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.store.disk.transaction import snapshots, work_folder
from grokstore.train.execution.display import Display
from grokstore.train.execution.recovery import recover_all


def with_snapshots(store: Path, copy: Path) -> grokstore.Store:
    """A copy of a store, with what its training has done since the last commit."""
    work_folder(copy).mkdir()
    # Snapshots first: a run that ends meanwhile loses its snapshot, and is then in the store.
    for snapshot in snapshots(store).values():
        with suppress(FileNotFoundError):
            shutil.copy(snapshot, work_folder(copy))
    whole = grokstore.open(copy, "a")
    whole.merge(store)
    recover_all(whole, Display(quiet=True))
    return whole


def only(whole: grokstore.Store, run_ids: Collection[str], path: Path) -> grokstore.Store:
    shutil.copy(whole.path, path)
    part = grokstore.open(path, "a")
    if others := set(part.runs().run_id) - set(run_ids):
        part.drop(run_id=others)
    return part


def keep(store: Path, folder: Path, token_tables: Collection[str] = ("representation",)) -> str:
    """Write the two kinds of store, and say what they hold."""
    grokstore.open(store)  # refuses what is no store, before anything is written
    folder.mkdir(parents=True, exist_ok=True)
    shards = [grokstore.example(), *map(grokstore.open, folder.glob("*.slim.h5"))]
    kept = {run_id for shard in shards for run_id in shard.runs().query("status != 'unfinished'").run_id}
    state = folder / f"{store.stem}.in-flight.h5"
    with tempfile.TemporaryDirectory(dir=folder, prefix=".keep-") as name:
        scratch = Path(name)
        whole = with_snapshots(store, scratch / "whole.h5")
        if state.exists():  # it may hold runs that this store was never given
            whole.merge(state)
        runs = whole.runs()
        runs = runs[~runs.run_id.isin(kept)]
        finished = list(runs.run_id[runs.status != "unfinished"])
        in_flight = list(runs.run_id[runs.status == "unfinished"])
        if finished:
            paths = (folder / f"{store.stem}-{number}.slim.h5" for number in itertools.count(1))
            shard = next(path for path in paths if not path.exists())
            only(whole, finished, scratch / "finished.h5").export_slim(shard, token_tables=token_tables)
        if in_flight:
            only(whole, in_flight, scratch / "in-flight.h5").path.replace(state)
        else:
            state.unlink(missing_ok=True)
    return f"{store}: {len(finished)} newly finished, {len(in_flight)} in flight"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", type=Path, help="the store that is being trained into")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=float, metavar="SECONDS", help="repeat, until Ctrl-C")
    parser.add_argument(
        "--token-tables", nargs="+", default=["representation"], metavar="GROUP", help="which keep theirs"
    )
    options = parser.parse_args()
    try:
        while True:
            print(keep(options.store, options.folder, options.token_tables), flush=True)
            if options.every is None:
                return
            time.sleep(options.every)
    except GrokstoreError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        return


if __name__ == "__main__":
    main()
