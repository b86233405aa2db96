"""The learning rate of each update, as a pure function of the config and the update's number."""

from grokstore.study import Config


def rate_factor(config: Config, update: int) -> float:
    """The multiple of `learning_rate` that an update uses. Updates count from 1."""
    return min(1.0, update / max(config.warmup, 1))


def rate_varies(config: Config) -> bool:
    """Whether `rate_factor` may be anything but 1."""
    return bool(config.warmup)
