"""The progress measures of one run."""

from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.figures._axes import DOTTED, given_or_new
from grokstore.report.figures._colours import BLUE, VERMILION
from grokstore.report.figures._legend import entry, finish
from grokstore.text import listing

LINES = {
    "train_loss": ("train loss", VERMILION, "--"),
    "excluded_loss": ("excluded loss (train)", VERMILION, "-"),
    "test_loss": ("test loss", BLUE, "--"),
    "restricted_loss": ("restricted loss (test)", BLUE, "-"),
}


def progress_measures(measures: xr.Dataset, ax: Axes | None = None, crossing: float | None = None) -> Axes:
    """The restricted and excluded loss of one run, beside the losses that they are parts of.

    Args:
        measures: The result of `grokstore.train.progress_measures`.
        ax: The Axes to draw on. By default, that of a new figure.
        crossing: An epoch to mark.

    Returns:
        The Axes.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> measures = grokstore.train.progress_measures(store, store.runs().run_id[0])
        >>> ax = figures.progress_measures(measures)
    """
    ax = given_or_new(ax)
    marker = "." if measures.sizes["checkpoint"] <= 15 else ""
    for name, (label, colour, linestyle) in LINES.items():
        style: dict[str, Any] = {"color": colour, "linestyle": linestyle, "marker": marker, "linewidth": 1.1}
        ax.plot(measures["checkpoint"], measures[name], gid=name, **style)
        entry(ax, label, **style)
    if crossing is not None:
        ax.axvline(crossing, **DOTTED)
        entry(ax, "first crossing", **DOTTED)
    keys = listing(measures["frequency"].values, most=8)
    entry(ax, f"k = {keys}" if keys else "no key frequency", linestyle="")
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="Epoch", ylabel="Cross-entropy", xlim=(0, None))
    return finish(ax)
