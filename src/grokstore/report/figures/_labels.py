"""Users' labels as text that matplotlib draws letter for letter, and as parts of file names."""

import hashlib
import re
import textwrap

from matplotlib import font_manager, rcParams

WIDTH = 30  # characters in a line of a label


def plain(label: str) -> str:
    """The label, wrapped, and safe from mathtext. A character that the fonts lack is spelled out."""
    fonts = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in rcParams["font.family"]
    ]
    text = "".join(
        char
        if char.isprintable() and any(font.get_char_index(ord(char)) for font in fonts)
        else char.encode("unicode_escape").decode()
        for char in label
    )
    if len(text) > WIDTH:  # a sweep's label has commas and no spaces
        text = "\n".join(textwrap.fill(part, WIDTH) for part in re.split("(?<=,)(?=[a-z_]+=)", text))
    text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text  # which a legend would leave out


def file_stem(label: str) -> str:
    """A name that any file system takes, and that differs for different labels even where case does not."""
    stem = re.sub("[^a-z0-9]+", "-", label.lower())[:40].strip("-")
    return stem if stem == label else f"{stem}_{hashlib.sha256(label.encode()).hexdigest()[:10]}"
