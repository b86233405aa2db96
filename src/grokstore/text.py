"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a label cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
