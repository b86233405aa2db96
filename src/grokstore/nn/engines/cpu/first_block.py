"""The first block, computed from tables of its 2p + 1 distinct inputs.

Attention weights sum to one, so the stream after attention is a start row plus, for each head, one
weighted table row for `a` and one for `b`. The norm multiplies that sum by one number, so the same
weighted sum over tables already multiplied by `mlp_in` gives the MLP's input.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import distinct_inputs, input_rows
from grokstore.nn.engines.cpu import kernels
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
    """What the examples share. Autograd differentiates these; the kernels supply their gradients."""

    weights: Tensor  # (operand × head, row), attention on a and b
    stream_start: Tensor  # (query, column)
    stream_table: Tensor  # (head × operand value, column)
    hidden_start: Tensor  # (query, neuron)
    hidden_table: Tensor  # (head × operand value, neuron)
    hidden_bias: Tensor  # (neuron,)
    out_weight: Tensor  # (column, neuron)
    out_bias: Tensor  # (column,)
    gain: Tensor | None  # (column,), of the norm after attention


class FirstBlock:
    """The first block up to its last residual sum, with a hand-written gradient.

    It yields a row for each example, or with `every_position` three. For each epoch call `prepare`, then
    `forward` and `backward` on each tile in turn, and last `finish`.
    """

    def __init__(
        self, model: Transformer, examples: Examples, tile: int, every_position: bool, columns: int
    ) -> None:
        config, p = model.config, model.config.modulus
        self.model, self.block = model, next(model.layers())
        self.scaling = Scaling.of(config)
        self.positions = 3 if every_position else 1
        self.heads = 1 if self.block.uniform else config.heads  # heads that attend alike are one

        inputs = input_rows(examples, p)
        own = inputs.flatten() if every_position else torch.zeros_like(examples.targets)
        keys = inputs.repeat_interleave(self.positions, 0).T[:, None]  # (key position, 1, row)
        head = torch.arange(self.heads)[:, None]
        queries = 2 * p + 1 if every_position else 1
        # Where each (key position, head, row) finds its score in the table of (head, query, key).
        self.score_index = ((head * queries + own) * (2 * p + 1) + keys).flatten()
        self.own = own.numpy()  # (row,), each row's query
        # (row, operand × head), the table rows that each row sums
        self.terms = (head * 2 * p + keys[:2]).flatten(0, 1).T.contiguous().numpy()
        # Each tile's rows sorted by `a`, and by `b`.
        self.orders = {
            part.start: keys[:2, 0, self._rows(part)[0]].argsort(stable=True).contiguous().numpy()
            for part in examples.tiles(tile)
        }

        empty, rows = model.readout.weight.new_empty, tile * self.positions
        self.stream, self.out = empty(rows, columns), empty(rows, columns)
        self.hidden, self.d_hidden = empty(rows, config.mlp_width), empty(rows, config.mlp_width)
        self.scales = empty(rows).numpy()

    def prepare(self, readout: Tensor | None = None) -> None:
        """Build the tables. Without a norm, `readout` may be folded in, so that the rows are logits."""
        block, norm = self.block, self.block.attention_norm
        inputs = self.model.embedding_norm(distinct_inputs(self.model))
        queries = inputs if self.positions == 3 else inputs[-1:]
        operands, equals = inputs.split([len(inputs) - 1, 1])
        values = block.value(operands - equals).unflatten(1, (self.heads, -1)).transpose(0, 1)
        start = queries + block.output(block.value(equals))
        output = block.output.weight.T
        if self.scaling.centred:
            start, output = start - start.mean(1, keepdim=True), output - output.mean(1, keepdim=True)

        def through(weight: Tensor | None) -> tuple[Tensor, Tensor]:
            """The start rows and the table, multiplied by `weight`."""
            first, second = (start, output) if weight is None else (start @ weight.T, output @ weight.T)
            return first, torch.bmm(values, torch.unflatten(second, 0, (self.heads, -1))).flatten(0, 1)

        in_weight, in_bias = fold_norm(norm, block.mlp_in.weight, block.mlp_in.bias)
        assert in_bias is not None
        out_weight: Tensor = block.mlp_out.weight
        out_bias = block.mlp_out.bias + getattr(norm, "bias", 0.0)
        if readout is not None:
            out_weight, out_bias = readout @ out_weight, readout @ out_bias
        self.tables = Tables(
            self.attention(queries, inputs),
            *through(readout),
            *through(in_weight),
            in_bias,
            out_weight,
            out_bias,
            getattr(norm, "weight", None),
        )
        self.values = Tables._make(t if t is None else t.detach() for t in self.tables)
        self.arrays = _kernel_arrays(self.values)
        if torch.is_grad_enabled():
            self.d = Tables._make(t if t is None else torch.zeros_like(t) for t in self.values)
            self.d_arrays = _kernel_arrays(self.d)

    def attention(self, queries: Tensor, inputs: Tensor) -> Tensor:
        if self.block.uniform:
            return inputs.new_full((2, len(self.own)), 1 / 3)
        query = self.block.query(queries).unflatten(1, (self.heads, -1)).transpose(0, 1)
        key = torch.unflatten(self.block.key.weight, 0, (self.heads, -1))
        scores = (query / math.sqrt(key.shape[1])) @ key @ inputs.T  # (head, query, key)
        weights: Tensor = scores.flatten().index_select(0, self.score_index).view(3, -1).softmax(0)
        return weights[:2].view(2 * self.heads, -1)

    def forward(self, tile: slice) -> Tensor:
        """The tile's rows, in a buffer that the caller may overwrite and the next call will."""
        rows, count = self._rows(tile)
        t, stream, hidden, out = self.values, self.stream[:count], self.hidden[:count], self.out[:count]
        kernels.mix(
            self.own[rows],
            self.terms[rows],
            t.weights.numpy()[:, rows],
            self.arrays,
            self.scaling.share,
            self.scaling.eps,
            stream.numpy(),
            hidden.numpy(),
            self.scales,
        )
        if t.gain is None:
            torch.add(t.out_bias, stream, out=out)
        else:
            torch.addcmul(t.out_bias, stream, t.gain, out=out)
        return out.addmm_(hidden, t.out_weight.T)

    def backward(self, tile: slice, d_out: Tensor, d_stream: Tensor | None = None) -> None:
        """Take the gradient of the last `forward`, which is overwritten, and any more on `self.stream`."""
        rows, count = self._rows(tile)
        t, d, stream, hidden = self.values, self.d, self.stream[:count], self.hidden[:count]
        d.out_weight.addmm_(d_out.T, hidden)
        d.out_bias.add_(d_out.sum(0))
        d_hidden = torch.mm(d_out, t.out_weight, out=self.d_hidden[:count])
        if t.gain is not None and d.gain is not None:
            d.gain.add_((d_out * stream).sum(0))
            d_out.mul_(t.gain)
        if d_stream is not None:
            d_out.add_(d_stream)
        kernels.mix_backward(
            self.own[rows],
            self.terms[rows],
            t.weights.numpy()[:, rows],
            self.orders[tile.start],
            self.arrays,
            self.scaling.share,
            stream.numpy(),
            hidden.numpy(),
            self.scales,
            d_out.numpy(),
            d_hidden.numpy(),
            d.weights.numpy()[:, rows],
            self.d_arrays,
        )

    def finish(self, *more: tuple[Tensor | None, Tensor]) -> None:
        """Carry the tables' gradients, and those of any `more` tensors, back to the parameters."""
        pairs = [*zip(self.tables, self.d, strict=True), *more]
        trained = [(t, d) for t, d in pairs if t is not None and d is not None and t.requires_grad]
        torch.autograd.backward([t for t, _ in trained], [d for _, d in trained])

    def _rows(self, tile: slice) -> tuple[slice, int]:
        start, stop = tile.start * self.positions, tile.stop * self.positions
        return slice(start, stop), stop - start


def _kernel_arrays(t: Tables) -> Any:
    shared = t.stream_start, t.stream_table, t.hidden_start, t.hidden_table, t.hidden_bias
    return tuple(table.numpy() for table in shared)
