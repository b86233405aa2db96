"""Which names and values a run's labels, own metrics and params may have."""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from grokstore.errors import StoreError
from grokstore.runs import METRICS
from grokstore.study import Labels

MAX_METRICS = 1_000  # of one run, beyond the standard ones
MAX_PARAMS = 500
MAX_NAME = 100
MAX_LABEL = 1_000
CUBE_NAMES = frozenset(
    (
        *Labels._fields,
        *("epoch", "checkpoint", "token", "feature", "token_embedding", "threshold", "lag", "grok"),
        *("present", "run_id", "trajectory_id", "status", "last_epoch", "origin"),
        *(
            "horizon",
            "horizon_inferred",
            "early_stop",
            "diverged_at",
            "config_label",
            "group_threshold",
            "token_phase",
        ),
    )
)
# The list is fixed: a setting added later must not make a program's metric illegal. It gives way in the cube.
SETTINGS = frozenset(
    (
        *("modulus", "operation", "train_fraction", "width", "heads", "mlp_width", "norm", "unit_readout"),
        *("logit_scale", "attention", "penalty", "penalty_radius", "learning_rate", "weight_decay"),
    )
)


def checked_labels(labels: Labels) -> Labels:
    """The labels as plain str and int, so that equal labels give one run_id."""
    for name, text in zip(Labels._fields[:2], labels[:2], strict=True):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_LABEL:
            raise StoreError(f"{name} must be a name of 1 to {MAX_LABEL:,} characters, not {text!r:.80}.")
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text):
            raise StoreError(f"{name} {text!r} holds a NUL or a byte that is not text. Choose another name.")
    for name, number in zip(Labels._fields[2:], labels[2:], strict=True):
        least = 1 if name == "depth" else -(2**63)
        whole = isinstance(number, int | np.integer) and not isinstance(number, bool)
        if not whole or not least <= int(number) < 2**63:
            kind = "a positive" if name == "depth" else "a 64-bit"
            raise StoreError(f"{name} must be {kind} integer, not {number!r}.")
    return Labels(str(labels.group), str(labels.config), *map(int, labels[2:]))


def _check(kind: str, names: Collection[Any], taken: Collection[str], most: int) -> None:
    if len(names) > most:
        raise StoreError(f"A run may have at most {most:,} {kind}s of its own, not {len(names):,}.")
    for name in names:
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= MAX_NAME):
            raise StoreError(f"A {kind}'s name is 1 to {MAX_NAME} printable characters, not {name!r:.120}.")
        if name in taken or name.startswith("previous_epoch"):
            raise StoreError(
                f"The cube has its own {name!r}. Call the {kind} another name, such as 'my_{name}'."
            )


def check_metric_names(names: Collection[Any]) -> None:
    _check("metric", [name for name in names if name not in METRICS], CUBE_NAMES | SETTINGS, MAX_METRICS)


def check_names_of_params(names: Collection[Any]) -> None:
    _check("param", names, CUBE_NAMES | set(METRICS), MAX_PARAMS)


def checked_params(params: Mapping[str, Any] | None, labels: Labels, horizon: int | None) -> dict[str, Any]:
    """The params as JSON values. One that only repeats a label, as in `vars(args)`, is left out."""
    if not isinstance(params, Mapping | None):
        raise StoreError(f"params must be a dict of names and values, not a {type(params).__name__}.")
    try:
        plain: dict[str, Any] = json.loads(
            json.dumps(dict(params or {}), default=_json_value, allow_nan=False)
        )
    except (TypeError, ValueError) as error:
        raise StoreError(f"params must be finite numbers, text, bools, None or lists ({error}).") from None
    for name, value in (*labels._asdict().items(), ("horizon", horizon)):
        if name in plain and plain[name] == value:
            del plain[name]
    check_names_of_params(plain)
    return plain


def _json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"{value!r:.80} is a {type(value).__name__}")
