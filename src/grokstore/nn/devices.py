"""Which devices exist, and the settings that make a run repeat on one."""

import contextlib
import ctypes
import os
import platform
import re
import sys
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.utils.deterministic
from threadpoolctl import ThreadpoolController

from grokstore.errors import GrokstoreError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from <malloc.h>

_configuring = threading.Lock()
# Searched for once: the search can deadlock with another thread that loads a library.
_thread_pools = cache(ThreadpoolController)


def available() -> list[str]:
    """The devices that PyTorch can use on this machine."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def parse_devices(text: str) -> list[str]:
    """The distinct devices of a list such as "cuda:0,cuda:1". A bare "cuda" is every card like the first."""
    present = available()
    choices = f"This machine has: {', '.join(present)}."
    devices = []
    for name in (part.strip().lower() for part in text.split(",")):
        if not re.fullmatch(r"cpu|mps|cuda(:[0-9]+)?", name):
            raise GrokstoreError(
                f"Unknown device {name!r}. Use cpu, mps, cuda, or a list such as cuda:0,cuda:1. {choices}"
            )
        device = "cuda:0" if name == "cuda" else name
        if device not in present:
            raise GrokstoreError(
                f"Device {name!r} is not available to PyTorch {torch.__version__}. {choices} "
                "Choose one of those, or check the driver and that PyTorch was built for the device."
            )
        devices += _like_cards(present) if name == "cuda" else [device]
    if len({device.partition(":")[0] for device in devices}) > 1:
        raise GrokstoreError(
            f"The devices {text!r} are of different kinds, so a run's result would depend on where it "
            "happened to land. Name devices of one kind, such as cuda:0,cuda:1."
        )
    return list(dict.fromkeys(devices))


def _like_cards(present: list[str]) -> list[str]:
    cards = [device for device in present if device.startswith("cuda")]
    return [card for card in cards if card == cards[0] or describe(card) == describe(cards[0])]


def free_memory(card: str) -> int:
    """The bytes that this process can still use. Asking opens a CUDA context, so only workers do."""
    return torch.cuda.mem_get_info(card)[0] + torch.cuda.memory_reserved(card)


def out_of_memory(error: Exception) -> bool:
    """PyTorch's allocators, CUDA and cuBLAS each have their own way to say that memory ran out."""
    signs = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. By default it returns them, and each epoch faults the pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most it accepts
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


@contextlib.contextmanager
def flushing_subnormals() -> Iterator[None]:
    """In this thread, take floats below the smallest normal one (1.2e-38 in float32) as zero.

    A confident softmax yields them, and an Intel core multiplies them many times more slowly.
    """
    before = sys.float_info.min / 2 == 0  # PyTorch has no way to ask
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


def configure(device: str) -> dict[str, Any]:
    """Set this process up to train on `device`, and return the settings for the manifest."""
    torch.set_num_threads(1)
    with _configuring:
        _thread_pools().limit(limits=1)
    keep_freed_memory()
    torch.set_float32_matmul_precision("highest")  # no TF32 or bfloat16 inside a product
    settings: dict[str, Any] = {"threads": 1, "dtype": "float32", "tf32": False}
    if device == "cpu":
        # The CPU kernels are deterministic on one thread; PyTorch's switch would only slow allocation.
        return settings | {"cpu_capability": torch.backends.cpu.get_cpu_capability()}
    torch.use_deterministic_algorithms(True)
    settings["deterministic_algorithms"] = True
    if device.startswith("cuda"):
        # Filling each new tensor with NaN would double the launches.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = False
        settings |= {
            "cublas_workspace_config": os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8"),
            "cudnn_benchmark": False,
            "cuda": torch.version.cuda,
        }
    return settings


def describe(device: str) -> str:
    """The name of the hardware behind `device`."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)$", info.read_text(), re.MULTILINE) if info.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    return processor if device == "cpu" else f"{processor} ({device})"
