import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # as in a worker. Threads that wait for a busy core are very slow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def checks():
    """Other people's files, which are kept beside the checkout and never in it."""
    folder = Path(__file__).parents[2] / "shared" / "checks"
    if not folder.is_dir():
        pytest.skip("the outside reference files are absent")
    return folder


@pytest.fixture(autouse=True)
def _no_store_from_the_environment(monkeypatch):
    monkeypatch.delenv("GROKSTORE_STORE", raising=False)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA card")
