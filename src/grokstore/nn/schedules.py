"""The learning rate of each update, as a pure function of the config and the update's number."""

import math
from collections.abc import Callable
from numbers import Real

from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.study import Config, own_code

# What is left of the rate's fall, by the share of `schedule_epochs` that has passed.
SHAPES: dict[str, Callable[[float], float]] = {
    "cosine": lambda passed: (1 + math.cos(math.pi * passed)) / 2,
    "linear": lambda passed: 1 - passed,
}


def rate_factor(config: Config, update: int) -> float:
    """The multiple of `learning_rate` that an update uses. Updates count from 1, at the run's start."""
    t = update - config.optimizer_start
    warm_up = min(1.0, t / max(config.warmup, 1))
    return warm_up * _scheduled(config, t)


def rate_varies(config: Config) -> bool:
    """Whether `rate_factor` may be anything but 1."""
    return bool(config.warmup) or config.schedule != "constant"


def _scheduled(config: Config, t: int) -> float:
    if config.schedule == "constant":
        return 1.0
    if config.schedule not in SHAPES:
        return _own_factor(config, t)
    assert config.schedule_epochs is not None
    passed = min(1.0, (t - 1) / config.schedule_epochs)
    return config.schedule_floor + (1 - config.schedule_floor) * SHAPES[config.schedule](passed)


def _own_factor(config: Config, t: int) -> float:
    with own_code.reporting_errors(config.schedule):
        factor = own_code.resolve(config.schedule)(t, config)
        if isinstance(factor, Tensor):
            factor = factor.item()
    if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
        raise GrokstoreError(
            f"{config.schedule} must return a finite number ≥ 0, but gave {factor!r:.80} for update {t}."
        )
    return float(factor)
