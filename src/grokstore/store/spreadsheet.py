"""Users' text as a cell of any CSV file that grokstore writes."""

from grokstore.text import printable


def text_cell(text: str) -> str:
    """The text on one line, after an apostrophe if a spreadsheet would otherwise run it as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
