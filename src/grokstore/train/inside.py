"""Look inside a stored run."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.runs import Run
from grokstore.stats.pairs import LogitWaves, scores
from grokstore.store.store import Store
from grokstore.study import Config
from grokstore.train.load import StudyFile, load_network

if TYPE_CHECKING:
    from grokstore.nn.network import Network
    from grokstore.nn.probes import Part

MAX_FLOATS = 2**29
POSITIONS = ["a", "b", "="]
_B_SIGN = {"add": 1, "mul": 1, "sub": -1, "div": -1}  # the answer's place is a's, plus or minus b's

Units = ArrayLike | Mapping[int, ArrayLike] | None
"""The numbers of some heads or neurons, by layer if the model has several."""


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
        A Dataset with these variables. Your own model has only the first four.

        - `logits`: over (a, b, answer).
        - `target`: the right answer, or −1 where there is none.
        - `label`: the answer that training or testing used. It differs from `target` under `label_noise`.
        - `trained`: whether the pair was trained on.
        - `attention`: a transformer's weights, over (layer, a, b, head, query, key).
        - `mlp`: after the activation, over (layer, a, b, position, neuron). The MLP has no `position`.

        Where the task has a Fourier order, `a_place` and `b_place` give each value's place in it, from 0 to
        `period` − 1, or else −1. For multiplication these are discrete logarithms.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> grokstore.train.activations(store, store.runs().run_id[0]).trained.sum().item()
        1044
    """
    from grokstore.nn import probes  # loads torch

    run = store.records.get_run(run_id)
    model = _load(store, run, epoch, study)
    config = model.config
    floats = model.symbols**2 * (model.symbols + 3 * model.depth * (config.mlp_width + 3 * config.heads))
    if floats > MAX_FLOATS:
        raise GrokstoreError(f"These activations take {floats * 4e-9:.1f} GB. Use load_model on some pairs.")
    found = _on_pairs(run, model)
    parts = probes.parts_of(model)
    if "attention" in parts:
        found["attention"] = ("layer", "a", "b", "head", "query", "key"), probes.recorded(model, "attention")
    if "neurons" in parts:
        position = ["position"] if "attention" in parts else []
        found["mlp"] = ("layer", "a", "b", *position, "neuron"), probes.recorded(model, "neurons")
    labels = {
        dim: POSITIONS if dim in ("query", "key", "position") else np.arange(size)
        for dim, size in found.sizes.items()
    }
    return found.assign_coords(labels).assign_coords(checkpoint=_epoch(run, epoch))


def ablate(
    store: Store,
    run_id: str,
    epoch: int | None = None,
    *,
    frequencies: ArrayLike | None = None,
    heads: Units = None,
    neurons: Units = None,
    only: bool = False,
    replace_with: Literal["mean", "zero"] = "mean",
    study: StudyFile = None,
) -> xr.Dataset:
    """A run's accuracy and loss without some frequencies, heads or neurons, or with only those.

    A removed head or neuron gives its mean over all pairs, and the rest of the model runs on that. A
    frequency is then removed from the logits, as in `stats.key_frequencies`, so with frequencies,
    multiplication and division leave out the pairs with a zero. With nothing named, the model is whole.

    Args:
        store: A store with full weights.
        run_id: The run, from the `run_id` column of `Store.runs`.
        epoch: The checkpoint's epoch, by default the last.
        frequencies: Frequencies k of the logits.
        heads: Numbers of attention heads. With several layers, a dict from layer to numbers.
        neurons: Numbers of MLP neurons, likewise.
        only: Keep what is named, and remove the others of its kind. A kind or layer not named stays whole.
        replace_with: What a removed head or neuron gives: its "mean" in the whole model, or "zero".
        study: As in `load_model`.

    Returns:
        A Dataset of `train_acc`, `test_acc`, `train_loss` and `test_loss`. The losses are cross-entropy.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> grokstore.train.ablate(store, store.runs().run_id[0], heads=[0, 2]).test_acc.item() < 0.1
        True
    """
    from grokstore.nn import probes  # loads torch

    if replace_with not in ("mean", "zero"):
        raise GrokstoreError(f'replace_with may be "mean" or "zero", not {replace_with!r}.')
    named: dict[Part, Units] = {"heads": heads, "neurons": neurons}
    named = {part: units for part, units in named.items() if units is not None}
    if only and not named and frequencies is None:
        raise GrokstoreError("only=True keeps what is named. Name some frequencies, heads or neurons.")
    run = store.records.get_run(run_id)
    model = _load(store, run, epoch, study)
    replacements = {}
    for part, units in named.items():
        removed = _removed(model, part, units, only)
        stand_ins = probes.means(model, part) if replace_with == "mean" else None
        replacements[part] = probes.replacing(removed, stand_ins)
    with ExitStack() as hooks:
        for part, probe in replacements.items():
            hooks.enter_context(probes.probing(model, part, probe))
        found = _on_pairs(run, model)
    if frequencies is None:
        result = scores(found, found["logits"].values)
    else:
        waves = _waves(found)
        chosen = waves.folded(_whole_numbers("frequencies", frequencies))
        result = scores(waves.pairs, waves.only(chosen) if only else waves.without(chosen))
    return xr.Dataset(result, coords={"checkpoint": _epoch(run, epoch)})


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
        frequencies: The key frequencies, by default those that `stats.key_frequencies` finds at the last
            checkpoint. A run that has not generalised may have none.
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
    run = store.records.get_run(run_id)
    last = _on_pairs(run, _load(store, run, None, study))
    waves = _waves(last)
    if frequencies is None:
        found = stats.key_frequencies(last)
        frequencies = found["frequency"][found["key"]].values.tolist()
    keys = waves.folded(_whole_numbers("frequencies", frequencies))
    epochs = sorted(run.checkpoints)
    rows = []
    for epoch in epochs:
        waves = _waves(_on_pairs(run, _load(store, run, epoch, study)))
        whole = scores(waves.pairs, waves.logits)
        rows.append(
            {
                "restricted_loss": scores(waves.pairs, waves.only(keys))["test_loss"],
                "excluded_loss": scores(waves.pairs, waves.without(keys))["train_loss"],
                "train_loss": whole["train_loss"],
                "test_loss": whole["test_loss"],
            }
        )
    columns = {name: ("checkpoint", [row[name] for row in rows]) for name in rows[0]}
    return xr.Dataset(columns, {"checkpoint": epochs, "frequency": np.array(keys, np.int64)})


def _epoch(run: Run, asked: int | None) -> int:
    return max(run.checkpoints) if asked is None else asked


def _load(store: Store, run: Run, epoch: int | None, study: StudyFile) -> "Network":
    model = load_network(store, run, epoch, study)
    if model.config.dataset:
        raise GrokstoreError(f"{run.labels} was trained on a data set, which has no pairs. Use load_model.")
    return model


def _on_pairs(run: Run, model: "Network") -> xr.Dataset:
    """The model's logits on every pair, and what the task says of each pair."""
    from grokstore.nn import data, probes

    target = np.array(data.answers(model.config))
    label = np.full_like(target, -1)
    trained = np.zeros(target.shape, bool)
    for examples, is_training in zip(
        data.split(model.config, run.labels.partition), (True, False), strict=True
    ):
        a, b = examples.tokens[:, :2].numpy().T
        label[a, b] = examples.targets.numpy()
        trained[a, b] = is_training
    variables = {
        "logits": (("a", "b", "answer"), probes.logits_on_all_pairs(model)),
        "target": (("a", "b"), target),
        "label": (("a", "b"), label),
        "trained": (("a", "b"), trained),
    }
    symbols = np.arange(model.symbols)
    coords = {"a": symbols, "b": symbols, "answer": symbols, "classes": model.symbols}
    return xr.Dataset(variables, coords | _fourier_coords(model.config))


def _fourier_coords(config: Config) -> dict[str, Any]:
    order = config.fourier_order
    if order is None:
        return {}
    place = np.full(config.shape.classes, -1)
    place[order] = np.arange(len(order))
    coords = {"a_place": ("a", place), "b_place": ("b", place), "period": len(order)}
    return coords | ({"b_sign": _B_SIGN[config.operation]} if config.operation in _B_SIGN else {})


def _waves(on_pairs: xr.Dataset) -> LogitWaves:
    try:
        return LogitWaves(on_pairs)
    except ValueError as error:
        raise GrokstoreError(f"For this run, {error}.") from None


def _whole_numbers(name: str, given: Any) -> list[int]:
    values = np.atleast_1d(given)
    is_number = values.dtype.kind in "iuf"
    if values.ndim != 1 or not is_number or not (np.isfinite(values) & (values == values.round())).all():
        raise GrokstoreError(f"{name} must be a list of whole numbers, not {given!r:.200}.")
    return [int(value) for value in values]


def _removed(model: "Network", part: "Part", units: Units, only: bool) -> dict[int, NDArray[np.bool_]]:
    """For each layer that is named, whether each of its heads or neurons is removed."""
    from grokstore.nn import probes

    if part not in probes.parts_of(model):
        raise GrokstoreError(f"The model {model.config.model!r} has no {part} that can be removed.")
    if not isinstance(units, Mapping) and model.depth > 1:
        raise GrokstoreError(f"The model has {model.depth} layers. Say which, as in {part}={{0: [1, 3]}}.")
    by_layer: Mapping[int, Any] = units if isinstance(units, Mapping) else {0: units}
    count = model.config.heads if part == "heads" else model.config.mlp_width
    removed = {}
    for layer, given in by_layer.items():
        numbers = _whole_numbers(part, given)
        if layer not in range(model.depth):
            raise GrokstoreError(f"The model's layers are 0 to {model.depth - 1}, not {layer!r}.")
        if outside := [number for number in numbers if number not in range(count)]:
            raise GrokstoreError(f"The model's {part} are 0 to {count - 1}, not {outside[0]}.")
        is_named = np.isin(np.arange(count), numbers)
        removed[layer] = ~is_named if only else is_named
    return removed
