"""The transformer, written plainly. This is the definition that every engine is tested against."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.study import Config

POSITIONS = 3  # a, b and "="
EPSILON = {"sphere": 1e-12, "layernorm": 1e-5, "rmsnorm": 1e-8}


class Sphere(nn.Module):
    """Projection onto the unit sphere."""

    def forward(self, stream: Tensor) -> Tensor:
        return F.normalize(stream, dim=-1, eps=EPSILON["sphere"])


def make_norm(config: Config) -> nn.Module:
    match config.norm:
        case "none":
            return nn.Identity()
        case "sphere":
            return Sphere()
        case "layernorm":
            return nn.LayerNorm(config.width, eps=EPSILON["layernorm"])
        case "rmsnorm":
            return nn.RMSNorm(config.width, eps=EPSILON["rmsnorm"])


class Block(nn.Module):
    """Unmasked attention, then a ReLU MLP, with a norm site after each residual sum."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.uniform = config.attention == "uniform"
        # The order of these lines is the order in which weights are drawn.
        self.query = nn.Linear(config.width, config.width, bias=False)
        self.key = nn.Linear(config.width, config.width, bias=False)
        self.value = nn.Linear(config.width, config.width, bias=False)
        self.output = nn.Linear(config.width, config.width, bias=False)
        self.mlp_in = nn.Linear(config.width, config.mlp_width)
        self.mlp_out = nn.Linear(config.mlp_width, config.width)
        self.attention_norm = make_norm(config)
        self.mlp_norm = make_norm(config)
        self.query.requires_grad_(not self.uniform)
        self.key.requires_grad_(not self.uniform)

    def by_head(self, x: Tensor) -> Tensor:
        """(example, position, width) -> (example, head, position, head width)"""
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)

    def attention(self, stream: Tensor) -> Tensor:
        """The attention weights, as (example, head, query position, key position)."""
        if self.uniform:
            return stream.new_full((len(stream), self.heads, POSITIONS, POSITIONS), 1 / POSITIONS)
        query, key = self.by_head(self.query(stream)), self.by_head(self.key(stream))
        return (query @ key.mT / math.sqrt(key.shape[-1])).softmax(-1)

    def forward(self, stream: Tensor, sites: list[Tensor]) -> Tensor:
        """Update the stream (example, position, width), adding what reaches each norm site to `sites`."""
        mixed = self.attention(stream) @ self.by_head(self.value(stream))
        stream = stream + self.output(mixed.transpose(1, 2).flatten(2))
        sites.append(stream)
        stream = self.attention_norm(stream)
        stream = stream + self.mlp_out(F.relu(self.mlp_in(stream)))
        sites.append(stream)
        return cast(Tensor, self.mlp_norm(stream))


class Transformer(nn.Module):
    """The study's model. The keys of its `state_dict` are the names in a checkpoint."""

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__()
        self.config = config
        self.token = nn.Embedding(config.modulus + 1, config.width)
        self.position = nn.Embedding(POSITIONS, config.width)
        self.embedding_norm = make_norm(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(depth))
        self.readout = nn.Linear(config.width, config.modulus, bias=False)

        p = config.modulus
        with torch.no_grad():
            for i, k in enumerate(config.frequencies):
                angle = 2 * math.pi * k * torch.arange(p, dtype=torch.float64) / p
                self.token.weight[:p, 2 * i] = angle.cos()
                self.token.weight[:p, 2 * i + 1] = angle.sin()

    @classmethod
    def seeded(cls, config: Config, depth: int, seed: int) -> "Transformer":
        """The model as drawn on the CPU from `seed`. The caller's random state is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(config, depth)

    def layers(self) -> Iterator[Block]:
        return cast(Iterator[Block], iter(self.blocks))

    def readout_matrix(self) -> Tensor:
        """The map from the final stream to the logits, as (answer, width)."""
        rows = F.normalize(self.readout.weight, dim=-1) if self.config.unit_readout else self.readout.weight
        return self.config.logit_scale * rows

    def forward(self, tokens: Tensor, sites: list[Tensor] | None = None) -> Tensor:
        """Logits (example, answer) for tokens (example, position)."""
        sites = [] if sites is None else sites
        stream = self.token(tokens) + self.position.weight
        sites.append(stream)
        stream = self.embedding_norm(stream)
        for block in self.blocks:
            stream = block(stream, sites)
        return F.linear(stream[:, -1], self.readout_matrix())

    def penalty(self, sites: list[Tensor]) -> Tensor:
        """λ·mean((‖h‖ − radius)²) over examples, positions and norm sites, with h taken before the norm."""
        lengths = torch.stack([torch.linalg.vector_norm(stream, dim=-1) for stream in sites])
        return self.config.penalty * (lengths - self.config.penalty_radius).square().mean()

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The training objective: mean cross-entropy, plus the soft penalty if there is one."""
        sites: list[Tensor] = []
        loss = F.cross_entropy(self(tokens, sites), targets)
        return loss + self.penalty(sites) if self.config.penalty else loss

    def attention_entropy(self, tokens: Tensor) -> Tensor:
        """Each example's attention entropy in nats, averaged over layers, heads and query positions."""
        stream = self.embedding_norm(self.token(tokens) + self.position.weight)
        entropies: list[Tensor] = []
        for block in self.layers():
            entropies.append(torch.special.entr(block.attention(stream)).sum(-1).mean((1, 2)))
            if block is not self.blocks[-1]:
                stream = block(stream, [])
        return torch.stack(entropies).mean(0)
