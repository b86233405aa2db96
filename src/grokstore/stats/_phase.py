"""Each run's phase: grokking, comprehension, memorisation or confusion."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.stats._accuracy import own_horizons
from grokstore.stats._arguments import Direction, Floats, checked_horizon, one_number
from grokstore.stats._brackets import Brackets
from grokstore.stats._runs import Runs
from grokstore.stats._times import Times
from grokstore.stats._watch import Watch

GROKKING_RATIO = 3
"""A run has grokked if it crosses later than this many times its memorisation."""


def memorisation(runs: Runs, train_threshold: float) -> Watch | None:
    """Training accuracy against the level that counts as memorised, if the cube has it."""
    return Watch.read(runs, "train_acc", train_threshold) if "train_acc" in runs.cube else None


def phases(test: Watch, train: Watch | None, limit: Floats, delay: float | None) -> NDArray[Any]:
    """The phase of each run, where all that its brackets allow agrees on one."""
    if delay is not None and one_number("delay", delay) < 0:
        raise ValueError(f"delay is a number of epochs, 0 or more, not {delay!r}")
    crossing = Times.of(test).brackets.until(limit)
    unseen = Brackets(np.zeros(len(limit)), np.zeros(len(limit)), np.full(len(limit), np.inf), limit)
    memorised = unseen if train is None else Times.of(train).brackets.until(limit)

    def latest_prompt_crossing(memorised_at: Floats) -> Floats:
        return GROKKING_RATIO * memorised_at if delay is None else memorised_at + delay

    never = ~crossing.crossed & ~crossing.undecided
    cases = {
        "grokking": crossing.crossed & (crossing.earliest > latest_prompt_crossing(memorised.upper)),
        "comprehension": crossing.upper <= latest_prompt_crossing(memorised.earliest),
        "memorization": never & memorised.crossed,
        "confusion": never & ~memorised.crossed & ~memorised.undecided,
    }
    return np.select(list(cases.values()), list(cases), "undecided").astype(object)


def phase(
    cube: xr.Dataset,
    threshold: float | None = None,
    *,
    train_threshold: float = 0.99,
    delay: float | None = None,
    horizon: float | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.DataArray:
    """Each run's phase, with the names of Liu et al. 2022. Reduces `epoch`.

    - "grokking": it crossed later than three times the epoch at which it memorised.
    - "comprehension": it crossed no later than that.
    - "memorization": it memorised, and was watched to its horizon without crossing.
    - "confusion": it was watched to its horizon, and neither memorised nor crossed.
    - "undecided": anything else, such as an unfinished run, one without `train_acc`, or a log that ends
      uncrossed before its group's longest.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, by default the group's.
        train_threshold: The training accuracy that counts as memorised.
        delay: For Liu's own rule: grokking is a crossing more than so many epochs after memorising. Theirs is
            1,000.
        horizon: The last epoch that counts, by default each run's own.
        variable: The metric that crosses.
        direction: As in `first_crossing`.

    Returns:
        The phase of each run, and "" for an empty cell.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> stats.phase(cube).to_series().value_counts().to_dict()
        {'memorization': 6, 'grokking': 4}
    """
    runs = Runs(cube)
    test = Watch.read(runs, variable, threshold, direction)
    limit = own_horizons(runs, checked_horizon(horizon))["horizon"]
    result = runs.cells.dataset({"phase": phases(test, memorisation(runs, train_threshold), limit, delay)})
    rule = {"ratio": GROKKING_RATIO} if delay is None else {"delay": delay}
    return result["phase"].assign_attrs(test.label(result, threshold).attrs | rule)
