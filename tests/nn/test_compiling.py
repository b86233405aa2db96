"""The kernels' cache on disk, tried on a copy of `compiling.py` with two small kernels beside it."""

import os
import shutil
import subprocess
import sys

import pytest

from grokstore.nn.engines.cpu import compiling

KERNEL = "from compiling import kernel\n{imports}\n@kernel()\ndef {name}(x):\n    return {result}\n"
NO_ROOM = (
    "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
    "resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000));"
)


def write_inner(folder, factor):
    (folder / "inner.py").write_text(KERNEL.format(imports="", name="inner", result=f"{factor} * x"))


@pytest.fixture
def folder(tmp_path):
    shutil.copy(compiling.__file__, tmp_path)
    write_inner(tmp_path, 2)
    outer = KERNEL.format(imports="from inner import inner", name="outer", result="inner(x) + 1")
    (tmp_path / "outer.py").write_text(outer)
    return tmp_path


def call(folder, first="", **settings):
    """outer(10) in a new process, and whether it came from the cache."""
    code = first + "from outer import outer; print(outer(10), len(outer.stats.cache_hits))"
    env = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    env |= {"HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"} | settings
    value, hits = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env).split()
    return int(value), hits == b"1"


def cached(folder):
    return sorted((folder / "__pycache__").iterdir())


def test_an_edit_to_a_called_kernel_takes_effect_even_after_a_failed_write(folder):
    assert call(folder) == (21, False)
    before = cached(folder)
    write_inner(folder, 3)
    assert call(folder, NO_ROOM) == (31, False)
    assert cached(folder) == before
    assert [call(folder), call(folder)] == [(31, False), (31, True)]
    assert len(cached(folder)) == 2 * len(before)


def test_each_cpu_has_its_own_files(folder):
    assert call(folder) == (21, False)
    own = set(cached(folder))
    assert call(folder, NUMBA_CPU_NAME="generic") == (21, False)
    assert [".generic." in path.name for path in set(cached(folder)) - own] == [True, True]
    assert call(folder) == (21, True)


def test_empty_and_damaged_files_cost_only_a_compilation(folder):
    call(folder)
    inner, outer = cached(folder)
    for path in inner, outer:  # where numba's own cache has its index
        path.with_name(".".join(path.name.split(".")[:3]) + ".nbi").touch()
    assert call(folder) == (21, True)
    inner.write_bytes(b"")
    content = bytearray(outer.read_bytes())
    content[len(content) // 2] ^= 1
    outer.write_bytes(content)
    assert [call(folder), call(folder)] == [(21, False), (21, True)]


def test_kernels_run_where_no_cache_can_be_written(folder):
    obstacle = folder / "__pycache__"
    obstacle.touch()  # a file in the way stops even root from making either cache folder
    assert call(folder, HOME=str(obstacle)) == (21, False)
