"""One colour for each config, from palettes that readers with colour blindness can tell apart."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from matplotlib import colormaps
from matplotlib.colors import to_hex

INK = "#1a1a1a"
GREY = "#666666"
FAINT = "#ebebeb"
VERMILION = "#d55e00"
BLUE = "#0072b2"
GREEN = "#009e73"

FIXED = {"baseline": VERMILION, "sphere-fourier": BLUE, "sphere": GREEN}
"""The built-in configs that other configs start from."""
PALETTE = (GREEN, "#e69f00", "#cc79a7", "#56b4e9", "#882255", "#444444", BLUE, VERMILION)
"""Okabe and Ito's, with Tol's wine for the faint yellow. The baseline's and Sphere+Fourier's come last."""


def shades(count: int) -> list[str]:
    """Colours for the values of a number, in rising order."""
    return [to_hex(colormaps["viridis"](0.85 * step / max(count - 1, 1))) for step in range(count)]


def config_colours(
    groups: Iterable[Collection[str]], given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Give each config without a colour the one that is rarest in the groups that it belongs to."""
    colours = {**FIXED, **(given or {})}
    tallies = defaultdict(list)  # for each config, the colours in use in each of its groups
    for group in groups:
        in_use = Counter(colours[config] for config in group if config in colours)
        for config in group:
            tallies[config].append(in_use)
    for config, its_groups in tallies.items():
        if config not in colours:
            colours[config] = min(PALETTE, key=sum(its_groups, Counter()).__getitem__)
            for in_use in its_groups:
                in_use[colours[config]] += 1
    return colours
