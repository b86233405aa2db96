"""The whole batch at once on a GPU: products in cuBLAS, and a kernel for each step between them."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import Engine
from grokstore.nn.engines.cpu.norms import Scaling
from grokstore.nn.engines.gpu import ops
from grokstore.nn.engines.gpu.ops import RowLookup, Site, add_gradient, project, weight_gradient
from grokstore.nn.transformer import POSITIONS, Block, Transformer
from grokstore.study import Config

Backward = Callable[[Tensor], Tensor]
"""From the gradient of a layer's output to that of its input. It adds to the layer's parameters' too."""

_SPHERE = Scaling.of(Config(norm="sphere"))


class Triton(Engine):
    """The model with a hand-written gradient. A stream's rows are (position, example).

    The first block's input is a table with rows (position, operand value). "=" has a row for each value
    of `a`, so that every row has about as many readers and no sum over them is long.
    """

    model: Transformer

    def __init__(self, model: Transformer, examples: Examples) -> None:
        super().__init__(model, examples)
        config = model.config
        dtype = model.readout.weight.dtype
        device = model.readout.weight.device
        self.scaling = Scaling.of(config)

        # The examples are repeated to fill whole chunks, and that padding counts for nothing.
        count = len(examples)
        self.count = count + -count % ops.CHUNK
        numbers = torch.arange(self.count, device=device)
        padded = examples[numbers % count]
        shares = (numbers < count).to(dtype) / count

        p = model.symbols
        a, b, _ = padded.tokens.unbind(1)
        self.lookups = {1: RowLookup.of(a, p), 3: RowLookup.of(torch.cat([a, p + b, 2 * p + a]), 3 * p)}

        # `selection` sums a token's and a position's embedding into each row of the first block's table.
        row = numbers.new_tensor(range(3 * p))[:, None]
        embedding = numbers.new_tensor(range(p + 4))  # the p + 1 tokens, and then the three positions
        token = torch.where(row < 2 * p, row % p, p)
        position = p + 1 + row // p
        self.selection = ((embedding == token) | (embedding == position)).to(dtype)

        self.penalty_weights = self.table_penalty_weights = None
        if config.penalty:
            terms = POSITIONS * (1 + 2 * len(model.blocks))
            self.penalty_weights = (shares * (config.penalty / terms)).repeat(POSITIONS)
            self.table_penalty_weights = self.lookups[3].backward(self.penalty_weights[:, None])[:, 0]

    def backward(self) -> Tensor:
        penalties: list[Tensor] = []
        backwards: list[Backward] = []
        with torch.no_grad():
            logits = self.logits(penalties, backwards.append)
        loss = self.model.criterion(logits.requires_grad_()[: len(self.examples)], self.examples.targets)
        (gradient,) = torch.autograd.grad(loss, logits)
        loss = loss.detach()
        with torch.no_grad():
            while backwards:
                gradient = backwards.pop()(gradient)
            return loss + torch.cat(penalties).sum() if penalties else loss

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield self.logits([], lambda backward: None)[: len(self.examples)], self.examples.targets

    def logits(self, penalties: list[Tensor], keep: Callable[[Backward], None]) -> Tensor:
        """The forward pass. The soft penalty of each site is appended to `penalties`.

        `keep` is given each layer's backward function, which holds on to the layer's activations.
        """
        stream = self.embed(penalties, keep)
        for block in self.model.layers():
            stream = self.mlp(block, self.attend(block, stream, penalties, keep), penalties, keep)
        return self.read_out(stream, keep)

    def site(
        self, stream: Tensor, norm: nn.Module, weights: Tensor | None, bias: Tensor | None = None
    ) -> Site:
        return Site(stream, self.scaling, norm, bias, weights, self.model.config.penalty_radius)

    def embed(self, penalties: list[Tensor], keep: Callable[[Backward], None]) -> Tensor:
        token = self.model.token.weight
        position = self.model.position.weight
        table = self.selection @ torch.cat([token, position])
        site = self.site(table, self.model.embedding_norm, self.table_penalty_weights)

        def backward(d_out: Tensor) -> Tensor:
            d_both = self.selection.T @ site.backward(d_out)
            add_gradient(token, d_both[:-POSITIONS])
            add_gradient(position, d_both[-POSITIONS:])
            return d_both

        keep(backward)
        return site.forward(penalties)

    def attend(
        self, block: Block, stream: Tensor, penalties: list[Tensor], keep: Callable[[Backward], None]
    ) -> Tensor:
        """A block's attention, with its residual sum and norm.

        Only the soft penalty reads the last block at any position but the last.
        """
        blocks = self.model.blocks
        positions = 1 if block is blocks[-1] and not self.model.config.penalty else POSITIONS
        reads_table = block is blocks[0]
        query_lookup = self.lookups[positions] if reads_table else RowLookup()
        key_lookup = self.lookups[3] if reads_table else RowLookup()
        asking = stream[-positions * len(stream) // POSITIONS :]
        key_value = torch.cat([block.key.weight, block.value.weight])
        queries = project(asking, block.query.weight)
        keys_values = project(stream, key_value)
        attention = ops.GpuAttention(
            block, queries, query_lookup, keys_values, key_lookup, self.count, positions
        )
        mixed = attention.forward()
        site = self.site(project(mixed, block.output.weight), block.attention_norm, self.penalty_weights)

        def backward(d_out: Tensor) -> Tensor:
            d_sum = site.backward(d_out)
            add_gradient(block.output.weight, weight_gradient(d_sum, mixed))
            d_queries, d_keys_values = attention.backward(d_sum @ block.output.weight)
            add_gradient(block.query.weight, weight_gradient(d_queries, asking))
            d_key, d_value = weight_gradient(d_keys_values, stream).chunk(2)
            add_gradient(block.key.weight, d_key)
            add_gradient(block.value.weight, d_value)
            d_asking = query_lookup.backward(d_sum).addmm_(d_queries, block.query.weight)
            if positions == POSITIONS:
                return d_asking.addmm_(d_keys_values, key_value)
            d_stream = d_keys_values @ key_value
            d_stream[-len(asking) :].add_(d_asking)
            return d_stream

        keep(backward)
        return site.forward(penalties, asking, query_lookup.rows)

    def mlp(
        self, block: Block, stream: Tensor, penalties: list[Tensor], keep: Callable[[Backward], None]
    ) -> Tensor:
        first = block.mlp_in
        second = block.mlp_out
        hidden = ops.hidden_layer(first, stream)
        site = self.site(project(hidden, second.weight), block.mlp_norm, self.penalty_weights, second.bias)

        def backward(d_out: Tensor) -> Tensor:
            d_sum = site.backward(d_out)
            add_gradient(second.weight, weight_gradient(d_sum, hidden))
            d_hidden = ops.relu_backward(first, hidden, d_sum @ second.weight)
            add_gradient(first.weight, weight_gradient(d_hidden, stream))
            return d_sum.addmm_(d_hidden, first.weight)

        keep(backward)
        return site.forward(penalties, stream)

    def read_out(self, stream: Tensor, keep: Callable[[Backward], None]) -> Tensor:
        config = self.model.config
        weight = self.model.readout.weight
        last = stream[-self.count :]
        unit = Site(weight, _SPHERE) if config.unit_readout else None
        readout = config.logit_scale * (unit.forward([]) if unit else weight)

        def backward(d_logits: Tensor) -> Tensor:
            d_rows = config.logit_scale * weight_gradient(d_logits, last)
            add_gradient(weight, unit.backward(d_rows) if unit else d_rows)
            d_last = d_logits @ readout
            unread = len(stream) - len(last)
            return F.pad(d_last, (0, 0, unread, 0)) if unread else d_last

        keep(backward)
        return project(last, readout)
