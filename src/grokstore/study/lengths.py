"""The built-in study's hints of how long its runs take."""

import tomllib
from functools import cache
from pathlib import Path

from grokstore.study.config import Config
from grokstore.study.reader import paper


def likely_length(config: Config, depth: int) -> int | None:
    """About the epoch at which such a run stops early, or None if nothing is known of it."""
    return _hints().get((config, depth))


@cache
def _hints() -> dict[tuple[Config, int], int]:
    by_label = tomllib.loads(Path(__file__).with_name("lengths.toml").read_text("utf-8"))
    return {
        (paper().configs[label], int(depth)): epochs
        for label, by_depth in by_label.items()
        for depth, epochs in by_depth.items()
    }
