"""A model in training, and its update."""

import contextlib
import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from grokstore.nn import branching, devices, models, optimizers, randomness
from grokstore.nn.data import Batches, split
from grokstore.nn.engines import ENGINES
from grokstore.nn.engines.check import checked
from grokstore.nn.evaluation import Evaluator
from grokstore.nn.lanes import take_lane
from grokstore.nn.objective import Frozen, regularize
from grokstore.nn.patterns import matching_tensors
from grokstore.nn.schedules import rate_factor, rate_varies
from grokstore.nn.stepper import GraphStepper, Stepper
from grokstore.runs import Arrays
from grokstore.study import Trajectory
from grokstore.study.setting_types import is_own

EPOCH = "adam.step"  # the name in a stored state of the number of updates made, whatever the optimiser
ADAM_MEAN = "adam.exp_avg."
ADAM_STEPS = "adam.steps."  # before a weight's name: Adam's own count for it, left out where it is the epoch


class Learner:
    """One trajectory in training. On a CUDA card it holds a stream and a graph until `close`.

    It sets its process up for repeatable runs. Given the `state()` of another learner, it goes on bit for
    bit as that one would have, provided the engine and the machine are the same.

    It trains under one `config`, up to `last_epoch`. A branch there is taken by a new learner.

    Args:
        trajectory: What to train.
        engine: "auto", or an engine's name.
        device: Where to train it.
        state: Where to go on from, or None to start.
        graphs: Whether a CUDA graph may be used.
    """

    def __init__(
        self,
        trajectory: Trajectory,
        engine: str = "auto",
        device: str = "cpu",
        state: Arrays | None = None,
        *,
        graphs: bool = True,
    ) -> None:
        made = 0 if state is None else int(state[EPOCH].item())
        self.config = trajectory.config.at(made + 1)
        self.last_epoch = min((e for e in trajectory.config.branch_epochs if e > made), default=math.inf)
        self._seed = trajectory.seed
        self._device = device
        devices.require_support(self.config, device)
        devices.configure(device)
        self._lane = take_lane(device)
        with contextlib.ExitStack() as undo, randomness.generator_lock, self._lane.active():
            undo.callback(self.close)
            self.engine, problems = checked(engine, self.config, trajectory.depth, device)
            self.notices = list(problems)  # for the user: each fast path that failed its check
            devices.return_freed_memory()  # of that check, or of an earlier run
            self._build(trajectory)
            if state is not None and made == self.config.branch_epoch:
                self._branch_off(trajectory, _with_adam_steps(state))
            elif state is not None:
                self._load(_with_adam_steps(state))
            self._frozen = Frozen(self.network)
            self._stepper = self._new_stepper(made, graphs)
            undo.pop_all()

    def _build(self, trajectory: Trajectory) -> None:
        config = self.config
        self.network = models.seeded(config, trajectory.depth, trajectory.seed).to(self._device)
        self.model = self.network.module
        train, held_out = split(config, trajectory.partition)
        self._examples = train.to(self._device)
        self._held_out = held_out.to(self._device)
        self._full_batch = ENGINES[self.engine](self.network, self._examples)
        self._batches = Batches(self._examples, config.batch_size, self._seed) if config.batch_size else None
        if self._batches:
            self._mini_batch = ENGINES[self.engine](self.network, self._batches[0])
        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self.stages = optimizers.stages(self._trained, config)
        self._rate_factor: optimizers.Factor = 1.0

    def _load_weights(self, state: Arrays) -> None:
        self.model.load_state_dict({name: torch.tensor(state[name]) for name in self.model.state_dict()})

    def _load(self, state: Arrays) -> None:
        self._load_weights(state)
        for stage in self.stages:
            stage.load(state)

    def _branch_off(self, trajectory: Trajectory, state: Arrays) -> None:
        """Go on from the parent's state, under this config."""
        parent = self.config.at(int(state[EPOCH].item()))
        rewound = matching_tensors(self.model, "rewind", self.config.rewind)
        if self.config.branch_optimizer == "keep":
            for stage in self.stages:
                stage.inherit(state, parent, rewound)
        self._load_weights(state)
        branching.rewind(rewound, trajectory)
        if self.config.branch_optimizer == "reset":  # only now, since an optimiser may copy the weights
            self.stages = optimizers.stages(self._trained, self.config)

    def _new_stepper(self, made: int, graphs: bool) -> Stepper:
        """A stepper that replays a CUDA graph where it can, and otherwise an eager one.

        A graph needs updates that differ only in their rate, and must give the bits of the eager ones.
        """
        alike = not (self._batches or randomness.draws(self.config))
        capturable = self.engine != "plain" and all(stage.capturable for stage in self.stages)
        if self._lane.captures and alike and capturable:
            if rate_varies(self.config):  # also where no graph is used in the end, so the bits are the same
                self._rate_factor = torch.ones((), device=self._device)
            if graphs:
                state = [*self._trained.values(), *(x for s in self.stages for x in s.tensors.values())]
                stepper = GraphStepper(self._set_rate, self.update, self._lane, made, state)
                if stepper.capture():
                    return stepper
                self.notices.append(
                    f"Training without a CUDA graph on {self._device}, which is slower: "
                    "its updates are not the eager ones."
                )
        return Stepper(self._set_rate, self.update, self._lane, made)

    def close(self) -> None:
        self._lane.release()
        vars(self).clear()  # the stepper refers back here, so the memory would wait for a collection

    @property
    def epoch(self) -> int:
        """The number of updates made."""
        return self._stepper.made

    @property
    def route(self) -> str:
        """How updates are launched: "graph" or "eager"."""
        return self._stepper.route

    def diverged(self) -> bool:
        """Whether the loss that the last update differentiated was not finite."""
        return self._stepper.diverged

    def step(self, most: int = 1, seconds: float = 0.0) -> None:
        """Make one update, or as many as take about `seconds`, up to `most` and up to one that diverges."""
        assert self.epoch < self.last_epoch, "a new learner takes the branch"
        with self._lane.active():
            self._stepper.stride(int(min(most, self.last_epoch - self.epoch)), seconds)

    def _set_rate(self, number: int) -> None:
        with self._seeded(number - 1) if is_own(self.config.schedule) else contextlib.nullcontext():
            factor = rate_factor(self.config, number)
        if isinstance(self._rate_factor, Tensor):
            self._rate_factor.fill_(factor)
        else:
            self._rate_factor = factor

    def update(self, number: int) -> Tensor:
        """Make this update, counted from 1, without reading from the device. Returns its loss."""
        for weight in self._trained.values():
            weight.grad = None
        batch = self._examples
        engine = self._full_batch
        if self._batches:
            batch = self._batches[number - 1]
            engine = self._mini_batch = self._mini_batch.on(batch)
        with self._seeded(number - 1):
            with devices.arithmetic_of(self.engine, self._device):
                loss = engine.backward()
            if self.config.regularizer:
                loss = loss + regularize(self.network, batch)
            self._frozen.drop_gradients()
            with torch.no_grad():
                for stage in self.stages:
                    stage.step(self._rate_factor)
            self._frozen.restore()
        return loss

    def _seeded(self, epoch: int) -> contextlib.AbstractContextManager[None]:
        if randomness.draws(self.config):
            return randomness.seeded(self._seed, epoch, self._device)
        return contextlib.nullcontext()

    @cached_property
    def evaluator(self) -> Evaluator:
        """What measures this model, at whatever epoch it has reached."""
        return Evaluator(
            self.network,
            self._examples,
            self._held_out,
            self.engine,
            self._full_batch,
            self._device,
            self._lane,
            lambda: randomness.seeded(self._seed, self.epoch, self._device),
        )

    def evaluate(self) -> dict[str, float]:
        return self.evaluator.scores()

    def weights(self) -> Arrays:
        """Copies of the weights, under their checkpoint names."""
        return self._arrays(self.model.state_dict())

    def state(self) -> Arrays:
        """All that is needed to go on: the weights, the optimiser's state and the number of updates."""
        tensors = self.model.state_dict()
        for stage in self.stages:
            tensors |= stage.state()
        weights_may_skip_updates = is_own(self.config.model) or self.config.freeze or self.config.parent
        if not weights_may_skip_updates:  # then each of Adam's counts is the epoch
            tensors = {name: x for name, x in tensors.items() if not name.startswith(ADAM_STEPS)}
        return self._arrays(tensors) | {EPOCH: np.array([self.epoch])}

    def _arrays(self, tensors: dict[str, Tensor]) -> Arrays:
        with self._lane.active():
            copies = devices.on_host(list(tensors.values()))
        return {name: copy.detach().numpy() for name, copy in zip(tensors, copies, strict=True)}


def _with_adam_steps(state: Arrays) -> Arrays:
    """The state with Adam's step count for each weight, which `state` omits where it is the epoch."""
    weights = [name.removeprefix(ADAM_MEAN) for name in state if name.startswith(ADAM_MEAN)]
    return {ADAM_STEPS + name: state[EPOCH][0] for name in weights} | state
