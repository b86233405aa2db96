"""Try a run with the user's own code for a few updates, to see that it works and can be paused."""

import contextlib
import sys
from collections.abc import Sequence

from grokstore.errors import GrokstoreError
from grokstore.nn.learner import Learner
from grokstore.nn.optimizers import TorchOptimizer
from grokstore.runs import METRICS
from grokstore.study import Trajectory, own_code
from grokstore.study.config import is_own
from grokstore.study.own_code import Sources
from grokstore.train.trajectory.attributes import Picture, first_difference, picture_of
from grokstore.train.trajectory.recorder import measure

UPDATES_BEFORE_PAUSE = 2


def try_out(trajectory: Trajectory, metrics: Sequence[str], sources: Sources) -> list[str]:
    """Raise if the run's code fails or would not resume. Returns the names that its metrics record."""
    own_code.adopt(sources)
    with contextlib.closing(Learner(trajectory, "plain")) as learner:
        learner.step()
        measure(learner, learner.weights())
        names = [name for metric in metrics for name in learner.evaluator.measure(metric)]
        if trajectory.config.own_code:
            _require_resuming(trajectory, learner, set(sources.only(trajectory.config.own_code).hashes))
    for name in names:
        if names.count(name) > 1 or name in METRICS:
            raise GrokstoreError(f"two metrics are called {name!r}. Rename yours.")
    return names


def _require_resuming(trajectory: Trajectory, learner: Learner, packages: set[str]) -> None:
    """Hold a learner that went on against one that was saved and reloaded, an update later.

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
    """So that what only an evaluation sets is there in both learners."""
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
