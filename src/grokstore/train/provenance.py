"""What a manifest says about the code and machine behind a run."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from grokstore.train import devices

# Every file that can change a recorded number.
_CODE = (
    "records.py",
    "study/cell.py",
    "study/config.py",
    "stats/_geometry.py",
    "train/devices.py",
    "train/engines/*.py",
    "train/learner.py",
    "train/loop.py",
    "train/model.py",
    "train/task.py",
    "train/trace.py",
    "train/view.py",
)


def _hash_code() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for pattern in _CODE:
        for path in sorted(package.glob(pattern)):
            digest.update(f"{path.relative_to(package).as_posix()}\0{path.read_text('utf-8')}\0".encode())
    return digest.hexdigest()


CODE_SHA256 = _hash_code()  # at import, so that it describes the code that is running


@cache
def _versions() -> dict[str, str]:
    libraries = ("grokstore", "torch", "numpy", "scipy", "numba")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def environment(engine: str, device: str) -> dict[str, Any]:
    """Apply the device's runtime settings to this thread, and describe everything that shapes rounding."""
    return {
        "code_sha256": CODE_SHA256,
        "engine": engine,
        "device": device.partition(":")[0],  # which of several like cards it was changes nothing
        "hardware": devices.describe(device),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": _versions(),
        "runtime": devices.configure(device),
    }
