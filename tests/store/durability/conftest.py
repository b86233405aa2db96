import importlib.util
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def faults():
    """The fault campaigns, which `python faults.py` runs at full size."""
    source = Path(__file__).with_name("faults.py")
    spec = importlib.util.spec_from_file_location("faults", source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.h5"
