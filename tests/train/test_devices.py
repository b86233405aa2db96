import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from grokstore.errors import GrokstoreError
from grokstore.train.devices import describe, parse_devices


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda card: "H100")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("text", "devices"),
    [
        ("cpu", ["cpu"]),
        ("cuda", ["cuda:0", "cuda:1"]),
        ("cuda:0,cuda:1", ["cuda:0", "cuda:1"]),
        (" CUDA:1, cuda, cuda:0", ["cuda:1", "cuda:0"]),
    ],
)
def test_device_lists(two_gpus, text, devices):
    assert parse_devices(text) == devices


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
from grokstore.train.devices import configure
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


def test_the_processor_is_named_as_the_system_names_it(monkeypatch):
    listing = "processor\t: 0\nmodel\t\t: 1\nmodel name\t: AMD EPYC 7B13\nstepping\t: 1\n"
    monkeypatch.setattr(Path, "exists", lambda path: True)
    monkeypatch.setattr(Path, "read_text", lambda path: listing)
    assert (describe("cpu"), describe("mps")) == ("AMD EPYC 7B13", "AMD EPYC 7B13 (mps)")
