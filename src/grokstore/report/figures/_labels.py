"""Users' labels as text that matplotlib draws letter for letter."""

import textwrap

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font

from grokstore.report.design import label_parts

WIDTH = 30  # characters in a line of a label


def _font(family: str) -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))


def _drawable(character: str, fonts: list[FT2Font]) -> str:
    if character.isprintable() and any(font.get_char_index(ord(character)) for font in fonts):
        return character
    return character.encode("unicode_escape").decode()


def plain(label: str, width: int = WIDTH) -> str:
    """The label, wrapped, and safe from mathtext. A character that the fonts lack is spelled out."""
    text = label
    if not (label.isascii() and label.isprintable()):
        fonts = [_font(family) for family in rcParams["font.family"]]
        text = "".join(_drawable(character, fonts) for character in label)
    if len(text) > width:  # a sweep's label has commas and no spaces
        text = ",\n".join(textwrap.fill(part, width) for part in label_parts(text))
    text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text  # which a legend would leave out


def one_line(name: str) -> str:
    """The lines of a name, joined by commas."""
    return name.replace(",\n", ",").replace("\n", ", ")


def short(epoch: float, _position: object = None) -> str:
    """An epoch in few characters: 700, 2.5K, 1M."""
    for unit, suffix in ((1e6, "M"), (1e3, "K")):
        if epoch >= unit:
            return f"{epoch / unit:g}{suffix}"
    return f"{epoch:g}"
