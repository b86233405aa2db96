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
# Columns and heads that fill no block; at a share of 0.2, operands that no example has.
CASES = [
    (1, Config(modulus=5, train_fraction=0.2, width=18, heads=3, mlp_width=140)),
    (1, Config(modulus=13, train_fraction=0.9, width=8, heads=1, mlp_width=20, **SPHERE)),
    (2, Config(modulus=3, train_fraction=0.6, width=10, heads=2, mlp_width=140, **SPHERE)),
    (3, Config(modulus=3, train_fraction=0.6, width=9, heads=3, mlp_width=20, operation="sub")),
]


def gradients_match():
    for depth, config in CASES:
        model, (examples, _) = Transformer.seeded(config, depth, 1).double(), split(config, 1)
        loss = model.loss(examples.tokens, examples.targets)
        expected = torch.autograd.grad(loss, list(model.parameters()))
        engine = ENGINES["triton"](model, examples)
        torch.testing.assert_close(engine.backward(), loss.detach(), rtol=0, atol=1e-10)
        torch.testing.assert_close([p.grad for p in model.parameters()], list(expected), rtol=0, atol=1e-10)
        with torch.no_grad():
            ((logits, _),) = engine.predictions()
            torch.testing.assert_close(logits, model(engine.examples.tokens), rtol=0, atol=1e-10)
            model.blocks[0].mlp_in.bias[0] = torch.nan  # must get through the ReLU
            assert next(engine.predictions())[0].isnan().all()


def kernels_compile():
    import triton
    from triton.backends.compiler import GPUTarget

    def compile_only(kernel, grid):
        return lambda *args, **options: compiled.append(kernel.warmup(*args, grid=grid, **options))

    compiled = []
    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 89, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(card)
    triton.JITFunction.__getitem__ = compile_only
    config = Config(**SPHERE)
    ENGINES["triton"](Transformer.seeded(config, 2, 1), split(config, 1)[0][:200]).backward()
    assert len({kernel.name for kernel in compiled}) == 7
    for kernel in compiled:
        assert not re.search(r"mma\.|atom\.|\bred\.|\.approx|div\.full", kernel.asm["ptx"]), kernel.name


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


def test_kernels_compile_without_tensor_cores_atomics_or_approximations(tmp_path):
    status, errors = in_a_process(kernels_compile, TRITON_CACHE_DIR=str(tmp_path))
    assert status == 0, errors


if __name__ == "__main__":
    globals()[sys.argv[1]]()
