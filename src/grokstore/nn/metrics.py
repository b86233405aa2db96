"""The further metrics that a group can ask for. Each is given a copy of the model."""

from collections.abc import Callable, Mapping

import torch

from grokstore.errors import GrokstoreError
from grokstore.nn.data import Examples
from grokstore.nn.engines.plain import Plain
from grokstore.nn.network import Network
from grokstore.nn.objective import Frozen, regularize
from grokstore.study import own_code


def grad_norm(model: Network, train: Examples) -> dict[str, float]:
    """The L2 norm of the training objective's gradient over the whole training set, before any filter."""
    Plain(model, train).backward()
    if model.config.regularizer:
        regularize(model, train)
    Frozen(model).drop_gradients()
    gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
    return {"grad_norm": torch.cat(gradients).cpu().double().norm().item()}


def tensor_norms(model: Network, train: Examples) -> dict[str, float]:
    """The L2 norm of each weight tensor."""
    weights = model.module.named_parameters()
    return {f"norm.{name}": weight.detach().cpu().double().norm().item() for name, weight in weights}


@torch.no_grad()
def softmax_collapse(model: Network, train: Examples) -> dict[str, float]:
    """The share of training examples whose float32 softmax gives the right answer exactly 1."""
    collapsed = 0
    for logits, targets in Plain(model, train).predictions():
        probabilities = logits.softmax(1).gather(1, targets[:, None])
        collapsed += int((probabilities == 1).sum())
    return {"softmax_collapse": collapsed / len(train)}


METRICS: dict[str, Callable[[Network, Examples], dict[str, float]]] = {
    function.__name__: function for function in (grad_norm, tensor_norms, softmax_collapse)
}


def measure(name: str, model: Network, train: Examples, test: Examples) -> dict[str, float]:
    """A metric's values by name. The user's own returns one number, or a dict of them."""
    if name in METRICS:
        return METRICS[name](model, train)
    with own_code.reporting_errors(name):
        result = own_code.resolve(name)(model.module, train.clone(), test.clone())
    values = result if isinstance(result, Mapping) else {name.partition(":")[2]: result}
    try:
        return {
            key: float(value.item() if torch.is_tensor(value) else value) for key, value in values.items()
        }
    except (TypeError, ValueError, RuntimeError):
        raise GrokstoreError(
            f"{name} must return one number, or a dict of them, not {result!r:.80}."
        ) from None
