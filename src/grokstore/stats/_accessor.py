"""`cube.grok`: every statistic as a method. Nothing is computed here."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from grokstore.stats import (
    _align,
    _bootstrap,
    _circuits,
    _crossing,
    _factorial,
    _geometry,
    _outcomes,
    _paired,
    _persistence,
    _power,
    _scaling,
    _settings,
    _summary,
    _survival,
)

P = ParamSpec("P")
R = TypeVar("R")
_CROSSING = ("threshold", "variable", "direction")


def _on_cube(function: Callable[Concatenate[xr.Dataset, P], R]) -> Callable[Concatenate["Accessor", P], R]:
    @wraps(function)
    def method(self: "Accessor", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(self._cube, *args, **kwargs)

    return method


def _on_tables(
    function: Callable[Concatenate[xr.DataArray, P], R],
) -> Callable[Concatenate["Accessor", P], R]:
    @wraps(function)
    def method(self: "Accessor", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(_geometry.token_tables(self._cube), *args, **kwargs)

    return method


def _on_variable(function: Callable[..., R]) -> Callable[..., R]:
    @wraps(function)
    def method(self: "Accessor", variable: str, *args: Any, **kwargs: Any) -> R:
        return function(self._cube[variable], *args, **kwargs)

    return method


def _on_crossings(function: Callable[..., R]) -> Callable[..., R]:
    @wraps(function, assigned=("__name__", "__doc__"))
    def method(self: "Accessor", *args: Any, **kwargs: Any) -> R:
        crossings = self._cube
        if "event" not in crossings:
            options = {name: kwargs.pop(name) for name in _CROSSING if name in kwargs}
            crossings = _crossing.first_crossing(crossings, **options)
        return function(
            crossings["delay" if "delay" in crossings else "time"], crossings["event"], *args, **kwargs
        )

    return method


@xr.register_dataset_accessor("grok")  # type: ignore[no-untyped-call]
class Accessor:
    """The functions of `grokstore.stats`, with this Dataset as their first argument.

    Survival methods work on the result of `first_crossing` or `grokking_delay`, or on a cube, where they
    also take `threshold`, `variable` and `direction`. Measures of a table use `token_embedding`. Methods for
    any values take the name of a variable first.
    """

    def __init__(self, cube: xr.Dataset) -> None:
        self._cube = cube

    accuracy = _on_cube(_crossing.accuracy)
    conditional_ratio = _on_cube(_paired.conditional_ratio)
    factorial_effects = _on_cube(_factorial.factorial_effects)
    first_crossing = _on_cube(_crossing.first_crossing)
    fourier_timing = _on_cube(_crossing.fourier_timing)
    geometry = _on_cube(_geometry.geometry)
    grokking_delay = _on_cube(_crossing.grokking_delay)
    matched_endpoints = _on_cube(_paired.matched_endpoints)
    paired_advantage = _on_cube(_paired.paired_advantage)
    persistence = _on_cube(_persistence.persistence)
    relapse_episodes = _on_cube(_persistence.relapse_episodes)
    align = _on_cube(_align.align)
    by_settings = _on_cube(_settings.by_settings)
    outcomes = _on_cube(_outcomes.outcomes)
    phase = _on_cube(_outcomes.phase)
    scaling_law = _on_cube(_scaling.scaling_law)
    seeds_needed = _on_cube(_power.seeds_needed)
    summary = _on_cube(_summary.summary)

    kaplan_meier = _on_crossings(_survival.kaplan_meier)
    logrank = _on_crossings(_survival.logrank)
    rmst = _on_crossings(_survival.rmst)
    rmst_contrast = _on_crossings(_survival.rmst_contrast)

    effective_dim = _on_tables(_geometry.effective_dim)
    fourier_fve = _on_tables(_geometry.fourier_fve)
    fourier_spectrum = _on_tables(_geometry.fourier_spectrum)
    norm_cv = _on_tables(_geometry.norm_cv)
    variance_rank = _on_tables(_geometry.variance_rank)

    key_frequencies = _on_cube(_circuits.key_frequencies)
    neuron_frequencies = _on_cube(_circuits.neuron_frequencies)

    attention_entropy = _on_variable(_geometry.attention_entropy)
    crossed_bootstrap = _on_variable(_bootstrap.crossed_bootstrap)
    matched_difference = _on_variable(_paired.matched_difference)
