"""Crossing time against one setting, with its power law."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from grokstore import stats
from grokstore.report.figures._axes import NAME, entry, finish, mark_crossings, spread
from grokstore.report.figures._colours import BLUE
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import NothingToDraw, Options, RunSet, spelled, split, swept, value_of


def numeric(series: Sequence[RunSet]) -> list[str]:
    """The swept settings that are numbers."""
    return [name for name in swept(series) if type(value_of(series[0], name)) in (int, float)]


def _law(cube: xr.Dataset, line: Sequence[RunSet], setting: str) -> tuple[xr.Dataset | None, str]:
    """The law of one line's runs, if there is one to show, and its words in the legend."""
    labels = {
        dim: sorted({getattr(each, dim) for each in line})
        for dim in ("group", "config", "depth")
        if dim in cube.dims
    }
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the crossings do not follow", stats.StatsWarning)
            law = stats.scaling_law(cube.sel(labels), setting, **line[0].crossing).squeeze()
    except ValueError:
        return None, "no exponent can be fitted"
    if law["fit_p"] < 0.01:
        return None, "no power law fits"
    return law, f"exponent {law['exponent']:.2f} [{law['lo']:.2f}, {law['hi']:.2f}]".replace("-", "−")


def scaling(cube: xr.Dataset, ax: Axes, setting: str | None = None, **options: Unpack[Options]) -> Axes:
    """Each run's crossing against a setting, with the censored runs and the law of `stats.scaling_law`.

    A further swept setting gets a colour and a law for each value. Where no power law fits, or none can be
    fitted, a dotted line joins the RMSTs instead.

    Args:
        cube: A store's cube, or a selection from one, in which one or two settings vary.
        ax: The Axes to draw on.
        setting: The one along x, which may be `depth`. By default, the first swept number.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> ax = figures.scaling(grokstore.example().cube(group="logit-scale"), plt.figure().gca())
    """
    series = split(cube, **options)
    choices = numeric(series)
    if (setting := setting or next(iter(choices), "")) not in choices:
        raise NothingToDraw(f"the swept numbers of these runs are: {', '.join(choices) or 'none'}")
    others = [name for name in swept(series) if name != setting]
    lines: dict[tuple[object, ...], list[RunSet]] = {}
    for each in sorted(series, key=lambda each: [value_of(each, name) for name in (*others, setting)]):
        lines.setdefault(tuple(value_of(each, name) for name in others), []).append(each)
    values = sorted({value_of(each, setting) for each in series})
    logarithmic = values[0] > 0
    places = dict(zip(values, np.log(values) if logarithmic else np.arange(len(values)), strict=True))
    gap = np.diff(list(places.values())).min()
    on_axis = np.exp if logarithmic else np.asarray
    for number, (fixed, line) in enumerate(lines.items()):
        colour = BLUE if len(lines) == 1 else to_hex(colormaps["viridis"](0.85 * number / (len(lines) - 1)))
        x = np.array([places[value_of(each, setting)] for each in line])
        for each, at in zip(line, x + spread(len(lines), 0.3 * gap)[number], strict=True):
            mark_crossings(
                ax, "y", each.runs, on_axis(at + spread(len(each), 0.3 * gap / len(lines))), colour
            )
        law, words = _law(cube, line, setting)
        style: dict[str, Any] = {"color": colour, "linewidth": 1.1, "linestyle": ":" if law is None else "-"}
        if law is None:
            rmst = [each.summary["rmst"] if each.summary["crossings"] else np.nan for each in line]
            ax.plot(on_axis(x), rmst, gid="rmst", **style)
            entry(ax, "dotted: through the RMSTs", color="#666666", linewidth=1.1, linestyle=":")
        else:
            ax.plot(
                on_axis(x), np.exp(law["intercept"].item() + law["exponent"].item() * x), gid="law", **style
            )
            entry(
                ax,
                "solid: the fitted median,\nwith its exponent's 95% interval",
                color="#666666",
                linewidth=1.1,
            )
        names = [plain(f"{name} = {spelled(value)}") for name, value in zip(others, fixed, strict=True)]
        entry(ax, "\n".join([*names, words]), NAME, **style)
    times = np.concatenate([each.runs["time"].to_numpy() for each in series]).clip(min=1)
    ax.set(
        xscale="log" if logarithmic else "linear", yscale="log", ylim=(times.min() / 1.4, times.max() * 1.4)
    )
    ends = np.array([min(places.values()) - 0.4 * gap, max(places.values()) + 0.4 * gap])
    ax.set(xlim=on_axis(ends), xlabel=plain(setting), ylabel="Epoch of the first crossing")
    ax.set_xticks(on_axis(list(places.values())), list(map(spelled, values)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    return finish(ax)
