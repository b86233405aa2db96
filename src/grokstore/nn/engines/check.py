"""Check an engine against the plain module, on the device where it is about to run."""

from functools import cache

import torch
from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.nn import models
from grokstore.nn.data import split
from grokstore.nn.devices import out_of_memory
from grokstore.nn.engines import ENGINES, choose, usable
from grokstore.nn.engines.base import Engine, side_tile_size
from grokstore.nn.engines.plain import Plain
from grokstore.study import Config
from grokstore.text import first_line

LOSS_TOLERANCE = 1e-5
# In float32 a few ReLUs fall on the other side of zero, and a gradient far below the others is mostly noise.
GRADIENT_TOLERANCE = 1e-2
NOISE_FLOOR = 1e-5
EXAMPLES_ON_A_CPU = 512  # the plain module takes seconds over a deep model's whole training set


@cache
def checked(engine: str, config: Config, depth: int, device: str) -> tuple[str, tuple[str, ...]]:
    """The chosen engine if it agrees with the plain module, or else the next that does, with the reasons."""
    choices = usable(config, depth, device)
    first = choices.index(choose(engine, config, depth, device))
    problems = []
    for name in choices[first:]:
        problem = None if name == "plain" else _problem(name, config, depth, device)
        if not problem:
            break
        problems.append(f"The {name} engine {problem}.")
    return name, tuple(f"Training with the {name} engine on {device}. {problem}" for problem in problems)


def _problem(engine: str, config: Config, depth: int, device: str) -> str | None:
    """Why an engine cannot be trusted with this model on this device, or None if it can.

    One seed and partition stand for all, so that no run's engine depends on which run came first.
    """
    model = models.seeded(config, depth, 0).to(device)
    examples = split(config, 0)[0].to(device)
    if device == "cpu":  # on a card the size of a batch decides which kernels run
        examples = examples[: side_tile_size(model, EXAMPLES_ON_A_CPU)]
    try:
        problem = disagreement(ENGINES[engine](model, examples))
    except Exception as error:  # Triton or a C compiler is missing, or the card is too old
        if out_of_memory(error) or isinstance(error, GrokstoreError):
            raise
        return f"cannot run: {first_line(error)}"
    return problem and f"is wrong here: {problem}"


def disagreement(engine: Engine) -> str | None:
    """How the engine's loss or gradient differs from the plain module's by more than rounding, if it does.

    Call it at a model's initial weights. Late in training the gradient is itself mostly rounding.
    """
    loss, gradients = _loss_and_gradients(engine)
    expected_loss, expected = _loss_and_gradients(Plain(engine.model, engine.examples))
    if not expected_loss.isfinite():
        return None  # the run diverges at once on any engine
    if not abs(loss - expected_loss) <= LOSS_TOLERANCE * max(float(expected_loss), 1):
        return f"its loss is {loss:.7g}, and the plain module's {expected_loss:.7g}"
    floor = NOISE_FLOOR * torch.cat(list(expected.values())).norm()
    for name, gradient in expected.items():
        if not (gradients[name] - gradient).norm() <= GRADIENT_TOLERANCE * gradient.norm() + floor:
            return f"its gradient of {name} is not the plain module's"
    return None


def _loss_and_gradients(engine: Engine) -> tuple[Tensor, dict[str, Tensor]]:
    loss = engine.backward().cpu().double()
    named = engine.model.named_parameters()
    gradients = {name: p.grad.cpu().double().flatten() for name, p in named if p.grad is not None}
    engine.model.zero_grad()
    return loss, gradients
