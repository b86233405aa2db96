"""Stored weights, back in the plain model."""

import os
import warnings
from typing import TYPE_CHECKING

from grokstore.errors import GrokstoreError
from grokstore.runs import Origin, Run
from grokstore.store.store import Store
from grokstore.study import Config, own_code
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
    were in force at that epoch.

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
    import torch

    from grokstore.nn import models

    if run.origin != Origin.TRAINED:
        raise GrokstoreError(f"{run.labels} was {run.origin}. Load `store.checkpoint()` into your own model.")
    config = Config(**run.settings).at(max(run.checkpoints, default=1) if epoch is None else epoch)
    weights = store.checkpoint(run.labels.run_id, epoch)
    sources = sources_of(config.own_code, study)
    own_code.adopt(sources)
    for module in changed_modules(run.provenance, sources):
        warnings.warn(f"the module {module!r} has changed since {run.labels} was trained", stacklevel=3)
    network = models.seeded(config, run.labels.depth, run.labels.seed)
    try:
        network.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise GrokstoreError(f"The weights of {run.labels} do not fit its model: {error}") from None
    return network.eval()
