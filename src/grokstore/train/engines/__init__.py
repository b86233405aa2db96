"""Routes to the plain model's gradient. docs/engines.md explains each."""

from collections.abc import Callable

from grokstore.errors import GrokstoreError
from grokstore.study import Config
from grokstore.train import devices
from grokstore.train.engines.base import Engine
from grokstore.train.engines.fused import Fused
from grokstore.train.engines.hybrid import Hybrid
from grokstore.train.engines.plain import Plain
from grokstore.train.engines.tiled import Tiled
from grokstore.train.model import Transformer
from grokstore.train.task import Examples

__all__ = ["ENGINES", "Engine", "choose", "usable"]


def _triton(model: Transformer, examples: Examples) -> Engine:
    from grokstore.train.engines.gpu.engine import Triton  # loads Triton

    return Triton(model, examples)


ENGINES: dict[str, Callable[[Transformer, Examples], Engine]] = {
    "triton": _triton,
    "fused": Fused,
    "hybrid": Hybrid,
    "tiled": Tiled,
    "plain": Plain,
}
MAX_TABLE_ENTRIES = 40_000_000  # bounds the fused block's memory, which grows with heads × modulus²
MAX_ACTIVATIONS = 2**29  # 2 GB: `triton` takes all examples at once, and its offsets have 32 bits


def usable(config: Config, depth: int, device: str) -> list[str]:
    """The engines that can train this model, fastest first."""

    def kernels_fit(positions: int) -> bool:
        p = config.modulus
        per_head = 6 * positions * p**2 + 2 * p * (config.mlp_width + max(config.width, p))
        return device == "cpu" and config.heads * per_head <= MAX_TABLE_ENTRIES

    fused = depth == 1 and not config.penalty and kernels_fit(1)
    hybrid = (config.norm == "none" or not config.penalty) and kernels_fit(3)
    triton = _triton_fits(config, depth) and devices.has_triton(device)
    return ["triton"] * triton + ["fused"] * fused + ["hybrid"] * hybrid + ["tiled", "plain"]


def _triton_fits(config: Config, depth: int) -> bool:
    written = config.norm in ("none", "sphere") and config.attention == "learned" and not config.penalty
    block = 3 * (7 * config.width + config.mlp_width)
    training = config.train_size * (depth * block + 3 * config.modulus)
    evaluation = config.modulus**2 * (min(depth, 3) * block + 3 * config.modulus)
    return written and config.heads <= 8 and max(training, evaluation) <= MAX_ACTIVATIONS


def choose(engine: str, config: Config, depth: int, device: str) -> str:
    """The concrete engine that "auto", or an engine's own name, stands for."""
    choices = usable(config, depth, device)
    if engine == "auto":
        return choices[0]
    if engine not in choices:
        problem = f"cannot train this model on {device}" if engine in ENGINES else "is unknown"
        raise GrokstoreError(f"Engine {engine!r} {problem}. Choose one of: auto, {', '.join(choices)}.")
    return engine
