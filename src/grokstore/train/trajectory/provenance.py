"""What a manifest says about the code and machine behind a run."""

import hashlib
import platform
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from grokstore.study.differences import differences

VOUCHED = "harmless_edits"  # in a manifest: for each "module:name", the source hashes that compute the same


def hashed_files() -> list[Path]:
    """Every source file that can change a recorded number. They are found by name, so a move is noticed."""
    files = []
    for name in ("runs", "nn", "sparse", "stats", "study", "train.trajectory"):
        spec = find_spec(f"grokstore.{name}")
        assert spec and spec.origin, name
        origin = Path(spec.origin)
        files += sorted(origin.parent.rglob("*.py")) if spec.submodule_search_locations else [origin]
    return files


def _hash_code() -> str:
    sources = (f"{path.name}\0{path.read_text('utf-8')}\0" for path in hashed_files())
    return hashlib.sha256("".join(sources).encode()).hexdigest()


CODE_SHA256 = _hash_code()  # at import, so that it describes the code that is running


@cache
def _versions(engine: str) -> dict[str, str]:
    libraries = ["grokstore", "torch", "numpy", "scipy", "numba"]
    versions = {"python": platform.python_version()} | {name: version(name) for name in libraries}
    if engine == "triton":  # by its module, since its package has several names
        versions["triton"] = import_module("triton").__version__
    return versions


def environment(engine: str, route: str, device: str) -> dict[str, Any]:
    """Apply the device's runtime settings to this thread, and describe everything that shapes rounding."""
    from grokstore.nn import devices  # loads torch, which only a worker needs

    return {
        "code_sha256": CODE_SHA256,
        "engine": engine,
        "route": route,
        "device": device.partition(":")[0],  # which of several like cards it was changes nothing
        "hardware": devices.describe(device),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": _versions(engine),
        "runtime": devices.configure(device),
    }


def describe(environment: Mapping[str, Any]) -> str:
    route = ", as CUDA graphs" if environment["route"] == "graph" else ""
    return f"Training with the {environment['engine']} engine on {environment['hardware']}{route}."


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """What, code aside, has changed between two environments. A key that either lacks is passed over."""
    return [
        f"{name} was {before} and is {after}"
        for name, before, after in differences(then, now, only_shared=True)
        if name not in ("code_sha256", "grokstore")
    ]
