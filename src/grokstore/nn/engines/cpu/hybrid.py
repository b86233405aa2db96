"""Any transformer on the CPU: every block on our own products, with a hand-written backward pass."""

import math

import torch
from torch import Tensor

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import CPU_FLOATS, distinct_inputs, input_rows, tile_size
from grokstore.nn.engines.cpu.attention import POSITIONS
from grokstore.nn.engines.cpu.blocks import block_layer
from grokstore.nn.engines.cpu.embedding import TableRows
from grokstore.nn.engines.cpu.first_block import FirstBlock, by_operands, tables_fit
from grokstore.nn.engines.cpu.last_attention import LastPosition
from grokstore.nn.engines.cpu.norms import PenaltySite, norm_layer
from grokstore.nn.engines.cpu.staged import Dense, Staged
from grokstore.nn.engines.cpu.stages import Chain, Layer
from grokstore.nn.transformer import Transformer
from grokstore.study import Config

TILE = 1_280
WEIGHT_COPIES = 15  # in a worker: gradients, the optimiser's state, panels, and the state that it sends


def tile_beside_weights(model: Transformer) -> int:
    """A deep model's weights come out of the activations' memory, and may take up to 70% of it."""
    weights = WEIGHT_COPIES * sum(weight.numel() for weight in model.parameters())
    share = max(0.3, 1 - weights / CPU_FLOATS)
    return min(TILE, math.ceil(share * tile_size(model, CPU_FLOATS)))


def first_block_from_tables(config: Config, symbols: int) -> bool:
    """Whether `FirstBlock` can do the first block, and has enough examples to pay for its tables."""
    usual_block = config.activation == "relu" and config.norm_position == "post"
    penalty_can_read_it = config.norm == "none" or not config.penalty  # it keeps no stream from before a norm
    return (
        usual_block
        and penalty_can_read_it
        and not config.batch_size
        and tables_fit(config, symbols, POSITIONS)
    )


class Hybrid(Staged):
    """The last block runs at the last position alone, unless the soft penalty reads the others."""

    model: Transformer

    def __init__(self, model: Transformer, examples: Examples) -> None:
        self.sites: list[PenaltySite] = []
        super().__init__(model, examples, tile_beside_weights(model))

    def build(self) -> Layer:
        config = self.model.config
        blocks = list(self.model.layers())
        from_tables = first_block_from_tables(config, self.model.symbols)
        source = None if from_tables else self.embedding()
        layers = [self.first_block() if source is None else source]
        every_position = True
        for block in blocks[1:] if from_tables else blocks:
            every_position = bool(config.penalty) or block is not blocks[-1]
            layers.append(
                block_layer(self.space, self.tile, config, block, not every_position, self.site, source)
            )
            source = None
        if every_position:
            layers.append(LastPosition(self.space, self.tile, config.width))
        layers.append(norm_layer(self.space, self.tile, config, self.model.final_norm))
        return Chain(*layers, Dense(self.space, self.tile, self.readout_weights))

    def embedding(self) -> TableRows:
        def table() -> Tensor:
            normalised: Tensor = self.model.embedding_norm(distinct_inputs(self.model))
            return normalised

        def choose(examples: Examples) -> Tensor:
            return input_rows(examples, self.model.symbols)[:, :, None]

        return TableRows(self.space, POSITIONS * self.tile, table, choose)

    def first_block(self) -> Layer:
        config = self.model.config
        site = self.penalty_site() if config.penalty else None
        first = FirstBlock(self.space, self.model, self.tile, every_position=True, site=site)
        norm = norm_layer(self.space, POSITIONS * self.tile, config, first.block.mlp_norm)
        return Chain(first, self.site(), norm)

    def site(self) -> Layer:
        return self.penalty_site() if self.model.config.penalty else Layer()

    def penalty_site(self) -> PenaltySite:
        sites = 1 + 2 * self.model.depth  # the embeddings, and each residual sum
        self.sites.append(PenaltySite(self.model.config, sites))
        return self.sites[-1]

    def load(self, examples: Examples) -> None:
        super().load(by_operands(examples, self.model.symbols, self.tile))

    def backward(self) -> Tensor:
        loss = super().backward()
        if not self.sites:
            return loss
        on_embeddings = self.penalty_on_embeddings()
        if on_embeddings.requires_grad:
            torch.autograd.backward(on_embeddings)
        return loss + on_embeddings.detach() + sum(site.total for site in self.sites)

    def penalty_on_embeddings(self) -> Tensor:
        """Each distinct input's term, times the number of examples that hold it."""
        site = self.sites[0]
        lengths: Tensor = torch.linalg.vector_norm(distinct_inputs(self.model), dim=-1)
        counts = input_rows(self.examples, self.model.symbols).flatten().bincount(minlength=len(lengths))
        return site.weight * (counts * (lengths - site.radius).square()).sum()
