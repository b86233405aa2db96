"""Hold an engine to the plain module, on the device where it is about to run."""

import torch
from torch import Tensor

from grokstore.train.engines.base import Engine
from grokstore.train.engines.plain import Plain

LOSS_TOLERANCE = 1e-5
# In float32 a few ReLUs fall on the other side of zero, and a gradient far below the others is mostly noise.
GRADIENT_TOLERANCE, NOISE_FLOOR = 1e-2, 1e-5


def disagreement(engine: Engine) -> str | None:
    """How the engine's loss or gradient differs from the plain module's by more than rounding, if it does.

    Call it at a model's initial weights. Late in training the gradient is itself mostly rounding.
    """
    (loss, gradients), (expected_loss, expected) = map(
        _outcome, (engine, Plain(engine.model, engine.examples))
    )
    if not expected_loss.isfinite():
        return None  # the run diverges at once on any engine
    if not abs(loss - expected_loss) <= LOSS_TOLERANCE * max(float(expected_loss), 1):
        return f"its loss is {loss:.7g}, and the plain module's {expected_loss:.7g}"
    floor = NOISE_FLOOR * torch.cat(list(expected.values())).norm()
    for name, gradient in expected.items():
        if not (gradients[name] - gradient).norm() <= GRADIENT_TOLERANCE * gradient.norm() + floor:
            return f"its gradient of {name} is not the plain module's"
    return None


def _outcome(engine: Engine) -> tuple[Tensor, dict[str, Tensor]]:
    loss = engine.backward().cpu().double()
    named = engine.model.named_parameters()
    gradients = {name: p.grad.cpu().double().flatten() for name, p in named if p.grad is not None}
    engine.model.zero_grad()
    return loss, gradients
