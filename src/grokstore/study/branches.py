"""What a branch takes from its parent, and what it may change.

A branch's config holds its parent's config. It is thus a recipe from epoch 0, and refers to no stored run.
"""

from typing import Any

from grokstore.errors import StudyError
from grokstore.study.config import BRANCH_KEYS, Config
from grokstore.study.keys import spelled

MAX_GENERATIONS = 16
_START_ONLY = ("init", "init_scale", "frequencies")


def inherited_settings(parent: Config) -> dict[str, Any]:
    """The settings that a branch starts from. How the parent itself branched is not among them."""
    return parent.model_dump(exclude=set(BRANCH_KEYS), exclude_unset=True)


def check_branch(config: Config, where: str) -> None:
    """Refuse a change that cannot be made in mid-run. Shapes are compared later, on the models themselves."""
    if config.parent is None or config.branch_epoch is None:
        return
    if len(config.ancestry) > MAX_GENERATIONS:
        raise StudyError(f"{where}: a chain of parents may have at most {MAX_GENERATIONS} configs")
    before = config.parent.at(config.branch_epoch)

    def change(key: str) -> str:
        return f"{key} is {spelled(getattr(before, key))} before it and {spelled(getattr(config, key))} after"

    if config.model != before.model:
        raise StudyError(f"{where}: a branch keeps its parent's model, but {change('model')}")
    for key in _START_ONLY:
        if getattr(config, key) != getattr(before, key):
            raise StudyError(
                f"{where}: {key} acts only at the start, so a branch cannot change it: {change(key)}. "
                "Set it in the parent"
            )
    if config.optimizer != before.optimizer and config.branch_optimizer == "keep":
        raise StudyError(
            f'{where}: a branch that changes its optimiser needs branch_optimizer = "reset": '
            f"{change('optimizer')}"
        )
