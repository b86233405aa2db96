"""What a model computes on every pair (a, b), as heat maps."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from grokstore import stats
from grokstore.report.figures._axes import given_or_new
from grokstore.stats.pairs import in_fourier_order

DEFAULT_NEURONS = 6
MOST_PANELS = 32


def attention(
    activations: xr.Dataset, ax: Axes | None = None, *, layer: int = -1, query: str = "=", key: str = "a"
) -> Axes:
    """How much one position attends to another on every pair (a, b), with a panel for each head.

    Args:
        activations: The result of `grokstore.train.activations`, or a selection of its heads.
        ax: The Axes whose room the panels take. By default, that of a new figure.
        layer: The layer, by default the last.
        query: The position that attends: "a", "b" or "=".
        key: The position that it attends to.

    Returns:
        The Axes. The panels are its `child_axes`.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> ax = figures.attention(grokstore.train.activations(store, store.runs().run_id[0]))
    """
    weights = _one_of(_variable(activations, "attention"), layer=layer, query=query, key=key)
    panels = {f"head {head}": table for head, table in _along(weights, "head").items()}
    label = f"Attention from “{weights['query'].item()}” to {weights['key'].item()}"
    return _draw(given_or_new(ax), panels, Normalize(0, float(weights.max()) or 1), "viridis", label)


def neurons(
    activations: xr.Dataset,
    ax: Axes | None = None,
    *,
    neurons: Sequence[int] | None = None,
    layer: int = -1,
    position: str = "=",
) -> Axes:
    """Some MLP neurons on every pair (a, b), each with its frequency and the share of variance explained.

    Args:
        activations: The result of `grokstore.train.activations`.
        ax: The Axes whose room the panels take. By default, that of a new figure.
        neurons: Their numbers. By default six that vary most, taken from each frequency in turn.
        layer: The layer, by default the last.
        position: In a transformer, "a", "b" or "=".

    Returns:
        The Axes. The panels are its `child_axes`.

    Examples:
        >>> _ = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> store = grokstore.open("runs.h5")
        >>> ax = figures.neurons(grokstore.train.activations(store, store.runs().run_id[0]), neurons=[0, 7])
    """
    values = _one_of(_variable(activations, "mlp"), layer=layer, position=position)
    if "neuron" not in values.dims:
        values = values.expand_dims("neuron")
    if neurons is not None:
        if unknown := set(np.atleast_1d(neurons).tolist()).difference(values["neuron"].values.tolist()):
            raise ValueError(f"there is no neuron {unknown.pop()!r}")
        values = values.sel(neuron=np.atleast_1d(neurons))
    table = values.var(["a", "b"]).to_series().to_frame("variance")
    table["frequency"] = np.nan
    if "period" in values.coords:
        found = stats.neuron_frequencies(xr.Dataset({"mlp": values}))
        table = table.assign(frequency=found["frequency"].values, share=found["share"].values)
    if neurons is None:
        table = table.sort_values("variance", ascending=False)
        table["turn"] = table.groupby("frequency", dropna=False).cumcount()
        # Neurons that hardly vary have frequencies too, and must not take a turn.
        table["faint"] = table["variance"] < 0.1 * table["variance"].max()
        table = table.sort_values(["faint", "turn"], kind="stable").head(DEFAULT_NEURONS)
    panels = {}
    for neuron, row in table.iterrows():
        about = "" if math.isnan(row["frequency"]) else f"\nk = {row['frequency']:.0f}, {row['share']:.0%}"
        panels[f"neuron {neuron}{about}"] = values.sel(neuron=neuron)
    shown = values.sel(neuron=table.index.to_numpy())
    scale = Normalize(min(0, float(shown.min())), float(shown.max()) or 1)
    return _draw(given_or_new(ax), panels, scale, "magma_r", "Activation")


def _variable(activations: xr.Dataset, name: str) -> xr.DataArray:
    if not isinstance(activations, xr.Dataset) or name not in activations:
        raise ValueError(f"expected the Dataset from grokstore.train.activations, of a model with {name}")
    values = activations[name]
    # Sorted by their logarithms, a and b show the waves of multiplication. A selection is drawn as it is.
    is_whole = all(values.sizes.get(dim) == values["classes"].item() for dim in ("a", "b"))
    return in_fourier_order(values) if is_whole and "period" in values.coords else values


def _one_of(values: xr.DataArray, **chosen: int | str) -> xr.DataArray:
    """One label of each of these dimensions, unless the user has selected one. -1 is the last."""
    for dim, label in chosen.items():
        if dim in values.dims:
            labels = values[dim].values.tolist()
            if label != -1 and label not in labels:
                raise ValueError(f"{dim} may be one of {labels}, not {label!r}")
            values = values.sel({dim: labels[-1] if label == -1 else label})
    return values


def _along(values: xr.DataArray, dim: str) -> dict[int, xr.DataArray]:
    if dim not in values.dims:
        return {values[dim].item(): values}
    return {label: values.sel({dim: label}) for label in values[dim].values.tolist()}


def _draw(ax: Axes, panels: Mapping[str, xr.DataArray], scale: Normalize, colours: str, label: str) -> Axes:
    """Square panels in rows, in the arrangement that makes them largest, and one colour bar."""
    if not 1 <= len(panels) <= MOST_PANELS:
        raise ValueError(f"a figure takes 1 to {MOST_PANELS} panels, not {len(panels)}; select some")
    ax.set_axis_off()
    em = rcParams["font.size"] / 72 * ax.figure.dpi  # lengths here are in pixels
    title_lines = 1 + any("\n" in title for title in panels)
    gap_beside = 0.6 * em
    gap_above = (0.8 + 0.9 * title_lines) * em
    width = ax.bbox.width - 2 * em  # beside the colour bar

    def side(columns: int) -> float:
        rows = math.ceil(len(panels) / columns)
        return float(min(width / columns - gap_beside, ax.bbox.height / rows - gap_above))

    columns = max(range(1, len(panels) + 1), key=side)
    rows = math.ceil(len(panels) / columns)
    size = max(side(columns), em)
    left = (width - columns * (size + gap_beside)) / 2
    bottom = (ax.bbox.height - rows * (size + gap_above)) / 2

    def inset(x: float, y: float, across: float, up: float) -> Axes:
        box = np.array([left + x, bottom + y, across, up]) / np.tile(ax.bbox.size, 2)
        return ax.inset_axes(tuple(box))

    for number, (title, table) in enumerate(panels.items()):
        row, column = divmod(number, columns)
        panel = inset(column * (size + gap_beside), (rows - 1 - row) * (size + gap_above), size, size)
        image = panel.imshow(
            table.transpose("a", "b"), cmap=colours, norm=scale, origin="lower", interpolation="none"
        )
        panel.set_title(title, fontsize="x-small", pad=2)
        _label_axes(panel, table, has_x=number + columns >= len(panels), has_y=column == 0)
    bar = inset(columns * (size + gap_beside), 0, 0.7 * em, rows * (size + gap_above) - gap_above)
    ax.figure.colorbar(image, cax=bar).set_label(label, fontsize="small")
    bar.tick_params(labelsize="x-small")
    return ax


def _label_axes(panel: Axes, table: xr.DataArray, *, has_x: bool, has_y: bool) -> None:
    for axis, dim, is_shown in ((panel.xaxis, "b", has_x), (panel.yaxis, "a", has_y)):
        labels = table[dim].values
        places = table.coords.get(f"{dim}_place", table[dim]).values
        by_logarithm = not np.array_equal(labels, places) and np.array_equal(places, range(len(places)))
        ticks = np.array(MaxNLocator(3, integer=True).tick_values(0, len(labels) - 1), int)
        ticks = ticks[(ticks >= 0) & (ticks < len(labels))] if is_shown else ticks[:0]
        axis.set_ticks(ticks, (places if by_logarithm else labels)[ticks], fontsize="x-small")
        if is_shown:
            axis.set_label_text(f"log {dim}" if by_logarithm else dim, fontsize="small")
