import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.nn.devices import describe, parse_devices
from grokstore.nn.losses import LOSSES
from grokstore.study import Config
from grokstore.train import train


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda card: "H100")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("cpu", ["cpu"]),
        ("cuda", ["cuda:0", "cuda:1"]),
        ("cuda:0,cuda:1", ["cuda:0", "cuda:1"]),
        (" CUDA:1, cuda, cuda:0", ["cuda:1", "cuda:0"]),
    ],
)
def test_device_lists(two_gpus, text, found):
    assert parse_devices(text) == found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu", "Unknown device 'gpu'.*cpu, cuda:0, cuda:1"),
        ("", "Unknown device ''"),
        ("cuda:-1", "Unknown device"),
        ("cuda:2", "'cuda:2' is not available.*cpu, cuda:0, cuda:1"),
        ("mps", "'mps' is not available"),
        ("cpu,cuda:0", "different kinds"),
    ],
)
def test_a_wrong_device_is_refused(two_gpus, text, message):
    with pytest.raises(GrokstoreError, match=message):
        parse_devices(text)


def test_configure_sets_one_thread_and_the_papers_gpu_settings():
    code = """
import json, os, threadpoolctl, torch
from grokstore.nn.devices import configure
torch.set_float32_matmul_precision("high")
torch.backends.cudnn.benchmark = True
json.dumps([configure("cpu"), configure("cuda:0")])
print(json.dumps({
    "threads": max(torch.get_num_threads(), *(x["num_threads"] for x in threadpoolctl.threadpool_info())),
    "deterministic": torch.are_deterministic_algorithms_enabled(),
    "tf32": torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32,
    "benchmark": torch.backends.cudnn.benchmark,
    "workspace": os.environ["CUBLAS_WORKSPACE_CONFIG"],
}))
"""
    env = {key: value for key, value in os.environ.items() if key != "CUBLAS_WORKSPACE_CONFIG"}
    out = subprocess.check_output([sys.executable, "-Werror", "-c", code], env=env | {"OMP_NUM_THREADS": "2"})
    expected = {
        "threads": 1,
        "deterministic": True,
        "tf32": False,
        "benchmark": False,
        "workspace": ":4096:8",
    }
    assert json.loads(out) == expected


def test_a_bare_cuda_leaves_out_cards_unlike_the_first(two_gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", {"cuda:0": "H100", "cuda:1": "T4"}.get)
    assert parse_devices("cuda") == ["cuda:0"]


X86 = "processor\t: 0\nmodel\t\t: 1\nmodel name\t: AMD EPYC 7B13\nstepping\t: 1\n"
ARM = "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: {}\n\n"


@pytest.mark.parametrize(
    ("system", "listing", "name"),
    [
        ("Linux", X86 * 2, "AMD EPYC 7B13"),
        ("Linux", ARM.format("0xd0c") * 2, "ARM implementer 0x41 part 0xd0c"),
        ("Linux", ARM.format("0xd05") + ARM.format("0xd0b"), "ARM implementer 0x41 part 0xd05+0xd0b"),
        ("Darwin", "", "Apple M2 Pro"),
    ],
)
def test_the_processor_is_named_by_its_model(monkeypatch, system, listing, name):
    monkeypatch.setattr(devices, "_processor", devices._processor.__wrapped__)
    monkeypatch.setattr(devices.platform, "system", lambda: system)
    monkeypatch.setattr(subprocess, "check_output", lambda command, text: "Apple M2 Pro\n")
    monkeypatch.setattr(Path, "exists", lambda path: True)
    monkeypatch.setattr(Path, "read_text", lambda path: listing)
    assert (describe("cpu"), describe("mps")) == (name, f"{name} (mps)")


@pytest.mark.parametrize("loss", LOSSES)
def test_mps_refuses_just_the_losses_that_need_float64(loss, tmp_path, monkeypatch):
    if LOSSES[loss](torch.zeros(1, 2), torch.zeros(1, dtype=torch.long)).dtype == torch.float32:
        devices.require_support(Config(loss=loss), "mps")
        return
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    (tmp_path / "study.toml").write_text(f'[configs.c]\nloss = "{loss}"\n[groups.g]\nconfigs = ["c"]')
    with pytest.raises(GrokstoreError, match="float64, which mps does not have"):
        train(tmp_path / "runs.h5", study=tmp_path / "study.toml", all_groups=True, device="mps")
    assert not (tmp_path / "runs.h5").exists()
