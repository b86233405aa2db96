"""Routes to the plain model's gradient. docs/engines.md explains each."""

from grokstore.errors import GrokstoreError
from grokstore.study import Config
from grokstore.train.engines.base import Engine
from grokstore.train.engines.fused import Fused
from grokstore.train.engines.plain import Plain

__all__ = ["ENGINES", "Engine", "choose"]

ENGINES: dict[str, type[Engine]] = {"plain": Plain, "fused": Fused}


def choose(engine: str, config: Config, depth: int, device: str) -> str:
    if engine not in ("auto", "plain"):
        raise GrokstoreError(f"Unknown engine {engine!r}.")
    return "fused" if engine == "auto" and depth == 1 and device == "cpu" and not config.penalty else "plain"
