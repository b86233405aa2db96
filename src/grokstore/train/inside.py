"""Look inside a stored run."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.store.store import Store
from grokstore.study.token_table import find_token_table
from grokstore.train.load import StudyFile, load_network

MAX_FLOATS = 2**29
KEY_FREQUENCIES = 5


def activations(
    store: Store, run_id: str, epoch: int | None = None, *, study: StudyFile = None
) -> xr.Dataset:
    """What a run's model computes on every pair (a, b), at a checkpoint. Over 2 GB of it is refused.

    Args:
        store: A store with full weights.
        run_id: The run, from the `run_id` column of `Store.runs`.
        epoch: The checkpoint's epoch, by default the last.
        study: As in `load_model`.

    Returns:
        A Dataset with these variables. Your own model has only the first three.

        - `logits`: over (a, b, answer).
        - `target`: the right answer, or −1 where there is none.
        - `trained`: whether the pair was trained on.
        - `attention`: a transformer's weights, over (layer, a, b, head, query, key).
        - `mlp`: after the activation, over (layer, a, b, position, neuron). The MLP has no `position`.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> grokstore.train.activations(store, store.runs().run_id[0]).trained.sum().item()
        1044
    """
    from grokstore.nn import data, inside  # loads torch

    run = store.records.get_run(run_id)
    model = load_network(store, run, epoch, study)
    n, config = model.symbols, model.config
    if config.dataset:
        raise GrokstoreError(f"{run.labels} was trained on a data set, which has no pairs. Use load_model.")
    if (floats := n * n * (n + 3 * model.depth * (config.mlp_width + 3 * config.heads))) > MAX_FLOATS:
        raise GrokstoreError(f"These activations take {floats * 4e-9:.1f} GB. Use load_model on some pairs.")
    found, trained = inside.on_all_pairs(model), np.zeros((n, n), bool)
    trained[tuple(data.split(config, run.labels.partition)[0].tokens[:, :2].numpy().T)] = True
    dims = {
        "logits": ("a", "b", "answer"),
        "attention": ("layer", "a", "b", "head", "query", "key"),
        "mlp": ("layer", "a", "b", *(["position"] if "attention" in found else []), "neuron"),
    }
    result = xr.Dataset({name: (dims[name], values) for name, values in found.items()})
    result = result.assign(target=(("a", "b"), np.array(data.answers(config))), trained=(("a", "b"), trained))
    labels = {
        dim: ["a", "b", "="] if dim in ("query", "key", "position") else np.arange(size)
        for dim, size in result.sizes.items()
    }
    return result.assign_coords(labels).assign_coords(
        checkpoint=max(run.checkpoints) if epoch is None else epoch
    )


def progress_measures(
    store: Store, run_id: str, frequencies: Sequence[int] | None = None, *, study: StudyFile = None
) -> xr.Dataset:
    """The restricted and excluded loss of Nanda et al. 2023, at each of a run's checkpoints.

    K is the projection of the logits on cos and sin of 2πk(a + b)/p, for the key frequencies k. Subtraction
    takes a − b. Multiplication and division take discrete logarithms to the least primitive root, and leave
    out zero. A group keeps regular checkpoints with `checkpoint_every`.

    Args:
        store: A store with full weights.
        run_id: The run, from the `run_id` column of `Store.runs`.
        frequencies: The key frequencies, by default the five strongest of the last token table.
        study: As in `load_model`.

    Returns:
        A Dataset along `checkpoint`, with the key frequencies as the coordinate `frequency`.

        - `restricted_loss`: of K plus the mean logits, on the held-out pairs.
        - `excluded_loss`: of the logits less K, on the training pairs.
        - `train_loss`, `test_loss`: of the logits themselves, on the same pairs.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> grokstore.train.progress_measures(store, store.runs().run_id[0], [14, 35]).frequency.values
        array([14, 24])
    """
    from grokstore.nn import data, inside  # loads torch

    run = store.records.get_run(run_id)
    config = load_network(store, run, None, study).config
    order, _ = inside.cycle(config)
    if frequencies is None:
        weights = store.checkpoint(run_id)
        if (place := find_token_table(config, weights)) is None:
            raise GrokstoreError(f"{run.labels} has no token.weight to find its frequencies in. Name them.")
        table = place.cut_from(weights[place.name])
        power = stats.fourier_spectrum(xr.DataArray(table[order], dims=("token", "feature")))
        frequencies = power.to_series().nlargest(KEY_FREQUENCIES).index.tolist()
    if np.ndim(frequencies) != 1 or np.asarray(frequencies).dtype.kind not in "iu":
        raise GrokstoreError(f"frequencies must be a list of whole numbers, not {frequencies!r}.")
    keys = sorted({int(min(k % len(order), -k % len(order))) for k in frequencies} - {0})
    train, test = data.split(config, run.labels.partition)
    epochs = sorted(run.checkpoints)
    rows = [
        inside.progress_losses(
            inside.on_all_pairs(load_network(store, run, epoch, study), inner=False)["logits"],
            config,
            keys,
            train,
            test,
        )
        for epoch in epochs
    ]
    columns = {name: ("checkpoint", [row[name] for row in rows]) for name in rows[0]}
    return xr.Dataset(columns, {"checkpoint": epochs, "frequency": keys})
