"""What importing the package gives and costs. pyproject.toml holds the contracts between its layers."""

import subprocess
import sys

import pytest

import grokstore


def test_the_public_modules_need_no_import_of_their_own():
    program = "import grokstore; grokstore.errors.GrokstoreError; grokstore.train.train; grokstore.stats.rmst"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("kind", [ValueError, grokstore.errors.GrokstoreError])
def test_a_wrong_selection_or_study_is_both_kinds_of_error(kind, tmp_path):
    with pytest.raises(kind, match="Did you mean 'depth'"):
        grokstore.example().cube(group="dept")
    with pytest.raises(kind, match="Did you mean 'depth'"):
        grokstore.train.train(tmp_path / "runs.h5", group="dept")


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


def test_a_command_that_trains_on_the_cpu_leaves_torch_and_xarray_to_its_workers(tmp_path):
    (tmp_path / "s.toml").write_text('[configs.c]\nmodulus = 5\nwidth = 8\n[groups.g]\nconfigs = ["c"]')
    program = """
import sys
from grokstore.cli import app
app("train --study s.toml --all --seed 42 --max-epochs 1".split(), standalone_mode=False)
print("loaded:", *{"torch", "numba", "xarray"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, text=True, capture_output=True)
    assert result.stdout.endswith("loaded:\n"), result.stderr
