"""The first block, computed from tables of its 2p + 1 distinct inputs.

Attention weights sum to one, so the stream after attention is a start row plus, for each head, one
weighted table row for `a` and one for `b`. The norm multiplies that sum by one number, so the same
weighted sum over tables already multiplied by `mlp_in` gives the MLP's input.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import distinct_inputs, input_rows
from grokstore.nn.engines.cpu import mixing
from grokstore.nn.engines.cpu.products import BLOCK, GAP, NARROW, PANEL
from grokstore.nn.transformer import EPSILON, Transformer
from grokstore.study import Config


@dataclass(frozen=True)
class Scaling:
    """Every norm, less its gain and offset, is x·(share·‖x‖² + eps)^-½, on centred x for LayerNorm."""

    share: float  # 0 for no norm
    eps: float
    centred: bool

    @classmethod
    def of(cls, config: Config) -> "Scaling":
        if config.norm == "none":
            return cls(0.0, 1.0, False)
        if config.norm == "sphere":
            return cls(1.0, EPSILON["sphere"] ** 2, False)
        return cls(1 / config.width, EPSILON[config.norm], config.norm == "layernorm")


def fold_norm(norm: nn.Module, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Move a norm's gain and offset into the linear map that follows it."""
    gain, offset = getattr(norm, "weight", None), getattr(norm, "bias", None)
    return weight if gain is None else weight * gain, bias if offset is None else F.linear(
        offset, weight, bias
    )


def by_operands(examples: Examples, modulus: int, tile: int) -> Examples:
    """Order the examples so that a tile covers a square of (a, b), and so touches few table rows."""
    side = max(1, round(modulus * math.sqrt(tile / len(examples))))
    a, b, _ = examples.tokens.unbind(1)
    return examples[torch.argsort((a // side * modulus + b) * modulus + a)]


class Tables(NamedTuple):
    """What the examples share. Autograd differentiates these; the kernels supply their gradients.

    The entries are the neurons and then the stream's columns, each padded with zeros to whole panels.
    """

    weights: Tensor  # (operand, row × head), attention on a and b
    start: Tensor  # (query, entry)
    values: Tensor  # (head, operand value, head width)
    maps: Tensor  # (head, head width, entry); the table is values @ maps
    bias: Tensor  # (1, entry), of `mlp_in` and `mlp_out`
    gain: Tensor  # (1, padded column), of the norm after attention
    out_weight: Tensor  # (panel, column, neuron of the panel)


class FirstBlock:
    """The first block up to its last residual sum, with a hand-written gradient.

    It yields a row for each example, or with `every_position` three. For each epoch call `prepare`, then
    `forward` and `backward` on each tile in turn, and last `finish`.
    """

    def __init__(
        self, model: Transformer, examples: Examples, tile: int, every_position: bool, columns: int
    ) -> None:
        config, p = model.config, model.symbols
        self.model, self.block = model, next(model.layers())
        self.scaling = Scaling.of(config)
        self.positions = 3 if every_position else 1
        self.heads = 1 if self.block.uniform else config.heads  # heads that attend alike are one

        inputs = input_rows(examples, p)
        own = inputs.flatten() if every_position else torch.zeros_like(examples.targets)
        keys = inputs.repeat_interleave(self.positions, 0)  # (row, key position)
        queries = torch.arange(self.heads) * (2 * p + 1 if every_position else 1) + own[:, None]
        # Where each (key position, row, head) finds its score in the table of (head, query, key).
        self.score_index = (queries * (2 * p + 1) + keys.T[:, :, None]).flatten()
        self.tiles: dict[int, mixing.Rows] = {}
        for part in examples.tiles(tile):
            rows = slice(part.start * self.positions, part.stop * self.positions)
            used, operands = torch.unique(keys[rows, :2].contiguous(), return_inverse=True)
            self.tiles[part.start] = mixing.Rows(
                rows.start, own[rows].numpy(), operands.numpy(), used.numpy()
            )

        zeros, self.columns, self.count = model.readout.weight.new_zeros, columns, len(own)
        height, used = tile * self.positions, max(len(rows.used) for rows in self.tiles.values())
        panels, column_panels = math.ceil(config.mlp_width / PANEL), math.ceil(columns / PANEL)
        padded, head_width = column_panels * PANEL, math.ceil(config.width / self.heads / NARROW) * NARROW
        self.transposed = zeros(panels, PANEL, padded + GAP)  # `Tables.out_weight`, for the forward product
        self.ones = zeros(padded) + 1
        self.out, stream = zeros(height, padded), zeros(height, padded)
        self.stream = stream[:, :columns]
        self.work = mixing.Buffers(
            stream=stream.numpy(),
            scales=zeros(height).numpy(),
            values=zeros(self.heads, used, head_width).numpy(),
            d_values=zeros(self.heads, used, head_width).numpy(),
            map_columns=zeros(PANEL, head_width).numpy(),
            tables=zeros(column_panels, used, self.heads * PANEL).numpy(),
            d_tables=zeros(column_panels, used, self.heads * PANEL).numpy(),
            radial=zeros(height).numpy(),
            hidden=zeros(BLOCK, PANEL).numpy(),
            d_hidden=zeros(BLOCK, PANEL).numpy(),
            d_stream=zeros(1, padded).numpy(),
        )

    def prepare(self, readout: Tensor | None = None) -> None:
        """Build the tables. Without a norm, `readout` may be folded in, so that the rows are logits."""
        block, norm = self.block, self.block.attention_norm
        inputs = self.model.embedding_norm(distinct_inputs(self.model))
        queries = inputs if self.positions == 3 else inputs[-1:]
        operands, equals = inputs.split([len(inputs) - 1, 1])
        values = block.value(operands - equals).unflatten(1, (self.heads, -1)).transpose(0, 1)
        # What is added to the stream: each query's start row, then the rows of the output projection.
        sources = torch.cat([queries + block.output(block.value(equals)), block.output.weight.T])
        if self.scaling.centred:
            sources = sources - sources.mean(1, keepdim=True)

        in_weight, in_bias = fold_norm(norm, block.mlp_in.weight, block.mlp_in.bias)
        assert in_bias is not None
        stream, out_weight = sources, block.mlp_out.weight
        out_bias = block.mlp_out.bias + getattr(norm, "bias", 0.0)
        if readout is not None:
            stream, out_weight, out_bias = sources @ readout.T, readout @ out_weight, readout @ out_bias
        entries = torch.cat([padded_to_panels(sources @ in_weight.T), padded_to_panels(stream)], 1)
        start, maps = torch.split(entries, [len(queries), len(sources) - len(queries)])
        self.tables = Tables(
            self.attention(queries, inputs),
            start,
            values,
            torch.unflatten(maps, 0, (self.heads, -1)),
            torch.cat([padded_to_panels(in_bias), padded_to_panels(out_bias)])[None],
            padded_to_panels(getattr(norm, "weight", self.ones))[None],
            torch.unflatten(padded_to_panels(out_weight), 1, (-1, PANEL)).transpose(0, 1).contiguous(),
        )
        self.transposed[:, :, : self.columns] = self.tables.out_weight.detach().mT
        self.arrays = mixing.Arrays._make(t.detach().contiguous().numpy() for t in self.tables)
        if torch.is_grad_enabled():
            self.d = Tables._make(t.new_zeros(t.shape) for t in self.tables)
            self.d_arrays = mixing.Arrays._make(d.numpy() for d in self.d)

    def attention(self, queries: Tensor, inputs: Tensor) -> Tensor:
        if self.block.uniform:
            return inputs.new_full((2, self.count), 1 / 3)
        query = self.block.query(queries).unflatten(1, (self.heads, -1)).transpose(0, 1)
        key = torch.unflatten(self.block.key.weight, 0, (self.heads, -1))
        scores = (query / math.sqrt(key.shape[1])) @ key @ inputs.T  # (head, query, key)
        weights: Tensor = scores.flatten().index_select(0, self.score_index).view(3, -1).softmax(0)
        return weights[:2]

    def forward(self, tile: slice) -> Tensor:
        """The tile's rows, in a buffer that the caller may overwrite and the next call will."""
        out, scaling = self.out[: (tile.stop - tile.start) * self.positions], self.scaling
        mixing.mix(
            self.tiles[tile.start],
            self.arrays,
            self.transposed.numpy(),
            scaling.share,
            scaling.eps,
            self.work,
            out.numpy(),
        )
        return out[:, : self.columns]

    def backward(self, tile: slice, d_out: Tensor, d_stream: Tensor | None = None) -> None:
        """Take the gradient of the last `forward`, and any more on `self.stream`. d_out may be padded."""
        mixing.mix_backward(
            self.tiles[tile.start],
            self.arrays,
            self.scaling.share,
            self.work,
            d_out.contiguous().numpy(),
            (d_out[:0] if d_stream is None else d_stream).contiguous().numpy(),
            self.d_arrays,
        )

    def finish(self, *more: tuple[Tensor | None, Tensor]) -> None:
        """Carry the tables' gradients, and those of any `more` tensors, back to the parameters."""
        pairs = [*zip(self.tables, self.d, strict=True), *more]
        trained = [(t, d) for t, d in pairs if t is not None and t.requires_grad]
        torch.autograd.backward([t for t, _ in trained], [d for _, d in trained])


def padded_to_panels(x: Tensor) -> Tensor:
    """x with zeros after its last dimension's entries, up to whole panels."""
    missing = -x.shape[-1] % PANEL
    return F.pad(x, (0, missing)) if missing else x
