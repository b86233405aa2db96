"""A store of runs, as users see it. Each method hands over to the module that does the work."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from grokstore.errors import StoreError
from grokstore.runs import Arrays
from grokstore.store import attempts, measures, overview, rewrite
from grokstore.store.merge import Keep, Merged, merge
from grokstore.store.repository import Records
from grokstore.store.schema import documents
from grokstore.store.schema.session import reading, writing
from grokstore.store.selection import Names, Numbers
from grokstore.store.verify import Damage, OnProgress, verify
from grokstore.study import Labels
from grokstore.text import printable

if TYPE_CHECKING:  # imported on use, since most commands need neither
    import pandas as pd
    import xarray as xr

    from grokstore.store.run_logger import RunLogger


def _resolved(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (Path's raises on "~name")


class Store:
    """One HDF5 file of runs; see `grokstore.open`.

    The file is opened and locked only during a call, so a store never blocks training while it is idle,
    each call sees the latest commit, and there is nothing to close.
    """

    def __init__(self, path: str | os.PathLike[str], mode: Literal["r", "a"] = "r") -> None:
        if mode not in ("r", "a"):
            raise StoreError(f'mode may be "r" (read) or "a" (read, write and create), not {mode!r}.')
        self.path = _resolved(path)
        """The file, as an absolute path."""
        self.records = Records(self.path, writable=mode == "a")
        """Internal: runs and traces for the trainer, the importer and the reports."""
        create = mode == "a" and not self.path.exists()
        with writing(self.path, create=True) if create else reading(self.path):
            pass  # a file that is no store is refused now, and not at the first call

    def cube(
        self,
        *,
        group: Names = None,
        config: Names = None,
        seed: Numbers = None,
        partition: Numbers = None,
        depth: Numbers = None,
        embeddings: bool = False,
        **settings: Any,
    ) -> xr.Dataset:
        """The runs as a lazy Dataset over (group, config, seed, partition, depth, epoch).

        Each label takes one value or several, and one that no stored run has is an error. All six
        dimensions stay, with only the labels that the selected runs use. `embeddings=True` adds
        `token_embedding`, over the five labels and (checkpoint, token, feature).

        Args:
            group: A group, or several.
            config: A config label, or several.
            seed: A model seed, or several.
            partition: A partition seed, or several.
            depth: A number of layers, or several.
            embeddings: Whether to add the token tables.
            **settings: A value of a setting or param, or several, as in `weight_decay=1`.

        Returns:
            The cube. It keeps its values whatever happens to the store afterwards.

        Examples:
            >>> grokstore.example().cube(group="depth", depth=1).test_acc.dims
            ('group', 'config', 'seed', 'partition', 'depth', 'epoch')
        """
        from grokstore.store.cube.build import build_cube

        selection = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
        return build_cube(self.path, selection, embeddings=embeddings, where=settings)

    def runs(
        self,
        *,
        group: Names = None,
        config: Names = None,
        seed: Numbers = None,
        partition: Numbers = None,
        depth: Numbers = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """A row for each stored cell: labels, ids, status, horizon, `seconds` of training, and settings.

        Args:
            group: A group, or several.
            config: A config label, or several.
            seed: A model seed, or several.
            partition: A partition seed, or several.
            depth: A number of layers, or several.
            **settings: A value of a setting or param, or several, as in `weight_decay=1`.

        Returns:
            The selected runs, in order of their labels.

        Examples:
            >>> len(grokstore.example().runs(group="depth", depth=1))
            20
        """
        from grokstore.store import frames

        selection = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
        with reading(self.path) as session:
            return frames.runs(session, selection, settings)

    def checkpoint(self, run_id: str, epoch: int | None = None) -> Arrays:
        """A run's weights by name, at this epoch or at its last checkpoint.

        Args:
            run_id: The run, from `Store.runs`, or an `attempt_id` from `Store.attempts`.
            epoch: The checkpoint's epoch.

        Returns:
            A NumPy array for each parameter's name.

        Examples:
            >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
            >>> store = grokstore.open("runs.h5")
            >>> store.checkpoint(store.runs().run_id[0])["token.weight"].shape
            (60, 128)
        """
        with reading(self.path) as session:
            _, _, run = session.run_or_attempt(run_id)
            entries = {int(at): entry for at, entry in run["checkpoints"].items()}
            name = f"Run {documents.labels_of(run)}"
            if not entries:
                raise StoreError(f"{name} has no checkpoints: only its history was stored.")
            epoch = max(entries) if epoch is None else epoch
            if epoch not in entries:
                raise StoreError(
                    f"{name} has no checkpoint at epoch {epoch!r}. It has: {', '.join(map(str, entries))}."
                )
            if entries[epoch]["kept"] != "all":
                tokens = entries[epoch]["kept"] == "tokens"
                raise StoreError(
                    f"{name} comes from a slim store, without its weights at epoch {epoch}. Merge the full "
                    "store in, or train the run into a new store."
                    + (" Its token table is in cube(embeddings=True)." if tokens else "")
                )
            return session.pool.read(entries[epoch]["sha256"])

    def manifest(self, run_id: str) -> dict[str, Any]:
        """What a run is, what made it, and the SHA-256 of each of its parts, as JSON values.

        Args:
            run_id: The run, from `Store.runs`, or an `attempt_id` from `Store.attempts`.

        Returns:
            The manifest.

        Examples:
            >>> store = grokstore.example()
            >>> store.manifest(store.runs().run_id[0])["engine"]
            'fused'
        """
        with reading(self.path) as session:
            _, _, run = session.run_or_attempt(run_id)
            measured = measures.manifest(session, run)
        return documents.manifest(run) | ({"measures": measured} if measured else {})

    def history(self, run_id: str) -> pd.DataFrame:
        """Every value that is stored of a run or an abandoned attempt, with a row for each epoch.

        Args:
            run_id: The run, from `Store.runs`, or an `attempt_id` from `Store.attempts`.

        Returns:
            A frame with the index `epoch`, and a column for each metric that was measured.

        Examples:
            >>> store = grokstore.example()
            >>> int(store.history(store.runs().run_id[0]).index[0])
            1
        """
        from grokstore.store import frames

        with reading(self.path) as session:
            return frames.history(session, run_id)

    def replaced_values(self, run_id: str) -> pd.DataFrame:
        """The values that gave way when a loop logged one metric again at the same epoch.

        Args:
            run_id: The run, from `Store.runs`, or an `attempt_id` from `Store.attempts`.

        Returns:
            A frame with the columns `epoch`, `metric` and `value`.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> with store.log_run(group="g", config="c", seed=1) as run:
            ...     run.log(1, train_loss=0.5)
            ...     run.log(1, train_loss=0.4)
            >>> store.replaced_values(run.run_id).value.tolist()
            [0.5]
        """
        from grokstore.store import frames

        with reading(self.path) as session:
            return frames.replaced_values(session, run_id)

    def attempts(
        self,
        *,
        group: Names = None,
        config: Names = None,
        seed: Numbers = None,
        partition: Numbers = None,
        depth: Numbers = None,
    ) -> pd.DataFrame:
        """A row for each abandoned attempt: what a run was before it was restarted.

        `history`, `checkpoint` and `manifest` take an `attempt_id` in place of a `run_id`.

        Args:
            group: A group, or several.
            config: A config label, or several.
            seed: A model seed, or several.
            partition: A partition seed, or several.
            depth: A number of layers, or several.

        Returns:
            The `attempt_id`, labels, `run_id`, `status`, `last_epoch`, the epochs of the `checkpoints`, and
            when it was `abandoned`. A run's attempts are in order of that time.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> for last in (200, 100):
            ...     with store.log_run(group="g", config="c", seed=1, horizon=900) as run:
            ...         run.log(last, test_acc=0.5)
            >>> store.attempts().last_epoch.tolist()
            [200]
        """
        from grokstore.store import frames

        selection = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
        with reading(self.path) as session:
            return frames.attempts(session, selection)

    def restore(self, attempt_id: str) -> str:
        """Make an abandoned attempt the run again. The present run becomes an attempt in its turn.

        Args:
            attempt_id: From `Store.attempts`.

        Returns:
            The run's `run_id`.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> for last in (200, 100):
            ...     with store.log_run(group="g", config="c", seed=1, horizon=900) as run:
            ...         run.log(last, test_acc=0.5)
            >>> store.manifest(store.restore(store.attempts().attempt_id[0]))["last_epoch"]
            200
        """
        with self.records.writing() as session:
            return attempts.restore(session, attempt_id)

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Make many additions one commit. If an exception leaves the block, none of them is stored.

        Other readers and writers wait until the block ends, so train outside it.

        Returns:
            A context manager that gives this store.

        Examples:
            >>> with grokstore.open("mine.h5", "a").transaction() as store:
            ...     log = {"epoch": [0, 100], "test_acc": [0.01, 0.97]}
            ...     _ = store.add_history(log, group="g", config="c", seed=1, partition=0, depth=1)
            >>> len(store.runs())
            1
        """
        with self.records.writing():
            yield self

    def add_history(
        self,
        frame: pd.DataFrame | Mapping[str, Any],
        *,
        group: str,
        config: str,
        seed: int,
        partition: int,
        depth: int,
        horizon: int | None = None,
        status: Literal["stopped", "diverged"] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> str:
        """Store the history of a run from your own training loop, and give its run_id.

        `frame` has the column `epoch`, and one for each metric, under any name. Accuracies are
        fractions; NaN means not measured. `horizon` is the epoch that the run was meant to reach; without
        it the group's longest is taken, and marked as inferred. Rows past the horizon are stored too.
        `status` says that the run was stopped early on purpose, or that it diverged at its last row. It has
        also diverged if its train or test loss is infinite to its end.

        Repeating the call changes nothing, and a longer history extends its stored prefix. A history
        that differs from the stored one is refused.

        Args:
            frame: A DataFrame or a dict of columns, with a row for each evaluation.
            group: The experiment that the run belongs to.
            config: A label for its settings.
            seed: The seed of its initial weights.
            partition: The seed of its train/test split.
            depth: Its number of layers.
            horizon: The epoch that it was meant to reach.
            status: "stopped", "diverged", or None for any other run.
            params: The run's own settings. Scalars become coordinates along `config`.

        Returns:
            The run's `run_id`.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> log = {"epoch": [0, 100], "test_acc": [0.01, 0.97]}
            >>> run_id = store.add_history(log, group="g", config="c", seed=1, partition=0, depth=1)
            >>> store.cube().grok.summary().crossings.item()
            1
        """
        from grokstore.store.add_history import add_run, run_from_frame

        labels = Labels(group, config, seed, partition, depth)
        run = run_from_frame(frame, labels, horizon=horizon, status=status, params=params)
        add_run(self.records, run)
        return run.labels.run_id

    def log_run(
        self,
        *,
        group: str,
        config: str,
        seed: int,
        partition: int = 42,
        depth: int = 1,
        horizon: int | None = None,
        params: Mapping[str, Any] | None = None,
        restart: bool = False,
    ) -> RunLogger:
        """Record a run of your own training loop as it goes, in a `with` block.

        Rows are committed every 30 seconds, on SIGTERM and on leaving, and the store is free in between. An
        exception leaves the run unfinished. Opening the same labels again continues it. A write that would
        change a finished run is refused, and so is a second job with the same labels.

        Args:
            group: The experiment that the run belongs to.
            config: A label for its settings.
            seed: The seed of its initial weights.
            partition: The seed of its train/test split.
            depth: Its number of layers.
            horizon: The epoch that it is meant to reach. Without it, its group's longest stands in.
            params: The run's own settings. Scalars become coordinates along `config`.
            restart: Let the block write over a run that has ended. What it replaces stays as an attempt.

        Returns:
            A context manager, with the methods `log`, `checkpoint` and `stop`.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> with store.log_run(group="g", config="c", seed=1, horizon=200, params={"lr": 1e-3}) as run:
            ...     for epoch in (100, 200):
            ...         run.log(epoch, test_acc=epoch / 200)
            >>> store.cube().grok.summary().rmst.item()
            200.0
        """
        from grokstore.store.run_logger import RunLogger

        self.records.require_writable()
        return RunLogger(self.path, Labels(group, config, seed, partition, depth), horizon, params, restart)

    def verify(self, progress: OnProgress | None = None) -> list[Damage]:
        """Recompute every hash, and list the damaged parts. `progress(done, total)` counts records.

        Args:
            progress: Called as the check goes on.

        Returns:
            One entry for each damaged part, so an empty list for a sound store.

        Examples:
            >>> grokstore.example().verify()
            []
        """
        return verify(self.path, progress)

    def merge(
        self, *others: str | os.PathLike[str] | Store, keep: Keep | None = None, harmless_edit: bool = False
    ) -> Merged:
        """Add the runs of other stores, in one commit. It is safe to repeat.

        Where one copy of a run is a prefix of the other, the longer is kept. Other values, settings or
        protocols are a conflict, and so are other weights where full ones would be lost. A conflict is
        refused unless `keep` is "ours" or "theirs".

        Args:
            *others: Stores, or their paths.
            keep: Whose copy to keep in a conflict.
            harmless_edit: Vouch that the stores' versions of your own code compute the same.

        Returns:
            Counts of the runs that were added, updated and so on.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> log = {"epoch": [0, 100], "test_acc": [0.01, 0.97]}
            >>> run_id = store.add_history(log, group="g", config="c", seed=1, partition=0, depth=1)
            >>> grokstore.open("all.h5", "a").merge(store).added
            1
        """
        paths = [other.path if isinstance(other, Store) else Store(other).path for other in others]
        with self.records.writing() as session:
            return merge(session, paths, keep, harmless_edit)

    def drop(
        self,
        *,
        group: Names = None,
        config: Names = None,
        seed: Numbers = None,
        partition: Numbers = None,
        depth: Numbers = None,
        run_id: Names = None,
        damaged: bool = False,
        attempts: bool = False,
        attempt_id: Names = None,
    ) -> list[str]:
        """Remove the runs that match all the given labels, give their space back, and list their ids.

        `damaged=True` also removes whatever `verify` finds damaged. Unlike the command, this does not ask.
        A run's abandoned attempts stay, until they are dropped with `attempts=True` or by `attempt_id`.

        Args:
            group: A group, or several.
            config: A config label, or several.
            seed: A model seed, or several.
            partition: A partition seed, or several.
            depth: A number of layers, or several.
            run_id: A run's id, or several.
            damaged: Whether to remove damaged records too.
            attempts: Whether to remove the matching abandoned attempts, and no run.
            attempt_id: An attempt's id, or several. It implies `attempts`.

        Returns:
            The ids of the runs or attempts that were removed.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> log = {"epoch": [0, 100], "test_acc": [0.01, 0.97]}
            >>> run_id = store.add_history(log, group="g", config="c", seed=1, partition=0, depth=1)
            >>> store.drop(seed=1) == [run_id]
            True
        """
        self.records.require_writable()
        selection = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
        selection["run_id"] = run_id
        if attempts or attempt_id is not None:
            unwanted = rewrite.Unwanted(attempts={**selection, "attempt_id": attempt_id}, damaged=damaged)
        elif any(value is not None for value in selection.values()):
            unwanted = rewrite.Unwanted(runs=selection, damaged=damaged)
        elif damaged:
            unwanted = rewrite.Unwanted(damaged=True)
        else:
            raise StoreError("Say which runs to drop: by group, config, seed, partition, depth or run_id.")
        return rewrite.drop(self.path, unwanted)

    def export_slim(
        self,
        path: str | os.PathLike[str],
        *,
        token_tables: str | Iterable[str] = "representation",
        overwrite: bool = False,
    ) -> None:
        """Write a small store with every history and manifest, and no full weights.

        The groups named in `token_tables` keep their token table at each checkpoint. `overwrite=True`
        replaces an existing store, and never any other kind of file.

        Args:
            path: The file to write.
            token_tables: A group, or several.
            overwrite: Whether to replace a store at that path.

        Examples:
            >>> store = grokstore.open("mine.h5", "a")
            >>> log = {"epoch": [0, 100], "test_acc": [0.01, 0.97]}
            >>> run_id = store.add_history(log, group="g", config="c", seed=1, partition=0, depth=1)
            >>> store.export_slim("slim.h5")
            >>> len(grokstore.open("slim.h5").runs())
            1
        """
        groups = {token_tables} if isinstance(token_tables, str) else set(token_tables)
        rewrite.export_slim(self.path, _resolved(path), groups, overwrite=overwrite)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __repr__(self) -> str:
        try:
            return overview.as_text(self.path, self.records.index().values())
        except StoreError as error:
            return f"<grokstore.Store: {printable(str(error))}>"

    def _repr_html_(self) -> str | None:
        try:
            return overview.as_html(self.path, self.records.index().values())
        except StoreError:
            return None  # IPython shows the plain repr instead
