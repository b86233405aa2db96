"""Tables to standard output or to files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from grokstore.report import outputs
from grokstore.report.render.document import Table
from grokstore.report.render.markup import Format, render
from grokstore.text import counted

SUFFIXES: dict[Format, str] = {"terminal": ".txt", "markdown": ".md", "csv": ".csv", "latex": ".tex"}
_COMMENTS: dict[Format, str] = {"terminal": "{}", "markdown": "<!-- {} -->", "latex": "% {}"}
FILE_WIDTH = 80


def _content(tables: Sequence[Table], form: Format) -> bytes:
    text = render(tables, form, FILE_WIDTH)
    if form != "csv":
        return outputs.sealed(text + "\n", _COMMENTS[form])
    # CSV has no comments, so the checksum is the last cell of a column that is otherwise empty.
    header, *records = text.splitlines()
    return outputs.sealed("\n".join([f"{header},checksum", *(f"{line}," for line in records)]), "{}")


def write_tables(tables: Sequence[Table], form: Format, folder: Path | None, force: bool = False) -> None:
    """Print the tables, or write each to a file of its own. If one file is refused, none is written."""
    if folder is None:
        sys.stdout.write(render(tables, form))
        return
    paths = [folder / f"table-{table.identifier}{SUFFIXES[form]}" for table in tables]
    for path in paths:
        outputs.require_replaceable(path, force)
    for path, table in zip(paths, tables, strict=True):
        outputs.write(path, _content([table], form), force)
    print(f"Wrote {counted(len(tables), 'table')} to {folder}.", file=sys.stderr)


def write_together(
    tables: Sequence[Table], form: Format | None, out: Path | None, stem: str, force: bool = False
) -> None:
    """Print the tables, or write them as one file, which in a folder is called `stem`.

    Without a format, the file's suffix chooses it.
    """
    if out is None:
        sys.stdout.write(render(tables, form or "terminal"))
        return
    formats = {suffix: name for name, suffix in SUFFIXES.items()}
    form = form or formats.get(out.suffix.lower(), "terminal")
    path = outputs.file_or_folder(out, stem + SUFFIXES[form], formats)
    outputs.write(path, _content(tables, form), force)
    print(f"Wrote {path}.", file=sys.stderr)
