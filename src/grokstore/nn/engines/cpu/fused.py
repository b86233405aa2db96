"""One-layer transformers on the CPU: the first block from tables, at the last position alone."""

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import tile_size
from grokstore.nn.engines.cpu.first_block import FirstBlock, by_operands
from grokstore.nn.engines.cpu.norms import Norm
from grokstore.nn.engines.cpu.staged import Dense, Staged
from grokstore.nn.engines.cpu.stages import Chain, Layer
from grokstore.nn.transformer import Transformer

TILE = 3_840


class Fused(Staged):
    """The first block, its last norm and the readout. Without a norm, the readout is folded in."""

    model: Transformer

    def __init__(self, model: Transformer, examples: Examples) -> None:
        super().__init__(model, examples, tile_size(model, TILE))

    def build(self) -> Layer:
        config = self.model.config
        if config.norm == "none":
            return FirstBlock(
                self.space, self.model, self.tile, every_position=False, readout=self.readout_weights
            )
        first = FirstBlock(self.space, self.model, self.tile, every_position=False)
        norm = Norm(self.space, self.tile, config, first.block.mlp_norm)
        return Chain(first, norm, Dense(self.space, self.tile, self.readout_weights))

    def load(self, examples: Examples) -> None:
        super().load(by_operands(examples, self.model.symbols, self.tile))
