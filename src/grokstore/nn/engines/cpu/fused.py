"""One-layer models on the CPU: compiled kernels for all but the small tables, the softmax and the loss."""

from collections.abc import Iterator

import torch
from torch import Tensor

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import Engine, tile_size
from grokstore.nn.engines.cpu import kernels
from grokstore.nn.engines.cpu.first_block import FirstBlock, Scaling, by_operands, fold_norm, padded_to_panels
from grokstore.nn.engines.cpu.products import GAP, multiply
from grokstore.nn.transformer import Transformer

TILE = 1_920


def cross_entropy(logits: Tensor, targets: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss and `share` times its gradient: the calls autograd would make, without its graph."""
    logs = logits.log_softmax(1)
    loss, count = torch.ops.aten.nll_loss_forward.default(logs, targets, None, 2, -100)
    d_logs = torch.ops.aten.nll_loss_backward.default(share, logs, targets, None, 2, -100, count)
    return loss, torch._log_softmax_backward_data(d_logs, logs, 1, logs.dtype)


class Fused(Engine):
    """The first block at the last position, then the final norm and the readout. It has no soft penalty."""

    model: Transformer

    def __init__(self, model: Transformer, examples: Examples) -> None:
        config, tile = model.config, tile_size(model, TILE)
        super().__init__(model, by_operands(examples, model.symbols, tile))
        self.tiles = list(examples.tiles(tile))
        self.scaling = Scaling.of(config)
        self.folded = config.norm == "none"  # then the block's rows are the logits
        self.block = FirstBlock(
            model, self.examples, tile, False, model.symbols if self.folded else config.width
        )
        zeros = model.readout.weight.new_zeros
        self.scales = zeros(tile).numpy()
        self.logits = padded_to_panels(zeros(tile, model.symbols))
        self.d_rows = zeros(tile, self.block.out.shape[1] + GAP)

    def backward(self) -> Tensor:
        readout, offset = self.prepare()
        loss, share = readout.new_zeros(()), readout.new_tensor(1 / len(self.examples))
        with torch.no_grad():
            wide = padded_to_panels(readout.detach())
            d_wide, d_offset = torch.zeros_like(wide), readout.new_zeros(len(readout))
            for tile in self.tiles:
                part, d_rows = self.loss(self.forward(tile, offset), self.examples.targets[tile], share)
                loss = loss + part
                if not self.folded:
                    d_logits, rows = d_rows, self.block.out[: len(d_rows)]
                    if offset is not None:
                        d_offset += d_logits.sum(0)
                    d_rows = self.d_rows[: len(rows)]
                    multiply(d_logits.T.numpy(), rows.numpy(), d_wide.numpy(), True)
                    multiply(d_logits.numpy(), wide.numpy(), d_rows[:, : rows.shape[1]].numpy(), False)
                    rows = rows[:, : self.block.columns]
                    kernels.normalise_backward(
                        d_rows.numpy(), rows.numpy(), self.scales, self.scaling.share, self.scaling.centred
                    )
                self.block.backward(tile, d_rows)
        d_readout = d_wide[:, : readout.shape[1]]
        self.block.finish(*([] if self.folded else [(readout, d_readout), (offset, d_offset)]))
        return loss * share

    def loss(self, logits: Tensor, targets: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """The summed loss, and `share` times its gradient."""
        if self.model.config.loss == "cross-entropy":
            return cross_entropy(logits, targets, share)
        with torch.enable_grad():
            loss = self.model.criterion(logits := logits.detach().requires_grad_(), targets, reduction="sum")
            return loss.detach(), torch.autograd.grad(loss * share, logits)[0].contiguous()

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        _, offset = self.prepare()
        for tile in self.tiles:
            yield self.forward(tile, offset), self.examples.targets[tile]

    def prepare(self) -> tuple[Tensor, Tensor | None]:
        """Build the tables, and return the map from the normalised stream to the logits."""
        readout, offset = fold_norm(self.block.block.mlp_norm, self.model.readout_matrix(), None)
        self.block.prepare(readout if self.folded else None)
        if not self.folded:
            self.transposed = padded_to_panels(readout.detach().T).contiguous().numpy()
        return readout, offset

    def forward(self, tile: slice, offset: Tensor | None) -> Tensor:
        """A tile's logits. Its final stream stays in the block's buffer."""
        rows = self.block.forward(tile)
        if self.folded:
            return rows
        scaling, wide = self.scaling, self.logits[: len(rows)]
        kernels.normalise(rows.numpy(), self.scales, scaling.share, scaling.eps, scaling.centred)
        multiply(rows.numpy(), self.transposed, wide.numpy(), False)
        logits = wide[:, : self.model.symbols]
        return logits if offset is None else logits.add_(offset)
