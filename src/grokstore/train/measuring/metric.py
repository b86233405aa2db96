"""A metric to measure afterwards: its name, the hash of its code, and its values on one checkpoint."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from grokstore.errors import GrokstoreError
from grokstore.runs import METRICS, Arrays
from grokstore.store.logger.values import as_number
from grokstore.store.names import check_metric_names
from grokstore.study import own_code
from grokstore.study.cell import canonical_hash
from grokstore.study.setting_types import is_own
from grokstore.text import unknown
from grokstore.train.measuring.fingerprint import fingerprint

if TYPE_CHECKING:
    from grokstore.nn.data import Examples
    from grokstore.nn.network import Network

Values = dict[str, float]


@dataclass(frozen=True)
class MetricFunction:
    name: str  # as given: built in, "module:name", or that of a function
    variable: str  # the cube's name for a value that is one number
    function: Callable[..., Any]
    arguments: int  # 3 for (model, train, test), or 1 for (weights) or (model)
    needs_model: bool
    built_in: bool = False

    @classmethod
    def of(cls, metric: str | Callable[..., Any], name: str | None) -> Self:
        """The metric for a function or a name. For "module:name", call `own_code.adopt` first."""
        if isinstance(metric, str) and not is_own(metric):
            return cls._of_built_in(metric, name)
        function = own_code.resolve(metric) if isinstance(metric, str) else metric
        if not callable(function):
            raise GrokstoreError(f'A metric is a function, a built-in name or "module:name", not {metric!r}.')
        if isinstance(metric, str):
            variable = name or metric.partition(":")[2]
            name = name or metric
        else:
            variable = name = name or getattr(function, "__name__", "<lambda>")
        if name == "<lambda>":
            raise GrokstoreError('This function has no name for the cube. Give it one, as in name="gap".')
        required = [
            parameter.name
            for parameter in inspect.signature(function).parameters.values()
            if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        ]
        if len(required) not in (1, 3):
            raise GrokstoreError(
                f"{name} must take (weights), (model) or (model, train, test), not ({', '.join(required)})."
            )
        return cls(name, variable, function, len(required), len(required) == 3 or required == ["model"])

    @classmethod
    def _of_built_in(cls, metric: str, name: str | None) -> Self:
        from grokstore.nn.metrics import METRICS as BUILT_IN  # loads torch

        if metric in METRICS:
            raise GrokstoreError(f"{metric} is a standard metric, which is recorded in training.")
        if metric not in BUILT_IN:
            raise GrokstoreError(f'{unknown("metric", metric, BUILT_IN)}, or name your own as "module:name".')
        if name is not None:
            raise GrokstoreError(f"The built-in metric {metric} keeps its own name.")
        return cls(metric, metric, BUILT_IN[metric], 3, needs_model=True, built_in=True)

    @functools.cached_property
    def code_sha256(self) -> str:
        """Of the function's code, and of the constants and helpers that it reads."""
        return canonical_hash(self.name if self.built_in else fingerprint(self.function))

    def on_weights(self, weights: Arrays) -> Values:
        return self._checked(self.function(weights))

    def on_model(self, network: "Network", train: "Examples", test: "Examples") -> Values:
        if self.built_in:
            return self._checked(self.function(network, train))
        if self.arguments == 1:
            return self._checked(self.function(network.module))
        return self._checked(self.function(network.module, train.clone(), test.clone()))

    def _checked(self, result: Any) -> Values:
        values = result if isinstance(result, Mapping) else {self.variable: result}
        if not values:
            raise GrokstoreError(f"{self.name} must return one number, or a dict of them, not an empty dict.")
        if standard := sorted(values.keys() & METRICS):
            raise GrokstoreError(f"{standard[0]} is a standard metric. Give this value another name.")
        check_metric_names(values)
        return {name: as_number(name, value) for name, value in values.items()}
