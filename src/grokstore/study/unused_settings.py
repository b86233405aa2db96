"""The settings whose stored default says something untrue of a run that does not use them."""

from collections.abc import Mapping
from typing import Any

from grokstore.study.setting_types import is_own
from grokstore.study.task_settings import DEFAULT_FRACTION
from grokstore.study.tasks import takes_modulus

SOMETIMES_UNUSED = ("operation", "modulus", "train_fraction", "width")


def without_unused(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A config's settings, with None for such as the `operation` of a data set or the `modulus` of S5.

    It reads the stored form, since a `Config` for each run of a large store would take too long.
    """
    dataset = settings["dataset"]
    has_test_set = settings["data_shape"] is not None and settings["data_shape"]["held_out"]
    has_token_table = not dataset and settings["embedding"] == "learned"
    is_used = {
        "operation": not dataset,
        "modulus": not dataset and takes_modulus(settings["operation"]),
        "train_fraction": not (settings["train_examples"] or has_test_set),
        "width": settings["model"] != "mlp" or has_token_table or settings["init"] == "normal",
    }
    if is_own(dataset):  # the user's function may read them
        is_used["modulus"] = True
        is_used["train_fraction"] |= settings["train_fraction"] != DEFAULT_FRACTION
    return {**settings, **{name: None for name in SOMETIMES_UNUSED if not is_used[name]}}
