import math

import pytest
import torch

from grokstore.nn.transformer import Transformer
from grokstore.study import Config

SMALL = {"modulus": 7, "width": 8, "heads": 2, "mlp_width": 12}
TOKENS = torch.tensor([[1, 2, 7], [6, 0, 7], [3, 3, 7]])


def build(depth=1, seed=1, **settings):
    return Transformer.seeded(Config(**SMALL | settings), depth, seed)


def test_checkpoint_names_and_shapes():
    shapes = [(name, tuple(weight.shape)) for name, weight in build().state_dict().items()]
    assert shapes == [
        ("token.weight", (8, 8)),
        ("position.weight", (3, 8)),
        *((f"blocks.0.{name}.weight", (8, 8)) for name in ("query", "key", "value", "output")),
        ("blocks.0.mlp_in.weight", (12, 8)),
        ("blocks.0.mlp_in.bias", (12,)),
        ("blocks.0.mlp_out.weight", (8, 12)),
        ("blocks.0.mlp_out.bias", (8,)),
        ("readout.weight", (7, 8)),
    ]


@pytest.mark.parametrize(
    ("norm", "per_site"), [("none", 0), ("sphere", 0), ("rmsnorm", 8), ("layernorm", 16)]
)
def test_each_norm_site_has_its_own_parameters(norm, per_site):
    model = build(depth=3, norm=norm)
    assert sum(p.numel() for p in model.parameters()) == model.config.parameters(3) + 7 * per_site


def test_seeding_repeats_and_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    assert torch.equal(build(seed=5).readout.weight, build(seed=5).readout.weight)
    assert not torch.equal(build(seed=5).readout.weight, build(seed=6).readout.weight)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_fourier_start_changes_only_its_columns():
    start, drawn = build(frequencies=(2, 3)).token.weight, build().token.weight
    angles = [2 * math.pi * k * 5 / 7 for k in (2, 3)]
    assert start[5, :4].tolist() == pytest.approx([f(x) for x in angles for f in (math.cos, math.sin)])
    assert torch.equal(start[:, 4:], drawn[:, 4:])
    assert torch.equal(start[7], drawn[7])


def test_sphere_with_unit_readout_gives_scaled_cosines():
    model, sites = build(norm="sphere", unit_readout=True, logit_scale=10.0), []
    logits = model(TOKENS, sites)
    cosines = torch.cosine_similarity(sites[-1][:, -1, None], model.readout.weight, dim=-1)
    torch.testing.assert_close(logits, 10 * cosines)


def test_attention_agrees_with_pytorchs_own():
    block, stream = build().blocks[0], torch.linspace(-2, 2, 48).view(2, 3, 8).sin()
    q, k, v = (block.by_head(layer(stream)) for layer in (block.query, block.key, block.value))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    torch.testing.assert_close(block.attention(stream) @ v, expected)


def test_the_penalty_is_a_mean_over_examples_positions_and_sites():
    model = build(penalty=2.0, penalty_radius=3.0)
    five, zero = torch.tensor([3.0, 4.0]).expand(2, 3, 2), torch.zeros(2, 3, 2)
    assert model.penalty([five, zero]).item() == pytest.approx(2 * (4 + 9) / 2)


def test_attention_entropy_averages_the_layers():
    model = build(depth=2)
    with torch.no_grad():
        model.blocks[0].query.weight.zero_()  # even attention
        model.blocks[1].query.weight.mul_(1e6)  # all on one position
    assert model.attention_entropy(TOKENS).tolist() == pytest.approx([math.log(3) / 2] * 3, abs=1e-6)
