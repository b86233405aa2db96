"""Main effects and interactions in a two-level factorial."""

import itertools

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Dims, Direction, each_setting, warn
from grokstore.stats._bootstrap import DESIGN, REPLICATES, crossed_mean
from grokstore.stats._paired import Matched, spans, too_few

MAX_FACTORS = 8


def factorial_effects(
    cube: xr.Dataset,
    factors: str = "NCTW",
    *,
    threshold: ArrayLike = 0.95,
    horizon: ArrayLike | None = None,
    dims: Dims = DESIGN,
    level: float = 0.95,
    replicates: int = REPLICATES,
    seed: int = 0,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The effect of each factor and interaction on min(T, horizon), along a new `term` dimension.

    Configs are found by their labels, "N0C0T0W0" to "N1C1T1W1" for the default factors. Terms are "N", …,
    "N:C", …, "N:C:T:W". With levels coded −1 and +1, an effect is the mean restricted time where the product
    of the term's codes is +1, less the mean where it is −1. So a negative main effect is a speed-up in
    epochs, and "N:C" is half of what C changes in the effect of N. Each seed gives one value of each effect,
    and the intervals resample seeds.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        factors: One letter for each factor, in the order of the config labels.
        threshold: The level that a crossing passes. A list becomes a dimension.
        horizon: The last epoch that counts. A list becomes a dimension.
        dims: The one or two crossed dimensions to reduce.
        level: The confidence level.
        replicates: The number of bootstrap samples.
        seed: The bootstrap's random seed.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`, `lo`, `hi`, `welch_lo`, `welch_hi`, `bounded_lo`, `bounded_hi`: as in
          `paired_advantage`.
        - `blocks`: the seeds (of each partition) whose restricted time is known under every config.
        - `missing_blocks`: the others, which are left out whole. They draw a warning.
        - `few_crossings`: too few runs cross for the intervals to hold, as in `paired_advantage`.
        - `horizon`, `horizon_inferred`: as in `summary`, by default the shortest of any config.

    Examples:
        >>> steps = [[[0, 0, 0, 1]], [[0, 1, 1, 1]]]
        >>> labels = {"config": ["N0", "N1"], "epoch": [0, 100, 200, 300]}
        >>> cube = xr.Dataset({"test_acc": (("config", "seed", "epoch"), 1.0 * np.array(steps))}, labels)
        >>> stats.factorial_effects(cube, "N").estimate.item()
        -200.0
    """
    if not factors.isalpha() or len(set(factors)) != len(factors) or len(factors) > MAX_FACTORS:
        raise ValueError(
            f"factors must be up to {MAX_FACTORS} different letters, such as 'NCTW', not {factors!r}"
        )
    levels = {
        "".join(f"{factor}{bit}" for factor, bit in zip(factors, bits, strict=True)): bits
        for bits in itertools.product((0, 1), repeat=len(factors))
    }
    held = (
        [label for label in cube["config"].values.tolist() if label in levels]
        if "config" in cube.dims
        else []
    )
    if not held:
        raise ValueError(
            f"the cube has no config dimension with labels from {min(levels)!r} to {max(levels)!r}; "
            "use store.cube(group='factorial'), or name your own factors"
        )
    terms = [
        term for size in range(len(factors)) for term in itertools.combinations(range(len(factors)), size + 1)
    ]
    codes = 2 * np.array([levels[label] for label in held]) - 1
    signs = xr.DataArray(
        [codes[:, term].prod(axis=1) for term in terms],
        {"term": [":".join(factors[i] for i in term) for term in terms], "config": held},
        ("term", "config"),
    )
    matched = Matched(cube.sel(config=held), "config", dims)
    test = matched.runs.watch(variable, threshold, direction)

    def compute(threshold: float, horizon: float | None) -> xr.Dataset:
        limit, shown = matched.limits(test, threshold, horizon)
        times = matched.grid(test.restricted(threshold, limit))
        whole = times.count("config") == len(levels)
        effects = (xr.dot(signs, times.fillna(0), dim="config") / (len(levels) / 2)).where(whole)
        blocks = whole.sum(matched.dims)
        crossings = (matched.grid(test.crossing(threshold) <= limit) & whole).sum(["config", *matched.dims])
        result = crossed_mean(effects, matched.dims, level, replicates, seed, spans(shown["horizon"]))
        result = result.drop_vars(["n", "missing", "ties"]).assign(shown)
        return result.assign(
            blocks=blocks,
            missing_blocks=(matched.design & ~whole).sum(matched.dims),
            few_crossings=too_few(crossings, blocks * len(levels)),
        )

    result = each_setting(threshold, horizon, compute)
    if result["missing_blocks"].any():
        warn(
            f"some seeds lack a finished run of one of the {len(levels)} configs and are left out; "
            "see `missing_blocks`"
        )
    if result["few_crossings"].any():
        warn("too few runs cross for any but the bounded interval to hold; see `few_crossings`")
    return result
