"""Routes to the plain model's gradient. docs/engines.md explains each."""

from collections.abc import Callable

from grokstore.errors import GrokstoreError
from grokstore.study import Config
from grokstore.train.engines.base import GPU_FLOATS, Engine, batch_floats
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
MAX_TRITON_WIDTH = 2_048  # a program holds whole rows in registers


def usable(config: Config, depth: int, device: str) -> list[str]:
    """The engines that can train this model, fastest first."""

    def kernels_fit(positions: int) -> bool:
        p = config.modulus
        per_head = 6 * positions * p**2 + 2 * p * (config.mlp_width + max(config.width, p))
        return device == "cpu" and config.heads * per_head <= MAX_TABLE_ENTRIES

    whole_batch = config.width <= MAX_TRITON_WIDTH and batch_floats(config, depth) <= GPU_FLOATS
    fits = {
        "triton": device.startswith("cuda") and whole_batch,
        "fused": depth == 1 and not config.penalty and kernels_fit(1),
        "hybrid": (config.norm == "none" or not config.penalty) and kernels_fit(3),
    }
    return [name for name in ENGINES if fits.get(name, True)]


def choose(engine: str, config: Config, depth: int, device: str) -> str:
    """The concrete engine that "auto", or an engine's own name, stands for."""
    choices = usable(config, depth, device)
    if engine == "auto":
        return choices[0]
    if engine not in choices:
        problem = f"cannot train this model on {device}" if engine in ENGINES else "is unknown"
        raise GrokstoreError(f"Engine {engine!r} {problem}. Choose one of: auto, {', '.join(choices)}.")
    return engine
