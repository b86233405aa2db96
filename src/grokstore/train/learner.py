"""A model in training: its weights, its optimiser and its data."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adamw import adamw

from grokstore.records import Arrays
from grokstore.study import Trajectory
from grokstore.train.engines import ENGINES, Engine, choose
from grokstore.train.engines.base import tile_size
from grokstore.train.model import Transformer
from grokstore.train.task import split


class Learner:
    """One trajectory, advanced an epoch at a time.

    Given the `state()` of another learner, it goes on bit for bit as that one would have,
    provided the engine, machine and thread count are the same.
    """

    def __init__(
        self, trajectory: Trajectory, engine: str = "auto", device: str = "cpu", state: Arrays | None = None
    ) -> None:
        self.config = trajectory.config
        self.engine = choose(engine, self.config, trajectory.depth, device)
        self.epoch = 0 if state is None else int(state["adam.step"].item())
        self.model = Transformer.seeded(self.config, trajectory.depth, trajectory.seed).to(device)
        train, test = split(self.config, trajectory.partition)
        self._held_out = test.to(device)
        self._train = ENGINES[self.engine](self.model, train.to(device))
        self._loss = torch.zeros((), device=device)

        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._means = [torch.zeros_like(p) for p in self._trained.values()]
        self._squares = [torch.zeros_like(p) for p in self._trained.values()]
        self._steps = [torch.full((), float(self.epoch), device=device) for _ in self._trained]
        if state is not None:
            # Copied into PyTorch's own memory: BLAS may round differently at another alignment.
            for name, tensor in (self.model.state_dict() | self._moments()).items():
                tensor.copy_(torch.tensor(state[name]))

    def step(self) -> None:
        """Make one full-batch AdamW update. Nothing here waits for a GPU."""
        parameters: list[Tensor] = list(self._trained.values())
        for parameter in parameters:
            parameter.grad = None
        self._loss = self._train.backward()
        with torch.no_grad():
            adamw(
                parameters,
                [p.grad for p in parameters if p.grad is not None],
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=self.config.betas[0],
                beta2=self.config.betas[1],
                lr=self.config.learning_rate,
                weight_decay=self.config.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        self.epoch += 1

    def diverged(self) -> bool:
        """Whether the loss that the last step differentiated was not finite."""
        return not math.isfinite(self._loss.item())

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Accuracy and cross-entropy (without any penalty) on both sets, and the L2 norm of all weights."""
        train_acc, train_loss = _score(self._train)
        test_acc, test_loss = _score(self._test)
        squares = math.fsum(p.cpu().double().square().sum().item() for p in self.model.parameters())
        return {
            "train_acc": train_acc,
            "test_acc": test_acc,
            "train_loss": train_loss,
            "test_loss": test_loss,
            "weight_norm": math.sqrt(squares),
        }

    @torch.no_grad()
    def attention_entropy(self) -> float:
        """The plain model's attention entropy, averaged over the held-out examples."""
        tiles = self._held_out.tiles(tile_size(self.model, 512))
        entropies = [self.model.attention_entropy(self._held_out.tokens[tile]) for tile in tiles]
        return torch.cat(entropies).cpu().double().mean().item()

    def weights(self) -> Arrays:
        """Copies of the weights, under their checkpoint names."""
        return _arrays(self.model.state_dict())

    def state(self) -> Arrays:
        """All that is needed to go on: the weights, Adam's moments and the number of updates."""
        return self.weights() | _arrays(self._moments() | {"adam.step": torch.tensor([self.epoch])})

    @cached_property
    def _test(self) -> Engine:
        return ENGINES[self.engine](self.model, self._held_out)

    def _moments(self) -> dict[str, Tensor]:
        return {
            f"adam.{kind}.{name}": moment
            for kind, moments in (("exp_avg", self._means), ("exp_avg_sq", self._squares))
            for name, moment in zip(self._trained, moments, strict=True)
        }


def _score(engine: Engine) -> tuple[float, float]:
    """Accuracy and mean cross-entropy on an engine's examples."""
    correct, losses = [], []
    for logits, targets in engine.predictions():
        best, answers = logits.max(-1)
        correct.append((answers == targets) & ~best.isnan())
        losses.append(F.cross_entropy(logits, targets, reduction="none"))
    accuracy = int(torch.cat(correct).sum()) / len(engine.examples)
    return accuracy, torch.cat(losses).cpu().double().mean().item()


def _arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
