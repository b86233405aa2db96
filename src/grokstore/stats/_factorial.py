"""Main effects and interactions in a two-level factorial."""

import itertools

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Dims, Direction
from grokstore.stats._crossed import DESIGN, REPLICATES
from grokstore.stats._matched import Matched, PairedInterval, too_few
from grokstore.stats._sources import Source
from grokstore.stats._times import Times

MAX_FACTORS = 8


def factorial_effects(
    cube: xr.Dataset,
    factors: str = "NCTW",
    *,
    threshold: ArrayLike | None = None,
    horizon: ArrayLike | None = None,
    dims: Dims = DESIGN,
    level: float = 0.95,
    interval: PairedInterval = "bounded",
    replicates: int = REPLICATES,
    seed: int = 0,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The effect of each factor and interaction on min(T, horizon), along a new `term` dimension.

    Configs are found by their labels, "N0C0T0W0" to "N1C1T1W1" for the default factors. Terms are "N", …,
    "N:C", …, "N:C:T:W". With levels coded −1 and +1, an effect is the mean restricted time where the product
    of the term's codes is +1, less the mean where it is −1. So a negative main effect is a speed-up in
    epochs, and "N:C" is half of what C changes in the effect of N. Each seed gives one value of each effect.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        factors: One letter for each factor, in the order of the config labels.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        horizon: The last epoch that counts, by default the shortest of any config. A list becomes a
            dimension.
        dims: The one or two crossed dimensions to reduce.
        level: The confidence level.
        interval: As in `paired_advantage`.
        replicates: The number of bootstrap samples.
        seed: The bootstrap's random seed.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`, `estimate_min`, `estimate_max`, `p` and the intervals: as in `paired_advantage`.
        - `blocks`: the seeds (of each partition) whose restricted time is known under every config.
        - `missing_blocks`: the others. One that lacks a config's run is left out whole.
        - `few_crossings`: as in `paired_advantage`.
        - `horizon`, `horizon_inferred`, `note`: as in `summary`.

    Examples:
        >>> steps = [[[0, 0, 0, 1]], [[0, 1, 1, 1]]]
        >>> labels = {"config": ["N0", "N1"], "epoch": [0, 100, 200, 300]}
        >>> cube = xr.Dataset({"test_acc": (("config", "seed", "epoch"), 1.0 * np.array(steps))}, labels)
        >>> stats.factorial_effects(cube, "N").estimate.item()
        -200.0
    """
    source = Source.of(cube, None, threshold, variable, direction)
    signs = _signs(cube, factors)
    configs = 2 ** len(factors)
    raising = signs.clip(min=0) / (configs / 2)
    lowering = -signs.clip(max=0) / (configs / 2)

    def compute(times: Times, horizon: float | None) -> xr.Dataset:
        matched = Matched.of(times, "config", dims, horizon)
        brackets = matched.brackets
        earliest = matched.grid(brackets.earliest)
        latest = matched.grid(brackets.latest_restricted)
        whole = earliest.count("config") == configs
        known = whole & (earliest == latest).all("config")

        def effect(raised: xr.DataArray, lowered: xr.DataArray) -> xr.DataArray:
            above: xr.DataArray = xr.dot(raising, raised.fillna(0), dim="config")
            below: xr.DataArray = xr.dot(lowering, lowered.fillna(0), dim="config")
            return (above - below).where(whole)

        result = matched.mean(
            effect(earliest, latest), effect(latest, earliest), level, interval, replicates, seed
        )
        blocks = known.sum(matched.dims)
        crossings = (matched.grid(brackets.crossed) & known).sum(["config", *matched.dims])
        incomplete = (matched.design & ~whole).any(matched.dims)
        absent = f"seeds that lack a run of one of the {configs} configs are left out"
        return result.assign(
            blocks=blocks,
            missing_blocks=(matched.design & ~known).sum(matched.dims),
            few_crossings=too_few(crossings, blocks * configs),
        ).assign(matched.context(incomplete, absent, matched.time_notes()))

    return source.selected(cube.sel(config=signs["config"].values)).compute(horizon, compute)


def _signs(cube: xr.Dataset, factors: str) -> xr.DataArray:
    """+1 or −1 for each term and each of the factorial's configs that the cube has."""
    if not factors.isalpha() or len(set(factors)) != len(factors) or len(factors) > MAX_FACTORS:
        raise ValueError(
            f"factors must be up to {MAX_FACTORS} different letters, such as 'NCTW', not {factors!r}"
        )
    levels = {
        "".join(f"{factor}{bit}" for factor, bit in zip(factors, bits, strict=True)): bits
        for bits in itertools.product((0, 1), repeat=len(factors))
    }
    labels = cube["config"].values.tolist() if "config" in cube.dims else []
    held = [label for label in labels if label in levels]
    if not held:
        raise ValueError(
            f"the cube has no config dimension with labels from {min(levels)!r} to {max(levels)!r}; "
            "use store.cube(group='factorial'), or name your own factors"
        )
    places = range(len(factors))
    terms = [term for size in places for term in itertools.combinations(places, size + 1)]
    codes = 2 * np.array([levels[label] for label in held]) - 1
    return xr.DataArray(
        [codes[:, term].prod(axis=1) for term in terms],
        {"term": [":".join(factors[place] for place in term) for term in terms], "config": held},
        ("term", "config"),
    )
