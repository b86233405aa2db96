"""One colour for each config, from palettes that readers with colour blindness can tell apart."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache

from matplotlib import colormaps
from matplotlib.colors import to_hex

from grokstore.study import paper

VERMILION, BLUE, GREEN = "#d55e00", "#0072b2", "#009e73"
# Okabe and Ito's palette, with Tol's wine in place of the yellow, which is faint on white. The colours of
# the two main configs come last, so that another config takes one only in a large group.
PALETTE = (GREEN, "#e69f00", "#cc79a7", "#56b4e9", "#882255", "#444444", BLUE, VERMILION)


def _extend(colours: dict[str, str], groups: Iterable[Collection[str]]) -> dict[str, str]:
    """Give each new config the colour that is rarest among those it shares a group with."""
    groups = list(groups)
    for group in groups:
        for config in group:
            if config not in colours:
                beside = {other for each in groups if config in each for other in each}
                used = Counter(colours.get(other) for other in beside)
                colours[config] = min(PALETTE, key=used.__getitem__)
    return colours


@cache
def _paper_colours() -> dict[str, str]:
    groups = paper().groups
    colours = {"baseline": VERMILION, "sphere-fourier": BLUE, "sphere": GREEN}
    # The factorial holds `baseline` among its unprojected cells and `sphere` among its projected ones.
    colours |= {label: GREEN if label[1] == "1" else VERMILION for label in groups["factorial"].configs}
    for sweep in (groups["soft"].configs, groups["logit-scale"].configs):
        for step, label in enumerate(sweep):
            colours[label] = to_hex(colormaps["viridis"](0.85 * step / (len(sweep) - 1)))
    return _extend(colours, (group.configs for group in groups.values()))


def config_colours(groups: Iterable[Collection[str]]) -> dict[str, str]:
    """The colours of the paper's configs, which never change, and of the others in these groups."""
    return _extend(dict(_paper_colours()), groups)
