"""The default horizon: one for all the runs of a group, so that the rows of a result can be compared."""

import numpy as np
import pandas as pd

from grokstore.sparse.cells import Cells
from grokstore.stats._arguments import Flags, Floats, Ints


def group_codes(cells: Cells) -> Ints:
    """A small number for each row's group. Runs without such a label are one group."""
    groups = cells.label("group")
    return np.zeros(len(cells), int) if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]


def longest_in(sets: Ints, values: Floats) -> Floats:
    """For each run, the greatest value in its set that is not NaN."""
    longest = np.full(int(sets.max(initial=-1)) + 1, np.nan)
    np.fmax.at(longest, sets, values)
    return np.asarray(longest[sets])


def shortest_in(sets: Ints, values: Floats) -> Floats:
    return -longest_in(sets, -values)


def shared_horizons(own: Floats, inferred: Flags, row: Ints, group: Ints) -> tuple[Floats, Flags]:
    """For each run, its group's horizon and whether that is only the end of a log.

    A row of the result reaches as far as the shortest horizon that its runs declare. The group takes the
    furthest of its rows, so that no row loses a crossing to another's end. Logs without a horizon reach as
    far as the longest of them, in whichever group it is.
    """
    declared = longest_in(group, shortest_in(row, np.where(inferred, np.nan, own)))
    longest_log = own[inferred].max(initial=0)
    horizon = np.fmax(declared, longest_in(group, np.where(inferred, longest_log, np.nan)))
    return horizon, horizon != declared
