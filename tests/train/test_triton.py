"""The `triton` engine without a GPU: its kernels run in Triton's interpreter, and compile for a card.

Triton chooses the interpreter when it is imported, so each check runs in a process of its own.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch

from grokstore.study import Config
from grokstore.train.engines import ENGINES
from grokstore.train.model import Transformer
from grokstore.train.task import split

SPHERE = {"norm": "sphere", "unit_readout": True, "logit_scale": 10.0}
SMALL = {"modulus": 3, "train_fraction": 0.6, "width": 9, "heads": 3, "mlp_width": 20}
PENALTY = {"penalty": 0.7, "penalty_radius": 2.1}
# Columns and heads that fill no block; at a share of 0.2, operands that no example has.
CASES = [
    (1, Config(modulus=5, train_fraction=0.2, width=18, heads=3, mlp_width=140)),
    (1, Config(modulus=7, train_fraction=0.9, width=8, heads=1, mlp_width=20, **SPHERE)),
    (2, Config(modulus=3, train_fraction=0.6, width=130, heads=2, mlp_width=140, **SPHERE)),
    (3, Config(**SMALL, operation="sub")),
    (2, Config(**SMALL, norm="layernorm")),
    (2, Config(**SMALL, norm="rmsnorm", attention="uniform")),
    (1, Config(**SMALL, **PENALTY)),
    (2, Config(**SMALL, **PENALTY, norm="layernorm")),
]


def assert_gradients_match(config, depth, device):
    model, examples = Transformer.seeded(config, depth, 1).double(), split(config, 1)[0].to(device)
    generator = torch.Generator().manual_seed(2)
    with torch.no_grad():  # gains of one and offsets of zero would hide mistakes
        for weight in model.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
    trained = [p for p in model.to(device).parameters() if p.requires_grad]
    loss = model.loss(examples.tokens, examples.targets)
    expected = torch.autograd.grad(loss, trained)
    engine = ENGINES["triton"](model, examples)
    torch.testing.assert_close(engine.backward(), loss.detach(), rtol=0, atol=1e-10)
    torch.testing.assert_close([p.grad for p in trained], list(expected), rtol=0, atol=1e-10)
    with torch.no_grad():
        ((logits, _),) = engine.predictions()
        torch.testing.assert_close(logits, model(engine.examples.tokens), rtol=0, atol=1e-10)
        model.blocks[0].mlp_in.bias[0] = torch.nan  # must get through the ReLU
        assert next(engine.predictions())[0].isnan().all()


def gradients_match():
    torch.use_deterministic_algorithms(True)  # fills new tensors with NaN, so that reading one shows
    from grokstore.train.engines.gpu import ops

    ops.CHUNK = 4  # the interpreter is slow, and small chunks need little padding
    for depth, config in CASES:
        assert_gradients_match(config, depth, "cpu")


def kernels_compile():
    import triton
    from triton.backends.compiler import GPUTarget

    def compile_only(kernel, grid):
        return lambda *args, **options: compiled.append(kernel.warmup(*args, grid=grid, **options))

    compiled = []
    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", int(os.environ["CAPABILITY"]), 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(card)
    triton.JITFunction.__getitem__ = compile_only
    config = Config(**SPHERE | PENALTY | {"norm": "layernorm"})
    ENGINES["triton"](Transformer.seeded(config, 1, 1), split(config, 1)[0][:200]).backward()
    assert len({kernel.name for kernel in compiled}) == 6
    for kernel in compiled:
        # CUDA's accurate exp is itself built on ex2.approx.ftz; Triton's fast one lacks the "ftz".
        forbidden = r"mma\.|atom\.|\bred\.|\.approx(?!\.ftz)|(?<!ex2)\.approx|div\.full"
        assert not re.search(forbidden, kernel.asm["ptx"]), kernel.name


def in_a_process(check, **environment):
    if not find_spec("triton"):
        pytest.skip("Triton is not installed")
    result = subprocess.run(
        [sys.executable, "-P", __file__, check.__name__],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    return result.returncode, result.stderr


def test_float64_gradients_match_the_plain_model():
    status, errors = in_a_process(gradients_match, TRITON_INTERPRET="1")
    assert status == 0, errors


@pytest.mark.parametrize("capability", ["89", "90"])
def test_kernels_compile_without_tensor_cores_atomics_or_approximations(capability, tmp_path):
    status, errors = in_a_process(kernels_compile, TRITON_CACHE_DIR=str(tmp_path), CAPABILITY=capability)
    assert status == 0, errors


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("depth", "config"),
    [CASES[2], CASES[7], (1, Config()), (3, Config(**SPHERE)), (1, Config(**PENALTY, norm="rmsnorm"))],
)
def test_float64_gradients_match_on_a_card(depth, config):
    assert_gradients_match(config, depth, "cuda:0")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
