"""Stored weights, back in the plain model."""

import math
import os
from typing import TYPE_CHECKING

from grokstore.errors import GrokstoreError
from grokstore.runs import Origin, Run
from grokstore.store.store import Store
from grokstore.study import Config, own_code, read_study
from grokstore.study.own_code import Sources
from grokstore.study.setting_types import is_own
from grokstore.train.planning.edits import changed_modules, sources_of

if TYPE_CHECKING:
    from torch import nn

    from grokstore.nn.network import Network

StudyFile = str | os.PathLike[str] | None


def load_model(
    store: Store, run_id: str, epoch: int | None = None, *, study: StudyFile = None
) -> "nn.Module":
    """The plain `nn.Module` with a run's weights at a checkpoint, the last one by default.

    It maps tokens (example, 3), each row being (a, b, p), to logits (example, p). For a run with
    your own code, this imports the modules that the run names. A branch's model has the settings that
    were in force at that epoch. If the module of your model or task has been edited since, the model
    must still give the checkpoint's stored losses.

    Args:
        store: A store with full weights.
        run_id: The run, from the `run_id` column of `Store.runs`.
        epoch: The checkpoint's epoch.
        study: The study file beside which those modules lie, unless they can be imported anyway.

    Returns:
        The model, on the CPU.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1, quiet=True)
        >>> store = grokstore.open("runs.h5")
        >>> model = grokstore.train.load_model(store, store.runs().run_id[0])
        >>> model.readout.weight.shape
        torch.Size([59, 128])
    """
    return load_network(store, store.records.get_run(run_id), epoch, study).module


def load_network(store: Store, run: Run, epoch: int | None, study: StudyFile) -> "Network":
    """As `load_model`, with the config and the objective around the module."""
    import torch

    from grokstore.nn import models

    if run.origin != Origin.TRAINED:
        raise GrokstoreError(f"{run.labels} was {run.origin}. Load `store.checkpoint()` into your own model.")
    weights = store.checkpoint(run.labels.run_id, epoch)
    epoch = max(run.checkpoints) if epoch is None else epoch
    config = Config(**run.settings).at(epoch)
    sources = sources_of(config.own_code, study)
    own_code.adopt(sources)
    network = models.seeded(config, run.labels.depth, run.labels.seed)
    try:
        network.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise GrokstoreError(f"The weights of {run.labels} do not fit its model: {error}") from None
    network.eval()

    edited = _edited_modules(run, sources.only(filter(is_own, (config.model, config.operation))))
    if edited and not _has_stored_losses(network, run, epoch, study):
        raise GrokstoreError(
            f"the module {min(edited)!r} has changed since {run.labels} was trained, and its model or task "
            f"no longer gives the stored losses at epoch {epoch:,}. Restore that version."
        )
    return network


def _edited_modules(run: Run, sources: Sources) -> set[str]:
    environments = [run.provenance, *run.provenance.get("resumed_with", [])]
    return {module for environment in environments for module in changed_modules(environment, sources)}


def _has_stored_losses(network: "Network", run: Run, epoch: int, study: StudyFile) -> bool:
    """Whether the model, on the task as it is now, has the losses that the run recorded at a checkpoint."""
    import torch

    from grokstore.nn import data, evaluation, randomness
    from grokstore.nn.engines.plain import Plain

    if network.config.has_own_data and study is not None:
        own_code.adopt(sources_of(network.config.own_code, study, read_study(study).data_files))
    row = run.history.epochs.searchsorted(epoch)
    sets = data.split(network.config, run.labels.partition)
    with torch.no_grad(), randomness.seeded(run.labels.seed, epoch, "cpu"):
        for name, examples in zip(("train_loss", "test_loss"), sets, strict=True):
            _, loss = evaluation.accuracy_and_loss(Plain(network, examples))
            stored = run.history[name][row]  # NaN where the run diverged, which leaves nothing to hold it to
            if not math.isnan(stored) and not math.isclose(loss, stored, rel_tol=1e-3, abs_tol=1e-6):
                return False
    return True
