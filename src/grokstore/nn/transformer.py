"""The transformer, written plainly. This is the definition that every engine is tested against."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.network import ACTIVATIONS, Network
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


def causal_mask(like: Tensor) -> Tensor:
    """What is added to the scores (query, key), so that a position sees only itself and earlier ones."""
    return like.new_full((POSITIONS, POSITIONS), -math.inf).triu(1)


class Block(nn.Module):
    """Attention, then an MLP. A norm follows each residual sum, or with pre-norm precedes each branch."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.uniform = config.attention == "uniform"
        self.causal, self.pre_norm = config.causal, config.norm_position == "pre"
        self.activation = ACTIVATIONS[config.activation]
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
        if self.uniform and not self.causal:
            return stream.new_full((len(stream), self.heads, POSITIONS, POSITIONS), 1 / POSITIONS)
        stream = self.attention_norm(stream) if self.pre_norm else stream
        query, key = self.by_head(self.query(stream)), self.by_head(self.key(stream))
        scores = query @ key.mT / math.sqrt(key.shape[-1])
        scores = torch.zeros_like(scores) if self.uniform else scores
        return (scores + causal_mask(scores) if self.causal else scores).softmax(-1)

    def forward(self, stream: Tensor, sites: list[Tensor]) -> Tensor:
        """Update the stream (example, position, width), adding each residual sum to `sites`."""
        weights = self.attention(stream)
        mixed = weights @ self.by_head(self.value(self.attention_norm(stream) if self.pre_norm else stream))
        stream = stream + self.output(mixed.transpose(1, 2).flatten(2))
        sites.append(stream)
        normed = self.mlp_norm(stream) if self.pre_norm else (stream := self.attention_norm(stream))
        stream = stream + self.mlp_out(self.activation(self.mlp_in(normed)))
        sites.append(stream)
        return stream if self.pre_norm else cast(Tensor, self.mlp_norm(stream))


class Transformer(Network):
    """The study's model. The keys of its `state_dict` are the names in a checkpoint."""

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__(config, depth)
        pre_norm = config.norm_position == "pre"
        self.token = nn.Embedding(self.symbols + 1, config.width)
        self.position = nn.Embedding(POSITIONS, config.width)
        self.embedding_norm = nn.Identity() if pre_norm else make_norm(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(depth))
        self.final_norm = make_norm(config) if pre_norm else nn.Identity()
        self.readout = nn.Linear(config.width, self.symbols, bias=False)
        self.finish_drawing()

    def layers(self) -> Iterator[Block]:
        return cast(Iterator[Block], iter(self.blocks))

    def forward(self, tokens: Tensor, sites: list[Tensor] | None = None) -> Tensor:
        """Logits (example, answer) for tokens (example, position)."""
        sites = [] if sites is None else sites
        stream = self.token(tokens) + self.position.weight
        sites.append(stream)
        stream = self.embedding_norm(stream)
        for block in self.blocks:
            stream = block(stream, sites)
        return F.linear(self.final_norm(stream[:, -1]), self.readout_matrix())

    def penalty(self, sites: list[Tensor]) -> Tensor:
        """λ·mean((‖h‖ − radius)²) over examples, positions and norm sites, with h taken before the norm."""
        lengths = torch.stack([torch.linalg.vector_norm(stream, dim=-1) for stream in sites])
        return self.config.penalty * (lengths - self.config.penalty_radius).square().mean()

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The training objective: the mean loss, plus the soft penalty if there is one."""
        sites: list[Tensor] = []
        loss = self.criterion(self(tokens, sites), targets)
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
