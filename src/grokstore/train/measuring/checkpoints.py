"""A metric's values on the checkpoints of stored runs."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING

from grokstore.errors import GrokstoreError
from grokstore.runs import Run
from grokstore.store.store import Store
from grokstore.study import Config, own_code
from grokstore.study.setting_types import is_own
from grokstore.train.load import load_network
from grokstore.train.measuring.metric import MetricFunction, Values
from grokstore.train.planning.edits import changed_modules, sources_of

if TYPE_CHECKING:
    from grokstore.nn.data import Examples


class Measurer:
    """Calls one metric. Each call gets weights and a model of its own, so it can change nothing stored."""

    def __init__(
        self, store: Store, metric: MetricFunction, study: str | os.PathLike[str] | None, harmless_edit: bool
    ) -> None:
        self._harmless_edit = harmless_edit
        self._store = store
        self._metric = metric
        self._study = study
        self._split = lru_cache(maxsize=1)(_split)

    def __call__(self, run: Run, epoch: int) -> Values:
        if not self._metric.needs_model:
            weights = run.checkpoints[epoch]
            with self._reporting_errors():
                return self._metric.on_weights(weights)

        import torch

        if not self.can_load(run):
            raise GrokstoreError(
                f"{run.labels} has its own code or data. A store alone is not trusted to name those, so "
                "give its study file with --study."
            )
        self._require_same_code(run)
        network = load_network(self._store, run, epoch, self._study)
        train, test = self._split(network.config, run.labels.partition)
        with torch.random.fork_rng(devices=[]), self._reporting_errors():
            torch.default_generator.manual_seed(epoch)  # so that a metric that samples gives the same again
            return self._metric.on_model(network, train, test)

    def can_load(self, run: Run) -> bool:
        """Whether all is at hand that the metric needs of a trained run."""
        if self._study is not None or not self._metric.needs_model:
            return True
        config = Config(**run.settings)
        return not (config.own_code or config.has_own_data)

    def _require_same_code(self, run: Run) -> None:
        """Refuse a run whose own code was edited since it was trained, unless the edit is called harmless."""
        names = Config(**run.settings).own_code
        if names and not self._harmless_edit:
            changed = changed_modules(run.provenance, sources_of(names, self._study))
            if changed:
                raise GrokstoreError(
                    f"{run.labels} was trained with another version of the module {min(changed)!r}. If its "
                    "model and task still compute the same, as after adding a metric, pass --harmless-edit."
                )

    def _reporting_errors(self) -> AbstractContextManager[None]:
        """An error in a named module is one line. One in a notebook's function keeps its traceback."""
        name = self._metric.name
        return own_code.reporting_errors(name) if is_own(name) else nullcontext()


def _split(config: Config, partition: int) -> tuple["Examples", "Examples"]:
    from grokstore.nn.data import split

    return split(config, partition)
