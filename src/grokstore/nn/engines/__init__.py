"""Routes to the plain model's gradient. docs/engines.md explains each."""

from collections.abc import Callable
from typing import Any

from grokstore.errors import GrokstoreError
from grokstore.nn.data import Examples
from grokstore.nn.engines.base import GPU_FLOATS, Engine, batch_floats
from grokstore.nn.engines.cpu.first_block import tables_fit
from grokstore.nn.engines.cpu.fused import Fused
from grokstore.nn.engines.cpu.hybrid import Hybrid
from grokstore.nn.engines.cpu.mlp import CpuLookup
from grokstore.nn.engines.lookup import Lookup
from grokstore.nn.engines.plain import Plain
from grokstore.nn.engines.tiled import Tiled
from grokstore.nn.models import Mlp
from grokstore.nn.transformer import Transformer
from grokstore.study import Config
from grokstore.study.config import BRANCH_KEYS
from grokstore.study.optimizers import OptimizerSettings

__all__ = ["ENGINES", "Engine", "choose", "usable"]


def _triton(model: Transformer, examples: Examples) -> Engine:
    from grokstore.nn.engines.gpu.engine import Triton  # loads Triton

    return Triton(model, examples)


def _lookup(model: Mlp, examples: Examples) -> Engine:
    return CpuLookup(model, examples) if examples.targets.is_cpu else Lookup(model, examples)


ENGINES: dict[str, Callable[[Any, Examples], Engine]] = {
    "triton": _triton,
    "fused": Fused,
    "hybrid": Hybrid,
    "tiled": Tiled,
    "lookup": _lookup,
    "plain": Plain,
}

# The fast engines hold their own copy of the network, so each says which settings it implements. A model
# with any other setting off its default goes to `plain`, which runs the module itself.
_ANY = {
    *("operation", "modulus", "train_fraction", "frequencies", "init_scale", "loss"),
    *("train_examples", "label_noise", "init"),
    *OptimizerSettings.model_fields,
    *("regularizer", "params", *BRANCH_KEYS),
    *("width", "mlp_width", "unit_readout", "logit_scale"),
}
_TRANSFORMER = {*_ANY, "heads", "norm", "attention", "penalty_radius"}
_ANY_POST_NORM = {*_TRANSFORMER, "penalty", "causal", "activation", "batch_size", "biases"}
_DATA_SET = {"dataset", "bits", "parity_bits", "data_sha256", "data_shape"}
IMPLEMENTS = {
    "triton": {*_TRANSFORMER, "penalty"},
    "fused": {*_TRANSFORMER, "causal", "biases"},  # one block's last position sees all three either way
    "hybrid": {*_ANY_POST_NORM, "norm_position"},
    "tiled": _ANY_POST_NORM,
    "lookup": {*_ANY, "model", "activation", "batch_size", "biases", "embedding", *_DATA_SET},
}
# A test requires each setting to be listed here or above.
PLAIN_ONLY = {"dropout"}
ON_REQUEST = {"triton"}  # no default until a card has shown it right and faster
MAX_TRITON_WIDTH = 2_048  # a program holds whole rows in registers


def usable(config: Config, depth: int, device: str) -> list[str]:
    """The engines that can train this model, fastest first."""
    whole_batch = config.width <= MAX_TRITON_WIDTH and batch_floats(config, depth) <= GPU_FLOATS
    fits = {
        "triton": device.startswith("cuda") and whole_batch,
        "fused": device == "cpu" and depth == 1 and tables_fit(config, config.shape.classes, 1),
        "hybrid": device == "cpu",
        "tiled": not (config.causal and config.attention == "uniform"),
        "lookup": config.model == "mlp" and (device == "cpu" or not config.dataset),
    }
    changed = config.model_dump(exclude_defaults=True).keys()
    return [
        *(name for name, known in IMPLEMENTS.items() if fits.get(name, True) and changed <= known),
        "plain",
    ]


def choose(engine: str, config: Config, depth: int, device: str) -> str:
    """The concrete engine that "auto", or an engine's own name, stands for."""
    choices = usable(config, depth, device)
    if engine == "auto":
        return next(name for name in choices if name not in ON_REQUEST)
    if engine not in choices:
        problem = f"cannot train this model on {device}" if engine in ENGINES else "is unknown"
        raise GrokstoreError(f"Engine {engine!r} {problem}. Choose one of: auto, {', '.join(choices)}.")
    return engine
