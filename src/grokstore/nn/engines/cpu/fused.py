"""One-layer models on the CPU: table sums in compiled kernels, products in BLAS."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import Engine, tile_size
from grokstore.nn.engines.cpu import kernels
from grokstore.nn.engines.cpu.first_block import FirstBlock, Scaling, by_operands, fold_norm
from grokstore.nn.transformer import Transformer

TILE = 1_920


class Fused(Engine):
    """The first block at the last position, then the final norm and the readout. It has no soft penalty."""

    def __init__(self, model: Transformer, examples: Examples) -> None:
        config, tile = model.config, tile_size(model, TILE)
        super().__init__(model, by_operands(examples, config.modulus, tile))
        self.tiles = list(examples.tiles(tile))
        self.scaling = Scaling.of(config)
        self.folded = config.norm == "none"  # then the block's rows are the logits
        self.block = FirstBlock(
            model, self.examples, tile, False, config.modulus if self.folded else config.width
        )
        self.scales = model.readout.weight.new_empty(tile).numpy()

    def backward(self) -> Tensor:
        readout, offset = self.prepare()
        d_readout, d_offset = torch.zeros_like(readout), readout.new_zeros(len(readout))
        loss, share = readout.new_zeros(()), readout.new_tensor(1 / len(self.examples))
        for tile in self.tiles:
            with torch.no_grad():
                rows, logits = self.forward(tile, readout, offset)
            logits = logits.detach().requires_grad_()
            part = F.cross_entropy(logits, self.examples.targets[tile], reduction="sum")
            (d_rows,) = torch.autograd.grad(part, logits, share)
            with torch.no_grad():
                loss += part
                if not self.folded:
                    d_readout.addmm_(d_rows.T, rows)
                    if offset is not None:
                        d_offset += d_rows.sum(0)
                    d_rows = d_rows @ readout
                    kernels.normalise_backward(
                        d_rows.numpy(), rows.numpy(), self.scales, self.scaling.share, self.scaling.centred
                    )
                self.block.backward(tile, d_rows)
        self.block.finish(*([] if self.folded else [(readout, d_readout), (offset, d_offset)]))
        return loss * share

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        readout, offset = self.prepare()
        for tile in self.tiles:
            yield self.forward(tile, readout, offset)[1], self.examples.targets[tile]

    def prepare(self) -> tuple[Tensor, Tensor | None]:
        """Build the tables, and return the map from the normalised stream to the logits."""
        readout, offset = fold_norm(self.block.block.mlp_norm, self.model.readout_matrix(), None)
        self.block.prepare(readout if self.folded else None)
        return readout, offset

    def forward(self, tile: slice, readout: Tensor, offset: Tensor | None) -> tuple[Tensor, Tensor]:
        """A tile's final stream and its logits."""
        rows = self.block.forward(tile)
        if self.folded:
            return rows, rows
        scaling = self.scaling
        kernels.normalise(rows.numpy(), self.scales, scaling.share, scaling.eps, scaling.centred)
        return rows, F.linear(rows, readout, offset)
