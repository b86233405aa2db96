"""The kernels' cache on disk, tried on a copy of `compiling.py` with two small kernels beside it."""

import os
import shutil
import subprocess
import sys

import pytest

from grokstore.nn.engines.cpu import compiling

KERNEL = "from compiling import kernel\n{imports}\n@kernel()\ndef {name}(x):\n    return {result}\n"


def write_inner(folder, factor):
    (folder / "inner.py").write_text(KERNEL.format(imports="", name="inner", result=f"{factor} * x"))


@pytest.fixture
def folder(tmp_path):
    shutil.copy(compiling.__file__, tmp_path)
    write_inner(tmp_path, 2)
    outer = KERNEL.format(imports="from inner import inner", name="outer", result="inner(x) + 1")
    (tmp_path / "outer.py").write_text(outer)
    return tmp_path


def call(folder, **settings):
    """outer(10) in a new process, and whether it came from the cache."""
    code = "from outer import outer; print(outer(10), len(outer.stats.cache_hits))"
    env = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    env |= {"HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"} | settings
    value, hits = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env).split()
    return int(value), hits == b"1"


def test_an_edit_to_a_called_kernel_takes_effect(folder):
    assert call(folder) == (21, False)
    write_inner(folder, 3)
    assert [call(folder), call(folder)] == [(31, False), (31, True)]


def test_each_cpu_has_its_own_files(folder):
    assert call(folder) == (21, False)
    own = {path: path.read_bytes() for path in (folder / "__pycache__").iterdir()}
    assert call(folder, NUMBA_CPU_NAME="generic") == (21, False)
    assert {path: path.read_bytes() for path in own} == own
    assert call(folder) == (21, True)


def test_kernels_run_where_no_cache_can_be_written(folder):
    obstacle = folder / "__pycache__"
    obstacle.touch()  # a file in the way stops even root from making either cache folder
    assert call(folder, HOME=str(obstacle)) == (21, False)
