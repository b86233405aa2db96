"""What happens to the gradient in an update: Grokfast, orthogonal gradients, and then the optimiser."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from grokstore.errors import GrokstoreError
from grokstore.runs import Arrays
from grokstore.study import Config, own_code
from grokstore.study.config import is_own

Weights = Mapping[str, Tensor]  # the trained ones, by name
TINY = 1e-30


class Stage:
    """One part of an update. It changes gradients or weights, and skips a weight without a gradient."""

    capturable = True  # all its state is in `tensors`, and a step reads nothing back from the device

    def __init__(self, weights: Weights, config: Config) -> None:
        self.weights, self.config = weights, config
        self.tensors: dict[str, Tensor] = {}  # its state, under the names in a store

    def step(self, warmth: float) -> None:
        """`warmth` is the share of the learning rate that the warm-up has reached."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        return self.tensors

    def load(self, state: Arrays) -> None:
        for name, tensor in self.tensors.items():
            # Copied into PyTorch's own memory: BLAS may round differently at another alignment.
            tensor.copy_(torch.tensor(state[name]))

    def gradients(self) -> dict[str, Tensor]:
        return {name: weight.grad for name, weight in self.weights.items() if weight.grad is not None}

    def buffers(self, prefix: str, scalar: bool = False) -> dict[str, Tensor]:
        made = {name: w.new_zeros(() if scalar else w.shape) for name, w in self.weights.items()}
        self.tensors |= {f"{prefix}.{name}": tensor for name, tensor in made.items()}
        return made


class Grokfast(Stage):
    """Lee et al. 2024: add λ times a running mean of the gradient, which starts as the first one."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__(weights, config)
        self.means, self.memories = (
            self.buffers("grokfast.mean"),
            self.buffers("grokfast.memory", scalar=True),
        )

    def step(self, warmth: float) -> None:
        for name, gradient in self.gradients().items():
            self.means[name].lerp_(gradient, 1 - self.memories[name])
            self.memories[name].fill_(self.config.grokfast_alpha)  # it is 0 before the first update
            self.weights[name].grad = gradient.add(self.means[name], alpha=self.config.grokfast)


class Orthogonal(Stage):
    """Prieto et al. 2025: remove each gradient's part along its weights, and restore its length."""

    def step(self, warmth: float) -> None:
        for name, gradient in self.gradients().items():
            w, g = self.weights[name].flatten(), gradient.flatten()
            across = g - w.dot(g) / (w.dot(w) + TINY) * w
            self.weights[name].grad = (across * (g.norm() / (across.norm() + TINY))).view_as(gradient)


class Adam(Stage):
    """PyTorch's fused AdamW, or its Adam, where decay is added to the gradient."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__(weights, config)
        self.means, self.squares = self.buffers("adam.exp_avg"), self.buffers("adam.exp_avg_sq")
        self.steps = self.buffers("adam.steps", scalar=True)

    def state(self) -> dict[str, Tensor]:
        """In a built-in model every weight has had every update, so its count is not stored."""
        own = is_own(self.config.model)
        return {name: x for name, x in self.tensors.items() if own or not name.startswith("adam.steps.")}

    def load(self, state: Arrays) -> None:
        super().load({f"adam.steps.{name}": state["adam.step"][0] for name in self.weights} | state)

    def step(self, warmth: float) -> None:
        config, gradients = self.config, self.gradients()
        weights, means, squares, steps = (
            [each[name] for name in gradients]
            for each in (self.weights, self.means, self.squares, self.steps)
        )
        (adam if config.optimizer == "adam" else adamw)(
            weights,
            list(gradients.values()),
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=config.betas[0],
            beta2=config.betas[1],
            lr=config.learning_rate * warmth,
            weight_decay=config.weight_decay,
            eps=config.adam_eps,
            maximize=False,
        )


class Sgd(Stage):
    """As PyTorch's, where decay is added to the gradient."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__(weights, config)
        self.velocities = self.buffers("sgd.momentum")

    def step(self, warmth: float) -> None:
        config = self.config
        for name, gradient in self.gradients().items():
            weight, velocity = self.weights[name], self.velocities[name]
            velocity.mul_(config.momentum).add_(gradient.add(weight, alpha=config.weight_decay))
            weight.add_(velocity, alpha=-config.learning_rate * warmth)


class TorchOptimizer(Stage):
    """Any `torch.optim.Optimizer`. Its state is stored as tensors, and as JSON for the rest."""

    capturable = False

    def __init__(self, weights: Weights, config: Config, make: Callable[[list[Tensor], Config], Any]) -> None:
        super().__init__(weights, config)
        with own_code.reporting_errors(config.optimizer):
            self.optimizer = make(list(weights.values()), config)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise GrokstoreError(f"{config.optimizer} must return a torch.optim.Optimizer.")
        self.rates = [group.get("lr", 0.0) for group in self.optimizer.param_groups]

    def step(self, warmth: float) -> None:
        with own_code.reporting_errors(self.config.optimizer):
            if self.config.warmup:
                for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
                    group["lr"] = rate * warmth
            self.optimizer.step()

    def state(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}

        def plain(value: Any) -> Any:
            if isinstance(value, Tensor):
                tensors[name := f"optimizer.{len(tensors)}"] = value
                return {"tensor": name}
            if isinstance(value, dict):
                return {"dict": [[key, plain(item)] for key, item in value.items()]}
            return {"list": list(map(plain, value))} if isinstance(value, list | tuple) else value

        with own_code.reporting_errors(self.config.optimizer):
            text = json.dumps(plain(self.optimizer.state_dict())).encode()
        return tensors | {"optimizer.json": torch.tensor(list(text), dtype=torch.uint8)}

    def load(self, state: Arrays) -> None:
        def rich(value: dict[str, Any]) -> Any:
            ((kind, content),) = value.items()
            return (
                torch.tensor(state[content])
                if kind == "tensor"
                else dict(content)
                if kind == "dict"
                else content
            )

        self.optimizer.load_state_dict(
            json.loads(np.asarray(state["optimizer.json"]).tobytes(), object_hook=rich)
        )


def _muon(weights: Weights, config: Config) -> list[Stage]:
    """Muon on the matrices of the blocks or hidden layers, and AdamW on the rest."""
    inner = {
        name: w for name, w in weights.items() if w.ndim == 2 and name.startswith(("blocks.", "hidden."))
    }
    if not inner:
        raise GrokstoreError(f"Muon needs matrices under `blocks` or `hidden`, and {config.model} has none.")
    muon = partial(torch.optim.Muon, lr=config.learning_rate, weight_decay=config.weight_decay)
    return [
        TorchOptimizer(inner, config, lambda matrices, _: muon(matrices, adjust_lr_fn="match_rms_adamw")),
        Adam({name: weight for name, weight in weights.items() if name not in inner}, config),
    ]


OPTIMIZERS: dict[str, Callable[[Weights, Config], list[Stage]]] = {
    "adamw": lambda weights, config: [Adam(weights, config)],
    "adam": lambda weights, config: [Adam(weights, config)],
    "sgd": lambda weights, config: [Sgd(weights, config)],
    "muon": _muon,
}


def stages(weights: Weights, config: Config) -> list[Stage]:
    filters = [(config.grokfast, Grokfast), (config.orthogonal_gradients, Orthogonal)]
    before = [stage(weights, config) for wanted, stage in filters if wanted]
    if is_own(config.optimizer):
        return [*before, TorchOptimizer(weights, config, own_code.resolve(config.optimizer))]
    return [*before, *OPTIMIZERS[config.optimizer](weights, config)]
