"""Imports run one way, and reading results never pays for torch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import grokstore

ALLOWED = {
    "study": set(),
    "stats": set(),
    "store": {"errors", "records", "text", "study", "stats"},
    "report": {"errors", "records", "text", "study", "stats", "store"},
}


def imported(part):
    for path in (Path(grokstore.__file__).parent / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", ALLOWED)
def test_a_part_imports_only_what_lies_below_it(part):
    names = [name.split(".") for name in imported(part)]
    ours = {name[1] for name in names if name[0] == "grokstore" and len(name) > 1}
    assert ours - {part, "__version__"} <= ALLOWED[part]
    assert not {name[0] for name in names} & {"torch", "numba"}


def test_opening_and_reporting_load_neither_torch_nor_numba(tmp_path):
    program = """
import sys, grokstore
from grokstore.cli import app
grokstore.example().cube(group="depth").grok.summary()
for command in ["status"], ["report", "tables"], ["report", "compare"]:
    app(command, standalone_mode=False)
print("loaded:", *{"torch", "numba"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, text=True, capture_output=True)
    assert result.stdout.endswith("loaded:\n"), result.stderr
