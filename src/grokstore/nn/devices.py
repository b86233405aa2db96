"""Which devices exist, and the settings that make a run repeat on one."""

import contextlib
import ctypes
import os
import platform
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.utils.deterministic
from threadpoolctl import ThreadpoolController
from torch import Tensor

from grokstore.errors import GrokstoreError
from grokstore.study import Config

M_TRIM_THRESHOLD = -1  # from <malloc.h>
M_MMAP_THRESHOLD = -3
FLOAT64_LOSSES = ("cross-entropy-64", "stablemax")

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


def require_support(config: Config, device: str) -> None:
    """Refuse a config that this kind of device cannot compute."""
    if device == "mps" and config.loss in FLOAT64_LOSSES:
        raise GrokstoreError(
            f"The loss {config.loss!r} is computed in float64, which mps does not have. Use --device cpu."
        )


def on_host(tensors: list[Tensor]) -> list[Tensor]:
    """Copies in main memory, by one transfer: each would wait its turn on a shared card."""
    if tensors[0].is_cpu or len({(x.dtype, x.device) for x in tensors}) > 1:
        return [x.detach().cpu().clone() for x in tensors]
    joined = torch.cat([x.flatten() for x in tensors]).cpu()
    parts = torch.split(joined, [x.numel() for x in tensors])
    return [part.view(x.shape).clone() for part, x in zip(parts, tensors, strict=True)]


def free_memory(card: str) -> int:
    """The bytes that this process can still use. Asking opens a CUDA context, so only workers do."""
    torch.cuda.set_device(card)
    return torch.cuda.mem_get_info(card)[0] + torch.cuda.memory_reserved(card)


def out_of_memory(error: Exception) -> bool:
    """Whether an error says that memory ran out. PyTorch, CUDA and cuBLAS each word that differently."""
    signs = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. By default it returns them, and each epoch faults the pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most it accepts
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


def return_freed_memory() -> None:
    """Hand back what glibc has kept. An engine's large arrays are mapped afresh, and could not reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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


def arithmetic_of(engine: str, device: str) -> contextlib.AbstractContextManager[None]:
    """The context for an engine's work. The optimiser stays outside it: Adam squares tiny gradients."""
    return flushing_subnormals() if device == "cpu" and engine != "plain" else contextlib.nullcontext()


def configure(device: str) -> dict[str, Any]:
    """Set this process up to train on `device`, and return the settings for the manifest."""
    torch.set_num_threads(1)
    with _configuring:
        _thread_pools().limit(limits=1)
    keep_freed_memory()
    torch.set_float32_matmul_precision("highest")  # no TF32 or bfloat16 inside a product
    settings: dict[str, Any] = {"threads": 1, "dtype": "float32", "tf32": False}
    if device != "mps" and not device.startswith("cuda"):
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
    return _processor() if device == "cpu" else f"{_processor()} ({device})"


@cache
def _processor() -> str:
    """The processor's model. Python's own name for it is "arm" or "aarch64" on every ARM chip."""
    if platform.system() == "Darwin":
        return subprocess.check_output(
            ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True
        ).strip()
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""

    def listed(key: str) -> list[str]:
        return list(dict.fromkeys(re.findall(rf"^{key}\s*: (.+)$", text, re.MULTILINE)))

    if parts := listed("CPU part"):  # Linux on ARM gives the maker's and the cores' numbers, and no name
        return f"ARM implementer {'+'.join(listed('CPU implementer'))} part {'+'.join(parts)}"
    names = listed("model name")
    return names[0] if names else platform.machine()
