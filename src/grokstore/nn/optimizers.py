"""Build an update from stages: the filters of the gradient, and then the optimiser.

study/optimizers.py has the optimisers' names and settings.
"""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from grokstore.errors import GrokstoreError
from grokstore.nn.schedules import rate_varies
from grokstore.runs import Arrays
from grokstore.study import Config, own_code
from grokstore.study.setting_types import is_own

Weights = Mapping[str, Tensor]  # the trained ones, by name
Factor = float | Tensor  # of the learning rate. Under a CUDA graph, one that varies is a tensor on the card
TINY = 1e-30


class UpdateStage:
    """One part of an update. It changes gradients or weights, and skips a weight without a gradient."""

    capturable = True  # all its state is in `tensors`, and a step reads nothing back from the device

    def __init__(self, weights: Weights, config: Config) -> None:
        self.weights = weights
        self.config = config
        self.tensors: dict[str, Tensor] = {}  # its state, under the names in a store
        self._weight_of: dict[str, str] = {}  # for each of those names

    def step(self, rate_factor: Factor) -> None:
        """Do this stage's part of one update, whose rate is `learning_rate` times `rate_factor`."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        return self.tensors

    def load(self, state: Arrays) -> None:
        for name, tensor in self.tensors.items():
            # Copied into PyTorch's own memory: BLAS may round differently at another alignment.
            tensor.copy_(torch.tensor(state[name]))

    def inherit(self, state: Arrays, parent: Config, rewound: Collection[str]) -> None:
        """At a branch, take over what the parent's state has for the weights that are not rewound."""
        for name, tensor in self.tensors.items():
            if name in state and self._weight_of[name] not in rewound:
                tensor.copy_(torch.tensor(state[name]))

    def gradients(self) -> dict[str, Tensor]:
        return {name: weight.grad for name, weight in self.weights.items() if weight.grad is not None}

    def buffers(self, prefix: str, scalar: bool = False) -> dict[str, Tensor]:
        """New state that starts at zero: for each weight, a tensor of its shape or a single number."""
        made = {name: w.new_zeros(() if scalar else w.shape) for name, w in self.weights.items()}
        self.tensors |= {f"{prefix}.{name}": tensor for name, tensor in made.items()}
        self._weight_of |= {f"{prefix}.{name}": name for name in made}
        return made


class Grokfast(UpdateStage):
    """Lee et al. 2024: add λ times a running mean of the gradient, which starts as the first one."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__(weights, config)
        self.means = self.buffers("grokfast.mean")
        self.memories = self.buffers("grokfast.memory", scalar=True)  # α, or 0 before the first update

    def step(self, rate_factor: Factor) -> None:
        for name, gradient in self.gradients().items():
            self.means[name].lerp_(gradient, 1 - self.memories[name])
            self.memories[name].fill_(self.config.grokfast_alpha)
            self.weights[name].grad = gradient.add(self.means[name], alpha=self.config.grokfast)


class Orthogonal(UpdateStage):
    """Prieto et al. 2025: remove each gradient's part along its weights, and restore its length."""

    def step(self, rate_factor: Factor) -> None:
        for name, gradient in self.gradients().items():
            w = self.weights[name].flatten()
            g = gradient.flatten()
            across = g - w.dot(g) / (w.dot(w) + TINY) * w
            self.weights[name].grad = (across * (g.norm() / (across.norm() + TINY))).view_as(gradient)


class Adam(UpdateStage):
    """PyTorch's fused AdamW, or its Adam, where decay is added to the gradient."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__(weights, config)
        self.means = self.buffers("adam.exp_avg")
        self.squares = self.buffers("adam.exp_avg_sq")
        self.steps = self.buffers("adam.steps", scalar=True)  # how many updates each weight has had

    def step(self, rate_factor: Factor) -> None:
        config = self.config
        gradients = self.gradients()
        function = adam if config.optimizer == "adam" else adamw
        function(
            params=[self.weights[name] for name in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.means[name] for name in gradients],
            exp_avg_sqs=[self.squares[name] for name in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self.steps[name] for name in gradients],
            fused=True,
            amsgrad=False,
            beta1=config.betas[0],
            beta2=config.betas[1],
            lr=config.learning_rate * rate_factor,
            weight_decay=config.weight_decay,
            eps=config.adam_eps,
            maximize=False,
        )


class Sgd(UpdateStage):
    """SGD with momentum as in PyTorch, where weight decay is added to the gradient."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__(weights, config)
        self.velocities = self.buffers("sgd.momentum")

    def step(self, rate_factor: Factor) -> None:
        config = self.config
        rate = config.learning_rate * rate_factor
        for name, gradient in self.gradients().items():
            weight = self.weights[name]
            velocity = self.velocities[name]
            velocity.mul_(config.momentum).add_(gradient.add(weight, alpha=config.weight_decay))
            if isinstance(rate, Tensor):
                weight.addcmul_(velocity, rate, value=-1)
            else:
                weight.add_(velocity, alpha=-rate)


class TorchOptimizer(UpdateStage):
    """Any `torch.optim.Optimizer`. Its state is stored as tensors, and as JSON for the rest."""

    capturable = False

    def __init__(self, weights: Weights, config: Config, make: Callable[[list[Tensor], Config], Any]) -> None:
        super().__init__(weights, config)
        self._make = make
        with own_code.reporting_errors(config.optimizer):
            self.optimizer = make(list(weights.values()), config)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise GrokstoreError(f"{config.optimizer} must return a torch.optim.Optimizer.")
        self.rates = [group.get("lr", 0.0) for group in self.optimizer.param_groups]

    def step(self, rate_factor: Factor) -> None:
        with own_code.reporting_errors(self.config.optimizer):
            if rate_varies(self.config):  # otherwise the optimiser is free to set its own
                for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
                    group["lr"] = rate * rate_factor
            self.optimizer.step()

    def state(self) -> dict[str, Tensor]:
        with own_code.reporting_errors(self.config.optimizer):
            return _as_tensors(self.optimizer.state_dict())

    def load(self, state: Arrays) -> None:
        with own_code.reporting_errors(self.config.optimizer):
            self.optimizer.load_state_dict(_as_state_dict(state))

    def inherit(self, state: Arrays, parent: Config, rewound: Collection[str]) -> None:
        """A `state_dict` holds the parent's settings too, which give way to those that the branch changes."""
        with own_code.reporting_errors(self.config.optimizer):
            inherited = _as_state_dict(state)
            fresh = self.optimizer.state_dict()
            parents = self._make(list(self.weights.values()), parent).state_dict()
            if _grouping(inherited) != _grouping(fresh):
                raise GrokstoreError(
                    f"{self.config.optimizer} has other weights or groups after the branch than before it. "
                    'Set branch_optimizer = "reset".'
                )
            groups = (inherited["param_groups"], parents["param_groups"], fresh["param_groups"])
            for group, before, after in zip(*groups, strict=True):
                group |= {key: value for key, value in after.items() if not _equal(value, before.get(key))}
                if rate_varies(parent) and "lr" in after:
                    group["lr"] = after["lr"]

            lost = {id(self.weights[name]) for name in rewound if name in self.weights}
            in_order = [weight for group in self.optimizer.param_groups for weight in group["params"]]
            for index, weight in enumerate(in_order):
                if id(weight) in lost:
                    inherited["state"].pop(index, None)
                    if index in fresh["state"]:
                        inherited["state"][index] = fresh["state"][index]
            self.optimizer.load_state_dict(inherited)


def _grouping(state_dict: dict[str, Any]) -> list[list[int]]:
    return [list(group["params"]) for group in state_dict["param_groups"]]


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return torch.equal(one, other)
    return bool(one == other)


def _as_tensors(state_dict: dict[str, Any]) -> dict[str, Tensor]:
    """An optimiser's tensors, and one more that holds the rest of its state as JSON."""
    tensors: dict[str, Tensor] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            name = f"optimizer.{len(tensors)}"
            tensors[name] = value
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[key, encode(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return {"list": list(map(encode, value))}
        return value

    text = json.dumps(encode(state_dict)).encode()
    return tensors | {"optimizer.json": torch.tensor(list(text), dtype=torch.uint8)}


def _as_state_dict(state: Arrays) -> dict[str, Any]:
    """The inverse of `_as_tensors`."""

    def decode(value: dict[str, Any]) -> Any:
        if "tensor" in value:
            return torch.tensor(state[value["tensor"]])
        return dict(value["dict"]) if "dict" in value else value["list"]

    state_dict: dict[str, Any] = json.loads(np.asarray(state["optimizer.json"]).tobytes(), object_hook=decode)
    return state_dict


def _muon(weights: Weights, config: Config) -> list[UpdateStage]:
    """Muon on the matrices of the blocks or hidden layers, and AdamW on the rest."""
    inner = {
        name: w for name, w in weights.items() if w.ndim == 2 and name.startswith(("blocks.", "hidden."))
    }
    if not inner:
        raise GrokstoreError(f"Muon needs matrices under `blocks` or `hidden`, and {config.model} has none.")
    rest = {name: weight for name, weight in weights.items() if name not in inner}

    def make(matrices: list[Tensor], config: Config) -> torch.optim.Optimizer:
        return torch.optim.Muon(
            matrices, config.learning_rate, config.weight_decay, adjust_lr_fn="match_rms_adamw"
        )

    return [TorchOptimizer(inner, config, make), Adam(rest, config)]


# Any of PyTorch's fits as: lambda weights, config: [TorchOptimizer(weights, config, make)]
OPTIMIZERS: dict[str, Callable[[Weights, Config], list[UpdateStage]]] = {
    "adamw": lambda weights, config: [Adam(weights, config)],
    "adam": lambda weights, config: [Adam(weights, config)],
    "sgd": lambda weights, config: [Sgd(weights, config)],
    "muon": _muon,
}


def stages(weights: Weights, config: Config) -> list[UpdateStage]:
    """The stages of this config's update, in order."""
    filters: list[UpdateStage] = []
    if config.grokfast:
        filters.append(Grokfast(weights, config))
    if config.orthogonal_gradients:
        filters.append(Orthogonal(weights, config))
    if is_own(config.optimizer):
        return [*filters, TorchOptimizer(weights, config, own_code.resolve(config.optimizer))]
    return [*filters, *OPTIMIZERS[config.optimizer](weights, config)]
