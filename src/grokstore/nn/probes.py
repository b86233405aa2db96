"""Record or replace what a model computes on the way to its logits, on all pairs (a, b)."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from grokstore.nn.models import Mlp
from grokstore.nn.network import Network
from grokstore.nn.transformer import Transformer

TILE = 2_048

Part = Literal["attention", "heads", "neurons"]
"""A layer's attention weights, its heads' outputs side by side, or its MLP's activations."""
Probe = Callable[[int, Tensor], Tensor | None]
"""Is given a layer's number and its values as (example, ...). What it returns replaces them."""


def parts_of(model: Network) -> tuple[Part, ...]:
    if isinstance(model, Transformer):
        return "attention", "heads", "neurons"
    return ("neurons",) if isinstance(model, Mlp) else ()


@contextmanager
def probing(model: Network, part: Part, probe: Probe) -> Iterator[None]:
    """Call the probe at this part of every layer. Attention weights can be read, but not replaced."""

    def on_input(layer: int, _module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        return probe(layer, inputs[0])

    def on_block(layer: int, block: Any, inputs: tuple[Tensor, ...]) -> None:
        probe(layer, block.attention(inputs[0]))

    with ExitStack() as hooks:
        if isinstance(model, Mlp):
            layers = cycle(range(model.depth))  # one dropout module follows each layer's activation in turn
            hook = model.dropout.register_forward_pre_hook(lambda *given: on_input(next(layers), *given))
            hooks.enter_context(hook)
        for layer, block in enumerate(model.layers() if isinstance(model, Transformer) else ()):
            module = {"attention": block, "heads": block.output, "neurons": block.mlp_out}[part]
            call = on_block if part == "attention" else on_input
            hooks.enter_context(module.register_forward_pre_hook(partial(call, layer)))
        yield


@torch.no_grad()
def logits_on_all_pairs(model: Network) -> NDArray[np.float32]:
    """As (a, b, answer)."""
    n = model.symbols
    tokens = torch.cartesian_prod(torch.arange(n), torch.arange(n), torch.tensor([n]))
    return torch.cat([model(tile) for tile in torch.split(tokens, TILE)]).view(n, n, n).numpy()


def recorded(model: Network, part: Part) -> NDArray[np.float32]:
    """A part's values on all pairs, as (layer, a, b, ...)."""
    tiles: dict[int, list[Tensor]] = defaultdict(list)
    with probing(model, part, lambda layer, values: tiles[layer].append(values)):
        logits_on_all_pairs(model)
    values = torch.stack([torch.cat(tiles.pop(layer)) for layer in range(model.depth)])
    return values.view(model.depth, model.symbols, model.symbols, *values.shape[2:]).numpy()


def means(model: Network, part: Part) -> dict[int, Tensor]:
    """Each layer's values of a part, averaged over all pairs."""
    totals: dict[int, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))

    def add(layer: int, values: Tensor) -> None:
        totals[layer] = totals[layer] + values.sum(0, dtype=torch.float64)

    with probing(model, part, add):
        logits_on_all_pairs(model)
    return {layer: (total / model.symbols**2).float() for layer, total in totals.items()}


def replacing(removed: Mapping[int, NDArray[np.bool_]], stand_ins: Mapping[int, Tensor] | None) -> Probe:
    """A probe that replaces some units, heads or neurons, by their stand-ins or else by zero."""

    def probe(layer: int, values: Tensor) -> Tensor | None:
        if layer not in removed:
            return None
        features_of_a_unit = values.shape[-1] // len(removed[layer])
        mask = torch.tensor(removed[layer]).repeat_interleave(features_of_a_unit)
        return torch.where(mask, 0 if stand_ins is None else stand_ins[layer], values)

    return probe
