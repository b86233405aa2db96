"""The transformer, written plainly. This is the definition that every engine is tested against."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.embedding import Embedding
from grokstore.nn.network import ACTIVATIONS, Network
from grokstore.study import Config

POSITIONS = 3  # of a table's inputs: a, b and "="
EPSILON = {"sphere": 1e-12, "layernorm": 1e-5, "rmsnorm": 1e-8}


class Transformer(Network):
    """The study's model. The keys of its `state_dict` are the names in a checkpoint.

    A *site* is the residual stream where the paper's norm acts: after the embedding, and after each
    residual sum. The soft penalty reads the sites before their norms.
    """

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__(config, depth)
        pre_norm = config.norm_position == "pre"
        block = PreNormBlock if pre_norm else Block
        self.token = Embedding(self.shape.tokens, config.width)
        self.position = Embedding(self.shape.positions, config.width)
        self.embedding_norm = nn.Identity() if pre_norm else make_norm(config)
        self.blocks = nn.ModuleList(block(config) for _ in range(depth))
        self.final_norm = make_norm(config) if pre_norm else nn.Identity()
        self.readout = nn.Linear(config.width, self.shape.classes, bias=config.has_bias())
        self.initialise(self.shape.tokens)

    def forward(self, tokens: Tensor, sites: list[Tensor] | None = None) -> Tensor:
        """Logits (example, class) for tokens (example, position). Each site is appended to `sites`."""
        sites = [] if sites is None else sites
        stream = self.embed(tokens)
        sites.append(stream)
        stream = self.embedding_norm(stream)
        for block in self.blocks:
            stream = block(stream, sites)
        return self.read_out(self.final_norm(stream[:, -1]))

    def embed(self, tokens: Tensor) -> Tensor:
        """The residual stream at its start, as (example, position, width)."""
        return cast(Tensor, self.token(tokens.long()) + self.position.weight)

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The training objective: the mean loss, plus the soft penalty if there is one."""
        sites: list[Tensor] = []
        loss = self.criterion(self(tokens, sites), targets)
        return loss + self.penalty(sites) if self.config.penalty else loss

    def penalty(self, sites: list[Tensor]) -> Tensor:
        """λ·mean((‖h‖ − radius)²) over examples, positions and sites h."""
        lengths = torch.stack([torch.linalg.vector_norm(stream, dim=-1) for stream in sites])
        return self.config.penalty * (lengths - self.config.penalty_radius).square().mean()

    def attention_entropy(self, tokens: Tensor) -> Tensor:
        """Each example's attention entropy in nats, averaged over layers, heads and query positions."""
        stream = self.embedding_norm(self.embed(tokens))
        entropies: list[Tensor] = []
        for block in self.layers():
            entropies.append(torch.special.entr(block.attention(stream)).sum(-1).mean((1, 2)))
            if block is not self.blocks[-1]:
                stream = block(stream, [])
        return torch.stack(entropies).mean(0)

    def layers(self) -> Iterator["Block"]:
        return cast(Iterator[Block], iter(self.blocks))


class Block(nn.Module):
    """Attention and then an MLP, with a norm after each residual sum."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.uniform = config.attention == "uniform"
        self.causal = config.causal
        self.activation = ACTIVATIONS[config.activation]
        self.dropout = nn.Dropout(config.dropout)
        # The order of these lines is the order in which weights are drawn.
        self.query = nn.Linear(config.width, config.width, bias=config.has_bias())
        self.key = nn.Linear(config.width, config.width, bias=config.has_bias())
        self.value = nn.Linear(config.width, config.width, bias=config.has_bias())
        self.output = nn.Linear(config.width, config.width, bias=config.has_bias())
        self.mlp_in = nn.Linear(config.width, config.mlp_width, bias=config.has_bias(in_mlp=True))
        self.mlp_out = nn.Linear(config.mlp_width, config.width, bias=config.has_bias(in_mlp=True))
        self.attention_norm = make_norm(config)
        self.mlp_norm = make_norm(config)
        self.query.requires_grad_(not self.uniform)
        self.key.requires_grad_(not self.uniform)

    def forward(self, stream: Tensor, sites: list[Tensor]) -> Tensor:
        """The stream (example, position, width) after this block. Its two sites are appended to `sites`."""
        attended = stream + self.mix(self.attention(stream), stream)
        stream = self.attention_norm(attended)
        transformed = stream + self.mlp(stream)
        sites += [attended, transformed]
        return cast(Tensor, self.mlp_norm(transformed))

    def attention(self, stream: Tensor) -> Tensor:
        """The attention weights on the block's input, as (example, head, query position, key position)."""
        examples, positions, _ = stream.shape
        if self.uniform:
            scores = stream.new_zeros(examples, self.heads, positions, positions)
        else:
            queries = self.by_head(self.query(stream))
            keys = self.by_head(self.key(stream))
            scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
        if self.causal:
            scores = scores + causal_mask(scores, positions)
        return scores.softmax(-1)

    def mix(self, weights: Tensor, stream: Tensor) -> Tensor:
        """The output of attention: each head's weighted sum of the values, joined and projected."""
        heads = weights @ self.by_head(self.value(stream))
        return cast(Tensor, self.dropout(self.output(heads.transpose(1, 2).flatten(2))))

    def mlp(self, stream: Tensor) -> Tensor:
        return cast(Tensor, self.dropout(self.mlp_out(self.activation(self.mlp_in(stream)))))

    def by_head(self, x: Tensor) -> Tensor:
        """(example, position, width) -> (example, head, position, head width)"""
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)


class PreNormBlock(Block):
    """The block with a norm before attention and before the MLP, and none on the stream."""

    def forward(self, stream: Tensor, sites: list[Tensor]) -> Tensor:
        attended = stream + self.mix(self.attention(stream), self.attention_norm(stream))
        transformed = attended + self.mlp(self.mlp_norm(attended))
        sites += [attended, transformed]
        return transformed

    def attention(self, stream: Tensor) -> Tensor:
        return super().attention(self.attention_norm(stream))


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


def causal_mask(like: Tensor, positions: int = POSITIONS) -> Tensor:
    """What is added to the scores (query, key), so that a position sees only itself and earlier ones."""
    return like.new_full((positions, positions), -math.inf).triu(1)
