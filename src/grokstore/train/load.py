"""Stored weights, back in the plain model."""

from typing import TYPE_CHECKING

from grokstore.errors import GrokstoreError
from grokstore.runs import Origin
from grokstore.store.store import Store
from grokstore.study import Config

if TYPE_CHECKING:
    from grokstore.nn.transformer import Transformer


def load_model(store: Store, run_id: str, epoch: int | None = None) -> "Transformer":
    """The plain `nn.Module` with a run's weights at a checkpoint, the last one by default.

    It maps tokens (example, 3), each row being (a, b, p), to logits (example, p).

    Args:
        store: A store with full weights.
        run_id: The run, from the `run_id` column of `Store.runs`.
        epoch: The checkpoint's epoch.

    Returns:
        The model, on the CPU.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1, quiet=True)
        >>> store = grokstore.open("runs.h5")
        >>> model = grokstore.train.load_model(store, store.runs().run_id[0])
        >>> model.readout.weight.shape
        torch.Size([59, 128])
    """
    import torch

    from grokstore.nn.transformer import Transformer

    run, weights = store.records.get_run(run_id), store.checkpoint(run_id, epoch)
    if run.origin != Origin.TRAINED:
        raise GrokstoreError(f"{run.labels} was {run.origin}. Load `store.checkpoint()` into your own model.")
    model = Transformer.seeded(Config(**run.settings), run.labels.depth, run.labels.seed)
    if weights.keys() != model.state_dict().keys():
        raise GrokstoreError(
            f"{store.path} has only the token table of {run.labels}, as a slim store does. "
            "Train that run into a new store to get all of its weights."
        )
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model.eval()
