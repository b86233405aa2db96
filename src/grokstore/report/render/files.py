"""Tables to standard output or to files, and what every report's `--out` may name."""

import hashlib
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.report.render.document import Table
from grokstore.report.render.markup import Format, render
from grokstore.text import counted

SUFFIXES: dict[Format, str] = {"terminal": ".txt", "markdown": ".md", "csv": ".csv", "latex": ".tex"}
FILE_WIDTH = 80


def _stem(name: str, taken: set[str]) -> str:
    """A file name that stays in its folder, and differs from the others even where case is ignored."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:60]
    if safe != name or safe.lower() in taken:
        safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    taken.add(safe.lower())
    return f"table-{safe}"


def require_folder(out: Path) -> None:
    """Refuse a folder that cannot be made because it, or one above it, is a file."""
    for path in (out, *out.parents):
        if path.exists() and not path.is_dir():
            raise GrokstoreError(f"--out needs a folder, but {path} is a file. Name another.")


def file_or_folder(out: Path, name: str, suffixes: Collection[str]) -> Path:
    """The file that `out` names, or `name` in that folder. Another suffix may be a store's, so is refused."""
    if out.is_dir() or not out.suffix:
        out /= name
    elif out.suffix.lower() not in suffixes:
        raise GrokstoreError(f"--out must be a folder or end in {' or '.join(suffixes)}, not {out}.")
    require_folder(out.parent)
    return out


def _write(tables: Sequence[Table], form: Format, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(tables, form, FILE_WIDTH), encoding="utf-8")


def write_tables(tables: Sequence[Table], form: Format, folder: Path | None) -> None:
    """Print the tables, or write each to a file of its own."""
    if folder is None:
        sys.stdout.write(render(tables, form))
        return
    require_folder(folder)
    taken: set[str] = set()
    for table in tables:
        _write([table], form, folder / (_stem(table.name, taken) + SUFFIXES[form]))
    print(f"Wrote {counted(len(tables), 'table')} to {folder}.", file=sys.stderr)


def write_comparison(tables: Sequence[Table], form: Format | None, out: Path | None) -> None:
    """Print the comparison, or write it as one file. Without a format, the file's suffix chooses it."""
    if out is None:
        sys.stdout.write(render(tables, form or "terminal"))
        return
    formats = {suffix: name for name, suffix in SUFFIXES.items()}
    form = form or formats.get(out.suffix.lower(), "terminal")
    out = file_or_folder(out, f"compare{SUFFIXES[form]}", formats)
    _write(tables, form, out)
    print(f"Wrote {out}.", file=sys.stderr)
