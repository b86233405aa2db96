"""The first block, computed from tables of its 2p + 1 distinct inputs.

Attention weights sum to one, so the stream after attention is a start row plus, for each head, one
weighted table row for `a` and one for `b`. The norm multiplies that sum by one number, so the same
weighted sum over tables already multiplied by `mlp_in` gives the MLP's input.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import distinct_inputs, input_rows
from grokstore.nn.engines.cpu import mixing
from grokstore.nn.engines.cpu.linear import Weights
from grokstore.nn.engines.cpu.matmul import TableProduct
from grokstore.nn.engines.cpu.norms import PenaltySite, Scaling
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.products import BLOCK, GAP, NARROW
from grokstore.nn.engines.cpu.stages import Gradients, Layer, Workspace, padded_to_panels, round_up
from grokstore.nn.engines.cpu.vectors import Array
from grokstore.nn.transformer import Transformer, causal_mask
from grokstore.study import Config

MAX_TABLE_ENTRIES = 40_000_000  # bounds the block's memory, which grows with heads × symbols²


def tables_fit(config: Config, symbols: int, positions: int) -> bool:
    """Whether the tables are small enough, for an output at one position or at three."""
    per_head = 6 * positions * symbols**2 + 2 * symbols * (config.mlp_width + max(config.width, symbols))
    return config.heads * per_head <= MAX_TABLE_ENTRIES


def bias_of(layer: nn.Module, width: int, like: Tensor) -> Tensor:
    """A layer's bias or a norm's offset, or zeros if it has none."""
    bias: Tensor | None = getattr(layer, "bias", None)
    return like.new_zeros(width) if bias is None else bias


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


class FirstBlock(Layer):
    """A post-norm first block with ReLU, up to its last residual sum. Its input is a tile's slice.

    It gives a row for each example, or with `every_position` three. Without a norm, `readout` may be folded
    in, so that the rows are logits, or `site` may read the stream after attention.
    """

    def __init__(
        self,
        space: Workspace,
        model: Transformer,
        tile: int,
        *,
        every_position: bool,
        readout: Weights | None = None,
        site: PenaltySite | None = None,
    ) -> None:
        config = model.config
        self.model = model
        self.block = next(model.layers())
        self.readout = readout
        self.site = site
        self.parts = () if site is None else (site,)
        self.scaling = Scaling.of(config)
        self.positions = 3 if every_position else 1
        self.heads = 1 if self.block.uniform else config.heads  # heads that attend alike are one
        self.columns = config.width if readout is None else len(readout()[0])
        self.tile = tile
        self.allocate(space)

    def load(self, examples: Examples) -> None:
        """Find the table rows and the scores that each row of the output reads."""
        super().load(examples)
        distinct = 2 * self.model.symbols + 1
        inputs = input_rows(examples, self.model.symbols)
        keys = inputs.repeat_interleave(self.positions, 0)  # (row, key position)
        if self.positions == 1:
            own = torch.zeros_like(examples.targets)
            queries = torch.arange(self.heads) + own[:, None]
        else:
            own = inputs.flatten()
            queries = torch.arange(self.heads) * distinct + own[:, None]
        # Where each (key position, row, head) finds its score in the table of (head, query, key).
        self.score_index = (queries * distinct + keys.T[:, :, None]).flatten()
        self.tiles: dict[int, mixing.Rows] = {}
        for tile in examples.tiles(self.tile):
            rows = slice(tile.start * self.positions, tile.stop * self.positions)
            used, operands = torch.unique(keys[rows, :2].contiguous(), return_inverse=True)
            self.tiles[tile.start] = mixing.Rows(
                rows.start, own[rows].numpy(), operands.numpy(), used.numpy()
            )

    def allocate(self, space: Workspace) -> None:
        config = self.model.config
        height = self.tile * self.positions
        used = 2 * min(self.model.symbols, self.tile)
        sources = (2 * self.model.symbols + 1 if self.positions == 3 else 1) + config.width
        self.times_mlp_in = TableProduct(space, sources, config.width, config.mlp_width)
        padded = round_up(self.columns, PANEL)
        head_width = round_up(config.width // self.heads, NARROW)
        # `Tables.out_weight`, for the forward product
        self.transposed = space.zeros(math.ceil(config.mlp_width / PANEL), PANEL, padded + GAP)
        self.out = space.matrix(height, self.columns)
        self.d_site = space.matrix(0 if self.site is None else height, self.columns)
        self.work = mixing.Buffers(
            stream=space.zeros(height, padded),
            scales=space.zeros(height),
            values=space.zeros(self.heads, used, head_width + GAP),
            d_values=space.zeros(self.heads, used, head_width),
            map_columns=space.zeros(PANEL, head_width),
            tables=space.zeros(padded // PANEL, used, self.heads * PANEL),
            d_tables=space.zeros(padded // PANEL, used, self.heads * PANEL),
            radial=space.zeros(height),
            hidden=space.zeros(BLOCK, PANEL),
            d_hidden=space.zeros(BLOCK, PANEL),
            d_stream=space.zeros(1, padded),
        )

    def prepare(self) -> None:
        super().prepare()
        self.tables = self.tabulate()
        self.transposed[:, :, : self.columns] = self.tables.out_weight.detach().mT.numpy()
        self.arrays = mixing.Arrays._make(t.detach().contiguous().numpy() for t in self.tables)
        if torch.is_grad_enabled():
            self.d_tables = Tables._make(t.new_zeros(t.shape) for t in self.tables)
            self.d_arrays = mixing.Arrays._make(d.numpy() for d in self.d_tables)

    def tabulate(self) -> Tables:
        config = self.model.config
        block = self.block
        inputs = self.model.embedding_norm(distinct_inputs(self.model))
        queries = inputs if self.positions == 3 else inputs[-1:]
        operands, equals = inputs.split([len(inputs) - 1, 1])
        values = self.by_head(F.linear(operands - equals, block.value.weight))
        # What is added to the stream: each query's start row, then the rows of the output projection.
        sources = torch.cat([queries + block.output(block.value(equals)), block.output.weight.T])
        if self.scaling.centred:
            sources = sources - sources.mean(1, keepdim=True)

        # The gain and offset of the norm after attention move into the maps that follow it.
        gain: Tensor | None = getattr(block.attention_norm, "weight", None)
        offset: Tensor | None = getattr(block.attention_norm, "bias", None)
        in_weight = block.mlp_in.weight if gain is None else block.mlp_in.weight * gain
        in_bias = bias_of(block.mlp_in, config.mlp_width, inputs)
        out_weight = block.mlp_out.weight
        out_bias = bias_of(block.mlp_out, config.width, inputs)
        if offset is not None:
            in_bias = in_bias + block.mlp_in.weight @ offset
            out_bias = out_bias + offset

        stream = sources
        if self.readout is not None:
            readout, readout_bias = self.readout()
            stream = sources @ readout.T
            out_weight = readout @ out_weight
            out_bias = F.linear(out_bias, readout, readout_bias)

        neurons = self.times_mlp_in(sources, in_weight)
        entries = torch.cat([padded_to_panels(neurons), padded_to_panels(stream)], 1)
        start, maps = torch.split(entries, [len(queries), len(sources) - len(queries)])
        return Tables(
            weights=self.attention(queries, inputs),
            start=start,
            values=values,
            maps=torch.unflatten(maps, 0, (self.heads, -1)),
            bias=torch.cat([padded_to_panels(in_bias), padded_to_panels(out_bias)])[None],
            gain=padded_to_panels(inputs.new_ones(self.columns) if gain is None else gain)[None],
            out_weight=torch.unflatten(padded_to_panels(out_weight), 1, (-1, PANEL)).transpose(0, 1),
        )

    def by_head(self, x: Tensor) -> Tensor:
        """(row, width) -> (head, row, head width)"""
        return torch.unflatten(x, 1, (self.heads, -1)).transpose(0, 1)

    def attention(self, queries: Tensor, inputs: Tensor) -> Tensor:
        """The weights on a and on b, as (operand, row × head)."""
        if self.block.uniform:
            scores = inputs.new_zeros(len(self.score_index))
        else:
            scores = self.score_table(queries, inputs).flatten().index_select(0, self.score_index)
        scores = scores.view(3, -1, self.positions, self.heads)  # (key, example, query, head)
        if self.model.config.causal and self.positions == 3:
            scores = scores + causal_mask(scores).T[:, None, :, None]
        return scores.flatten(1).softmax(0)[:2]

    def score_table(self, queries: Tensor, inputs: Tensor) -> Tensor:
        """(head, query, key)"""
        key = self.block.key
        scaled = self.by_head(self.block.query(queries)) / math.sqrt(key.out_features // self.heads)
        if len(queries) == 1 and key.bias is None:  # it is cheaper to project the query back than every key
            return scaled @ torch.unflatten(key.weight, 0, (self.heads, -1)) @ inputs.T
        return scaled @ self.by_head(key(inputs)).mT

    def forward(self, tile: slice) -> Array:
        self.rows = self.tiles[tile.start]
        out = self.out[: len(self.rows.own)]
        scaling = self.scaling
        mixing.mix(self.rows, self.arrays, self.transposed, scaling.share, scaling.eps, self.work, out)
        return out

    def backward(self, d_out: Array) -> Array:
        d_site = self.d_site[: len(d_out)]
        if self.site is not None:
            d_site[:] = 0
            self.site.forward(self.work.stream[: len(d_out)])
            self.site.backward(d_site)
        mixing.mix_backward(
            self.rows, self.arrays, self.scaling.share, self.work, d_out, d_site, self.d_arrays
        )
        return d_out

    def gradients(self) -> Gradients:
        yield from zip(self.tables, self.d_tables, strict=True)
