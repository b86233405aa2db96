"""What a trained model computes on all pairs (a, b)."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.nn.data import Examples
from grokstore.nn.models import Mlp
from grokstore.nn.network import ACTIVATIONS, Network
from grokstore.nn.transformer import Transformer
from grokstore.study import Config

TILE = 2_048


@torch.no_grad()
def on_all_pairs(model: Network, inner: bool = True) -> dict[str, NDArray[Any]]:
    """The logits as (a, b, answer). With `inner`, also attention and activations as (layer, a, b, ...)."""
    n = model.symbols
    tokens = torch.cartesian_prod(torch.arange(n), torch.arange(n), torch.tensor([n]))
    seen: dict[str, list[Tensor]] = defaultdict(list)
    with contextlib.ExitStack() as hooks:
        for block in model.layers() if inner and isinstance(model, Transformer) else ():
            hooks.enter_context(
                block.register_forward_pre_hook(lambda m, x: seen["attention"].append(m.attention(x[0])))
            )
            hooks.enter_context(
                block.mlp_out.register_forward_pre_hook(lambda _, x: seen["mlp"].append(x[0]))
            )
        for layer in model.hidden if inner and isinstance(model, Mlp) else ():
            activation = ACTIVATIONS[model.config.activation]
            hooks.enter_context(
                layer.register_forward_hook(lambda _, x, y, f=activation: seen["mlp"].append(f(y)))
            )
        logits = torch.cat([model(tokens[start : start + TILE]) for start in range(0, n * n, TILE)])
    found = {"logits": logits.view(n, n, n).numpy()}
    for name, parts in seen.items():
        layers = torch.stack([torch.cat(parts[layer :: model.depth]) for layer in range(model.depth)])
        found[name] = layers.view(model.depth, n, n, *layers.shape[2:]).numpy()
    return found


def cycle(config: Config) -> tuple[NDArray[np.int64], int]:
    """The symbols in an order in which the task adds or subtracts their places, and the sign of b's place."""
    order = config.fourier_order
    if order is None or config.operation not in ("add", "sub", "mul", "div"):
        raise GrokstoreError("Progress measures need add or sub, or else mul or div with a prime modulus.")
    return order, -1 if config.operation in ("sub", "div") else 1


def progress_losses(
    logits: NDArray[Any], config: Config, frequencies: Sequence[int], train: Examples, test: Examples
) -> dict[str, float]:
    """Nanda et al. 2023. K is the logits' projection on cos and sin of the key frequencies of a ± b."""
    order, sign = cycle(config)
    n, places = len(order), np.arange(len(order))
    whole = logits.astype(np.float64)[np.ix_(order, order)]
    sums = (places[:, None] + sign * places) % n
    waves = np.fft.rfft([whole[sums == each].mean(axis=0) for each in places], axis=0)
    key = np.fft.irfft(waves * np.isin(np.arange(len(waves)), frequencies)[:, None], n, axis=0)[sums]
    place = np.full(config.modulus, -1)
    place[order] = places

    def loss(table: NDArray[Any], examples: Examples) -> float:
        a, b = place[examples.tokens[:, :2].numpy()].T
        kept = (a >= 0) & (b >= 0)  # zero has no logarithm
        return F.cross_entropy(
            torch.tensor(table[a[kept], b[kept]]), examples.targets[torch.tensor(kept)]
        ).item()

    return {
        "restricted_loss": loss(key + whole.mean(axis=(0, 1)), test),
        "excluded_loss": loss(whole - key, train),
        "train_loss": loss(whole, train),
        "test_loss": loss(whole, test),
    }
