"""A model in training: its weights, its optimiser and its data."""

import contextlib
import math
import threading
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adamw import adamw

from grokstore.records import Arrays
from grokstore.study import Config, Trajectory
from grokstore.train.engines import ENGINES, Engine, choose
from grokstore.train.engines.base import tile_size
from grokstore.train.engines.check import disagreement
from grokstore.train.lanes import take_lane
from grokstore.train.model import Transformer
from grokstore.train.stepper import Stepper, first_line
from grokstore.train.task import Examples, split

_building = threading.Lock()  # initial weights come from torch's one global generator
_triton_problems: dict[tuple[Config, int, str], str | None] = {}  # by config, depth and device


class Learner:
    """One trajectory in training. On a CUDA card it holds a stream and a graph until `close`.

    Given the `state()` of another learner, it goes on bit for bit as that one would have,
    provided the engine, machine and thread count are the same.
    """

    def __init__(
        self, trajectory: Trajectory, engine: str = "auto", device: str = "cpu", state: Arrays | None = None
    ) -> None:
        self.config = trajectory.config
        self.engine = choose(engine, self.config, trajectory.depth, device)
        self.epoch = 0 if state is None else int(state["adam.step"].item())
        self.notices: list[str] = []  # for the user: each fast path that failed its check
        self._lane = take_lane(device)
        with contextlib.ExitStack() as undo, _building, self._lane.active():
            undo.callback(self.close)
            self._build(trajectory, device, state)
            undo.pop_all()

    def _build(self, trajectory: Trajectory, device: str, state: Arrays | None) -> None:
        self.model = Transformer.seeded(self.config, trajectory.depth, trajectory.seed).to(device)
        train, self._held_out = (part.to(device) for part in split(self.config, trajectory.partition))
        if self.engine == "triton":
            key = self.config, trajectory.depth, device
            if key not in _triton_problems:
                _triton_problems[key] = self._try_engine(train)
            if problem := _triton_problems[key]:
                self.notices.append(
                    f"Training with the tiled engine on {device}. The triton engine {problem}."
                )
                self.engine = "tiled"
        self._train = ENGINES[self.engine](self.model, train)

        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._means = [torch.zeros_like(p) for p in self._trained.values()]
        self._squares = [torch.zeros_like(p) for p in self._trained.values()]
        self._steps = [torch.full((), float(self.epoch), device=device) for _ in self._trained]
        if state is not None:
            # Copied into PyTorch's own memory: BLAS may round differently at another alignment.
            for name, tensor in (self.model.state_dict() | self._moments()).items():
                tensor.copy_(torch.tensor(state[name]))
        changing = [*self._trained.values(), *self._means, *self._squares, *self._steps]
        self._stepper = Stepper(self.update, changing, self._lane)
        if self._lane.captures and self.engine != "plain" and (problem := self._stepper.use_graph()):
            self.notices.append(f"Training without a CUDA graph on {device}, which is slower: {problem}.")

    def _try_engine(self, examples: Examples) -> str | None:
        try:
            problem = disagreement(ENGINES[self.engine](self.model, examples))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton or a C compiler is missing, or the card is too old
            self.model.zero_grad()
            return f"cannot run: {first_line(error)}"
        return problem and f"is wrong here: {problem}"

    def close(self) -> None:
        self._lane.release()
        vars(
            self
        ).clear()  # the stepper refers back to the learner, so its memory would wait for a collection

    @property
    def route(self) -> str:
        """How updates are launched: "graph" or "eager"."""
        return self._stepper.route

    def step(self, most: int = 1, seconds: float = 0.0) -> None:
        """Make one update, or as many as take about `seconds`, up to `most` and up to one that diverges."""
        with self._lane.active():
            self.epoch += self._stepper.stride(most, seconds)

    def diverged(self) -> bool:
        """Whether the loss that the last update differentiated was not finite."""
        return self._stepper.diverged

    def update(self) -> Tensor:
        """One full-batch AdamW update, in place and without reading from the device. Returns the loss."""
        parameters: list[Tensor] = list(self._trained.values())
        for parameter in parameters:
            parameter.grad = None
        loss = self._train.backward()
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
        return loss

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Accuracy and cross-entropy (without any penalty) on both sets, and the L2 norm of all weights."""
        with self._lane.active():
            train_acc, train_loss = _score(self._train)
            test_acc, test_loss = _score(self._test)
            weights = _on_host(list(self.model.parameters()))
        squares = math.fsum(weight.double().square().sum().item() for weight in weights)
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
        with self._lane.active():
            entropies = [self.model.attention_entropy(self._held_out.tokens[tile]) for tile in tiles]
            return torch.cat(entropies).cpu().double().mean().item()

    def weights(self) -> Arrays:
        """Copies of the weights, under their checkpoint names."""
        return self._arrays(self.model.state_dict())

    def state(self) -> Arrays:
        """All that is needed to go on: the weights, Adam's moments and the number of updates."""
        return self._arrays(self.model.state_dict() | self._moments()) | {"adam.step": np.array([self.epoch])}

    def _arrays(self, tensors: dict[str, Tensor]) -> Arrays:
        with self._lane.active():
            return {
                name: x.numpy() for name, x in zip(tensors, _on_host(list(tensors.values())), strict=True)
            }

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


def _on_host(tensors: list[Tensor]) -> list[Tensor]:
    """Copies in main memory, by one transfer: each would wait its turn on a shared card."""
    parts = torch.split(torch.cat([x.flatten() for x in tensors]).cpu(), [x.numel() for x in tensors])
    return [part.view(x.shape).clone() for part, x in zip(parts, tensors, strict=True)]
