"""`measure`: a metric that was thought of after training, without training again."""

import dataclasses
import os
import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from grokstore.store.selection import Names, Numbers, by_settings, select
from grokstore.store.store import Store
from grokstore.study import own_code, read_study
from grokstore.study.setting_types import is_own
from grokstore.train.measuring.checkpoints import Measurer
from grokstore.train.measuring.job import Measured, Measuring
from grokstore.train.measuring.metric import MetricFunction


def measure(
    store: Store | str | os.PathLike[str],
    metric: str | Callable[..., Any],
    *,
    name: str | None = None,
    group: Names = None,
    config: Names = None,
    seed: Numbers = None,
    partition: Numbers = None,
    depth: Numbers = None,
    where: Mapping[str, Any] | None = None,
    study: str | os.PathLike[str] | None = None,
    replace: bool = False,
    harmless_edit: bool = False,
    quiet: bool = False,
) -> Measured:
    """Run a metric over the stored checkpoints and add it to the cube, as `grokstore measure` does.

    The runs themselves stay as they are. Values are committed as they come, so the call can be stopped, and
    the same call measures only what is left. A name stands for one metric throughout a store: if the
    function has changed since that name was measured, the call is refused.

    Args:
        store: A store that is open for writing, or its path.
        metric: A built-in metric, "module:name", or a function that returns a number or a dict of them.
            A function of `weights` gets a checkpoint's NumPy arrays by name, and serves logged runs too.
            One of `model` or of `(model, train, test)` gets the plain model of a trained run.
        name: The metric's name, in place of the function's.
        group: A group, or several.
        config: A config label, or several.
        seed: A model seed, or several.
        partition: A partition seed, or several.
        depth: A number of layers, or several.
        where: A value of a setting or param, or several, by its name.
        study: The study file beside which your own modules lie. Otherwise a "module:name" is looked for in
            the working folder.
        replace: Forget all that the store has of this metric, and measure afresh.
        harmless_edit: Vouch that a run's own model and task compute what they did, though their module
            has changed.
        quiet: Show no progress.

    Returns:
        The metric's variables, and what was measured and left out.

    Examples:
        >>> store = grokstore.open("mine.h5", "a")
        >>> with store.log_run(group="g", config="c", seed=1) as run:
        ...     run.checkpoint(100, {"w": np.array([3.0, -4.0])})
        >>> def largest(weights):
        ...     return np.abs(weights["w"]).max()
        >>> _ = grokstore.train.measure(store, largest, quiet=True)
        >>> store.cube().largest.item()
        4.0
    """
    if not isinstance(store, Store):
        store = Store(Store(store).path, "a")  # for reading first, so that a wrong name creates nothing
    store.records.require_writable()
    labels = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
    runs = list(store.records.index().values())
    rows = select([run.labels._asdict() for run in runs], labels)
    rows = by_settings(rows, [run.described for run in runs], where or {})
    sources = _adopt_sources(metric, study)
    function = MetricFunction.of(metric, name)
    provenance = _provenance(sources) | ({"harmless_edit": True} if harmless_edit else {})
    measurer = Measurer(store, function, study, harmless_edit)
    measuring = Measuring(store, function, measurer, provenance, forget=replace)
    return measuring.run([runs[row].labels.run_id for row in rows], quiet)


def _adopt_sources(metric: object, study: str | os.PathLike[str] | None) -> own_code.Sources:
    folder = Path.cwd() if study is None else Path(study).expanduser().resolve().parent
    names = [metric] if isinstance(metric, str) and is_own(metric) else []
    sources = own_code.find_sources(names, str(folder))
    if study is not None:
        sources = dataclasses.replace(sources, data_files=read_study(study).data_files)
    own_code.adopt(sources)
    return sources


def _provenance(sources: own_code.Sources) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    versions |= {library: version(library) for library in ("grokstore", "numpy", "torch")}
    return {"versions": versions} | ({"modules": dict(sources.hashes)} if sources.hashes else {})
