"""Try a run before training: its patterns and branches, and that the user's code works and can be paused."""

import contextlib
import sys
from collections.abc import Sequence

import numpy as np

from grokstore.errors import GrokstoreError
from grokstore.nn import models
from grokstore.nn.branching import require_same_shapes
from grokstore.nn.learner import EPOCH, Learner
from grokstore.nn.objective import Frozen
from grokstore.nn.optimizers import TorchOptimizer
from grokstore.nn.patterns import matching_tensors
from grokstore.runs import METRICS
from grokstore.study import Trajectory, own_code
from grokstore.study.own_code import Sources
from grokstore.study.setting_types import is_own
from grokstore.train.trajectory.attributes import Picture, first_difference, picture_of
from grokstore.train.trajectory.recorder import measure

UPDATES_BEFORE_PAUSE = 2


def try_out(trajectory: Trajectory, metrics: Sequence[str], sources: Sources) -> list[str]:
    """Raise if the run would fail, at its start or at a branch. Returns the names that its metrics record."""
    own_code.adopt(sources)
    _check_models(trajectory)
    if not (trajectory.config.own_code or any(map(is_own, metrics)) or _changes_what_is_trained(trajectory)):
        return []
    packages = set(sources.only(trajectory.config.own_code).hashes)
    state = None
    for branch_epoch in [*trajectory.config.branch_epochs, None]:
        part = trajectory if branch_epoch is None else trajectory.at(branch_epoch)
        with contextlib.closing(Learner(part, "plain", state=state)) as learner:
            learner.step()
            measure(learner, learner.weights())
            names = [name for metric in metrics for name in learner.evaluator.measure(metric)]
            if part.config.own_code:
                _require_resuming(part, learner, packages)
            if branch_epoch is not None:  # as if the parent had got that far
                state = learner.state() | {EPOCH: np.array([branch_epoch])}
    for name in names:
        if names.count(name) > 1 or name in METRICS:
            raise GrokstoreError(f"two metrics are called {name!r}. Rename yours.")
    return names


def _check_models(trajectory: Trajectory) -> None:
    """Hold each of the run's configs against its model: its patterns, and its parent's shapes."""
    config = trajectory.config
    parent = None
    for part in [*map(config.at, config.branch_epochs), config]:
        network = models.seeded(part, trajectory.depth, trajectory.seed)
        Frozen(network)
        matching_tensors(network.module, "rewind", part.rewind)
        if parent is not None:
            require_same_shapes(parent, network)
        parent = network


def _changes_what_is_trained(trajectory: Trajectory) -> bool:
    """Whether a branch changes the kind of attention.

    Uniform attention has fewer weights to train, which not every optimiser's state can follow.
    """
    return len({config.attention for config in trajectory.config.ancestry}) > 1


def _require_resuming(trajectory: Trajectory, learner: Learner, packages: set[str]) -> None:
    """Refuse state that a pause would lose: save, reload, update both learners once, and compare them.

    That update overwrites whatever is only a cache, so what still differs is state that a pause loses.
    """
    for _ in range(UPDATES_BEFORE_PAUSE - 1):
        learner.step()
    modules = {name for name in sys.modules if name in packages or name.partition(".")[0] in packages}
    with contextlib.closing(Learner(trajectory, "plain", state=learner.state())) as reloaded:
        globals_before = _picture_of_modules(modules)
        learner.step()
        lost = first_difference(_picture_of_modules(modules), globals_before)
        reloaded.step()
        _evaluate_own_model(learner)
        _evaluate_own_model(reloaded)
        lost = lost or first_difference(_picture(learner, modules), _picture(reloaded, modules))
        if lost:
            raise GrokstoreError(
                f"{lost} is state outside any state_dict, so a pause would change the run. Keep it in a "
                "buffer of the model (register_buffer), or in the optimiser's `state` or `param_groups`."
            )
        theirs = reloaded.state()
        for name, array in learner.state().items():
            if name not in theirs or array.tobytes() != theirs[name].tobytes():
                raise GrokstoreError(
                    f"after being saved and reloaded, its next update gave another {name}. Your code keeps "
                    "state outside any state_dict, or draws from a generator of its own."
                )


def _evaluate_own_model(learner: Learner) -> None:
    """Evaluate the user's own model, so that it has the attributes that only an evaluation sets."""
    if is_own(learner.config.model):
        learner.evaluate()


def _picture_of_modules(modules: set[str]) -> Picture:
    picture: Picture = {}
    for name in sorted(modules):
        picture |= picture_of(sys.modules[name], name, modules)
    return picture


def _picture(learner: Learner, modules: set[str]) -> Picture:
    """The attributes of the user's model and optimiser. Those that a `state_dict` holds come last."""
    picture: Picture = {}
    if is_own(learner.config.model):
        picture |= picture_of(learner.model, type(learner.model).__name__, modules)
    for stage in learner.stages:
        if isinstance(stage, TorchOptimizer):
            picture |= picture_of(stage.optimizer, type(stage.optimizer).__name__, modules)
    saved = ("._parameters[", ".param_groups[", ".state[")  # they differ once anything else does
    return dict(sorted(picture.items(), key=lambda item: any(part in item[0] for part in saved)))
