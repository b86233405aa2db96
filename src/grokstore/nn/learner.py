"""A model in training: its weights, its optimiser and its data."""

import contextlib
import copy
import math
import random
import threading
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from grokstore.nn import metrics, models, optimizers
from grokstore.nn.data import Batches, split
from grokstore.nn.devices import flushing_subnormals
from grokstore.nn.engines import ENGINES, Engine
from grokstore.nn.engines.base import tile_size
from grokstore.nn.engines.check import checked
from grokstore.nn.lanes import take_lane
from grokstore.nn.stepper import Stepper
from grokstore.nn.transformer import Transformer
from grokstore.runs import Arrays
from grokstore.study import Trajectory

_drawing = threading.RLock()  # initial weights and dropout come from torch's one global generator


class Learner:
    """One trajectory in training. On a CUDA card it holds a stream and a graph until `close`.

    Given the `state()` of another learner, it goes on bit for bit as that one would have,
    provided the engine, machine and thread count are the same.
    """

    def __init__(
        self, trajectory: Trajectory, engine: str = "auto", device: str = "cpu", state: Arrays | None = None
    ) -> None:
        self.config, self._seed, self._device = trajectory.config, trajectory.seed, device
        self.epoch = 0 if state is None else int(state["adam.step"].item())
        self._lane = take_lane(device)
        with contextlib.ExitStack() as undo, _drawing, self._lane.active():
            undo.callback(self.close)
            self.engine, problems = checked(engine, self.config, trajectory.depth, device)
            self.notices = list(problems)  # for the user: each fast path that failed its check
            self._build(trajectory, device, state)
            undo.pop_all()

    def _build(self, trajectory: Trajectory, device: str, state: Arrays | None) -> None:
        config = self.config
        self._network = models.seeded(config, trajectory.depth, trajectory.seed).to(device)
        self.model, self.shape = self._network.module, self._network.shape
        self._examples, self._held_out = (part.to(device) for part in split(config, trajectory.partition))
        self._train = ENGINES[self.engine](self._network, self._examples)
        self._batches = Batches(self._examples, config.batch_size, self._seed) if config.batch_size else None

        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._stages = optimizers.stages(self._trained, config)
        if state is not None:
            self.model.load_state_dict({name: torch.tensor(state[name]) for name in self.model.state_dict()})
            for stage in self._stages:
                stage.load(state)
        # A steady update is the same work each time, on tensors that can be rewound.
        self._steady = not (self._batches or config.own_code or config.dropout) and all(
            s.capturable for s in self._stages
        )
        changing = [*self._trained.values(), *(x for stage in self._stages for x in stage.tensors.values())]
        self._stepper = Stepper(self.update, changing, self._lane)
        graph = self._lane.captures and self._steady and not config.warmup and self.engine != "plain"
        if graph and (problem := self._stepper.use_graph()):
            self.notices.append(f"Training without a CUDA graph on {device}, which is slower: {problem}.")

    def close(self) -> None:
        self._lane.release()
        vars(self).clear()  # the stepper refers back here, so the memory would wait for a collection

    @property
    def route(self) -> str:
        """How updates are launched: "graph" or "eager"."""
        return self._stepper.route

    def step(self, most: int = 1, seconds: float = 0.0) -> None:
        """Make one update, or as many as take about `seconds`, up to `most` and up to one that diverges."""
        steady = self._steady and self.epoch >= self.config.warmup
        with self._lane.active(), self._random_state():
            self.epoch += self._stepper.stride(most if steady else 1, seconds)

    @contextlib.contextmanager
    def _random_state(self) -> Iterator[None]:
        """The user's code draws from the seed and the epoch alone, so dropout resumes exactly."""
        if not (self.config.own_code or self.config.dropout):
            yield
            return
        with _drawing, torch.random.fork_rng(devices=[]):
            self._reseed()
            yield

    def _reseed(self) -> None:
        seed = random.Random(f"{self._seed}@{self.epoch}").getrandbits(32)
        (torch.default_generator if self._device == "cpu" else torch).manual_seed(seed)

    def _arithmetic(self) -> contextlib.AbstractContextManager[None]:
        """The context for an engine's work. The optimiser stays outside it: Adam squares tiny gradients."""
        fast = self._device == "cpu" and self.engine != "plain"
        return flushing_subnormals() if fast else contextlib.nullcontext()

    def diverged(self) -> bool:
        """Whether the loss that the last update differentiated was not finite."""
        return self._stepper.diverged

    def update(self) -> Tensor:
        """One update, in place and without reading from the device. Returns the loss."""
        for weight in self._trained.values():
            weight.grad = None
        engine = (
            ENGINES[self.engine](self._network, self._batches[self.epoch]) if self._batches else self._train
        )
        with self._arithmetic():
            loss = engine.backward()
        warmth = min(1.0, (self.epoch + 1) / max(self.config.warmup, 1))
        with torch.no_grad():
            for stage in self._stages:
                stage.step(warmth)
        return loss

    def measure(self, metric: str) -> dict[str, float]:
        """The values of one of `metrics.METRICS`, or of the user's own."""
        with self._lane.active(), _drawing, torch.random.fork_rng(devices=[]):
            self._reseed()
            model = copy.deepcopy(self._network).eval()
            model.zero_grad()
            return metrics.measure(metric, model, self._examples, self._held_out)

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Accuracy and cross-entropy (without any penalty) on both sets, and the L2 norm of all weights."""
        with self._lane.active(), self._random_state():
            self._network.eval()
            with self._arithmetic():
                train_acc, train_loss = _score(self._train)
                test_acc, test_loss = _score(self._test)
            self._network.train()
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
        """The plain model's attention entropy, averaged over the held-out examples. NaN if it has none."""
        if not isinstance(model := self._network, Transformer):
            return math.nan
        tiles = self._held_out.tiles(tile_size(model, 512))
        with self._lane.active():
            model.eval()
            entropies = [model.attention_entropy(self._held_out.tokens[tile]) for tile in tiles]
            model.train()
            return torch.cat(entropies).cpu().double().mean().item()

    def weights(self) -> Arrays:
        """Copies of the weights, under their checkpoint names."""
        return self._arrays(self.model.state_dict())

    def state(self) -> Arrays:
        """All that is needed to go on: the weights, the optimiser's state and the number of updates."""
        states = {name: x for stage in self._stages for name, x in stage.state().items()}
        return self._arrays(self.model.state_dict() | states) | {"adam.step": np.array([self.epoch])}

    def _arrays(self, tensors: dict[str, Tensor]) -> Arrays:
        with self._lane.active():
            return {
                name: x.detach().numpy()
                for name, x in zip(tensors, _on_host(list(tensors.values())), strict=True)
            }

    @cached_property
    def _test(self) -> Engine:
        return ENGINES[self.engine](self._network, self._held_out)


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
    if len({(x.dtype, x.device) for x in tensors}) > 1:
        return [x.detach().cpu().clone() for x in tensors]
    parts = torch.split(torch.cat([x.flatten() for x in tensors]).cpu(), [x.numel() for x in tensors])
    return [part.view(x.shape).clone() for part, x in zip(parts, tensors, strict=True)]
