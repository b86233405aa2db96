"""How the paper's tables show a mean of paired differences, with its two intervals."""

import math
from collections.abc import Mapping
from typing import Any

from grokstore.report.render import notation
from grokstore.report.render.document import Record

HEADER = ("Crossed bootstrap 95%", "Bounded 95%")
NOTE = (
    "The crossed bootstrap is the paper's interval, and is too narrow for designs of this size. Quote the "
    "bounded one, which holds however few runs cross. The CSV has a t interval too."
)
FEW_CROSSINGS = "too few runs cross for the crossed bootstrap to hold"
VARIABLES = (
    *("estimate", "sd", "estimate_min", "estimate_max", "p", "few_crossings"),
    *("bootstrap_lo", "bootstrap_hi", "bounded_lo", "bounded_hi", "welch_lo", "welch_hi"),
)

Values = Mapping[Any, Any]


def cells(values: Values, remark: str) -> list[str]:
    """The mean ± SD with a remark, or its bounds while runs are undecided, and then each interval."""
    mean = notation.remarked(notation.spread(values["estimate"], values["sd"]), remark)
    if math.isnan(values["estimate"]):
        bounds = notation.between(values["estimate_min"], values["estimate_max"])
        mean = notation.remarked(notation.UNKNOWN, bounds, remark)
    return [
        mean,
        notation.interval(values["bootstrap_lo"], values["bootstrap_hi"]),
        notation.interval(values["bounded_lo"], values["bounded_hi"]),
    ]


def record(values: Values) -> Record:
    """For CSV, where `lo` and `hi` are the paper's interval."""
    return {
        **{name: values.get(name) for name in VARIABLES},
        "lo": values.get("bootstrap_lo"),
        "hi": values.get("bootstrap_hi"),
    }
