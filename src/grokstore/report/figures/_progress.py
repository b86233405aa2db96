"""The progress measures of one run."""

import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.figures._axes import GREY, entry, finish
from grokstore.report.figures._colours import BLUE, VERMILION

LINES = {
    "train_loss": ("train loss", VERMILION, "--"),
    "excluded_loss": ("excluded loss (train)", VERMILION, "-"),
    "test_loss": ("test loss", BLUE, "--"),
    "restricted_loss": ("restricted loss (test)", BLUE, "-"),
}


def progress_measures(measures: xr.Dataset, ax: Axes, crossing: float | None = None) -> Axes:
    """The restricted and excluded loss of one run, beside the losses that they are parts of.

    Args:
        measures: The result of `grokstore.train.progress_measures`.
        ax: The Axes to draw on.
        crossing: An epoch to mark.

    Returns:
        The same Axes.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> measures = grokstore.train.progress_measures(store, store.runs().run_id[0])
        >>> ax = figures.progress_measures(measures, plt.figure().gca())
    """
    marker = "." if measures.sizes["checkpoint"] <= 15 else ""
    for name, (label, colour, linestyle) in LINES.items():
        ax.plot(
            measures["checkpoint"], measures[name], linestyle + marker, color=colour, linewidth=1.1, gid=name
        )
        entry(ax, label, color=colour, linestyle=linestyle, linewidth=1.1)
    if crossing is not None:
        ax.axvline(crossing, color=GREY, linewidth=0.7, linestyle=":")
        entry(ax, "first crossing", color=GREY, linewidth=0.7, linestyle=":")
    entry(ax, f"k = {', '.join(map(str, measures['frequency'].values))}", linestyle="")
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="Epoch", ylabel="Cross-entropy", xlim=(0, None))
    return finish(ax)
