"""A study file as TOML, within limits that keep the parser quick."""

import re
import tomllib
from pathlib import Path
from typing import Any

from grokstore.errors import StudyError

MAX_BYTES = 1_000_000
MAX_KEY_PARTS = 16  # tomllib's time and memory grow with the square of a dotted key's length

_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{MAX_KEY_PARTS}}}")


def read_toml(path: Path) -> dict[str, Any]:
    """The document in a file, or a StudyError that names the file and the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise StudyError(f"cannot read the study file {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise StudyError(f"{path}: a study file may have at most {MAX_BYTES:,} bytes")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it as UTF-8, which TOML requires.") from None
    if long_key := _LONG_KEY.search(text):
        line = text.count("\n", 0, long_key.start()) + 1
        raise StudyError(f"{path}: line {line} has a dotted key of more than {MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise StudyError(f"{path}: its lists or tables nest too deeply") from None
    except ValueError as error:
        raise StudyError(f"{path} is not valid TOML: {error}{_quoted_line(text, str(error))}") from None


def _quoted_line(text: str, message: str) -> str:
    """The line that the parser's message points to, with any invisible character spelled out."""
    number = re.search(r"at line (\d+)", message)
    if number is None:
        return ""
    line = text.split("\n")[int(number[1]) - 1].removesuffix("\r")
    return f". That line is {line[:100]!r}"
