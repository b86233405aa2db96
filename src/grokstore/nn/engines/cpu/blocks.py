"""A transformer's block as a chain of stages. It mirrors `transformer.Block`."""

from collections.abc import Callable

from grokstore.nn.engines.cpu.activations import activation_layer
from grokstore.nn.engines.cpu.attention import POSITIONS, Attention
from grokstore.nn.engines.cpu.embedding import ProjectedRows, TableRows
from grokstore.nn.engines.cpu.last_attention import LastAttention, LastPosition
from grokstore.nn.engines.cpu.linear import Linear, Weights, weights_of
from grokstore.nn.engines.cpu.norms import Norm, norm_layer
from grokstore.nn.engines.cpu.repeated_rows import OncePerRow
from grokstore.nn.engines.cpu.stages import Branch, Chain, Layer, Projection, Workspace
from grokstore.nn.engines.cpu.vectors import Array
from grokstore.nn.transformer import Block
from grokstore.study import Config


class FeedForward(Branch):
    """A block's MLP branch."""

    def __init__(self, space: Workspace, rows: int, config: Config, block: Block) -> None:
        self.relu = config.activation == "relu"
        self.mlp_in = Linear(space, rows, weights_of(block.mlp_in))
        self.activation = activation_layer(config.activation, space, rows, config.mlp_width)
        self.mlp_out = Linear(space, rows, weights_of(block.mlp_out))
        self.parts = (self.mlp_in, self.mlp_out)
        self.d_hidden = space.scratch("hidden layer", rows, config.mlp_width)

    def forward(self, x: Array, residual: Array) -> Array:
        hidden = self.activation.forward(self.mlp_in.forward(x, relu=self.relu))
        return self.mlp_out.forward(hidden, residual)

    def backward(self, d_out: Array, d_x: Array, add: bool) -> Array:
        d_hidden = self.mlp_out.backward(d_out, self.d_hidden, through_relu=self.relu)
        return self.mlp_in.backward(self.activation.backward(d_hidden), d_x, add)


class Residual(Layer):
    """skip(x) + branch(x)"""

    def __init__(self, branch: Branch, skip: Layer) -> None:
        self.branch = branch
        self.skip = skip
        self.parts = (branch,)

    def forward(self, x: Array) -> Array:
        return self.branch.forward(x, residual=self.skip.forward(x))

    def backward(self, d_out: Array) -> Array:
        return self.branch.backward(d_out, self.skip.backward(d_out), add=True)


class PreNormResidual(Layer):
    """skip(x) + branch(norm(x))"""

    def __init__(self, space: Workspace, norm: Norm, branch: Branch, skip: Layer) -> None:
        self.norm = norm
        self.branch = branch
        self.skip = skip
        self.parts = (norm, branch)
        self.d_normalised = space.scratch("input of a branch", len(norm.out), norm.width)

    def forward(self, x: Array) -> Array:
        return self.branch.forward(self.norm.forward(x), residual=self.skip.forward(x))

    def backward(self, d_out: Array) -> Array:
        d_branch = self.norm.backward(self.branch.backward(d_out, self.d_normalised, add=False))
        d_x = self.skip.backward(d_out)
        d_x += d_branch
        return d_x


def block_layer(
    space: Workspace,
    tile: int,
    config: Config,
    block: Block,
    last_only: bool,
    site: Callable[[], Layer],
    source: TableRows | None = None,
) -> Layer:
    """A block for `tile` examples, whose output may be needed at the last position alone.

    `site` makes what follows each residual sum: a place for the soft penalty, or nothing. `source` is the
    block's input, if that is rows of a table.
    """
    all_rows = POSITIONS * tile
    rows = tile if last_only else all_rows

    def projection(weights: Weights) -> Projection:
        if source is None or config.norm_position == "pre":
            return Linear(space, rows, weights)
        return ProjectedRows(space, rows, source, weights)

    attention: Branch
    if last_only:
        attention = LastAttention(space, tile, config, block)
    else:
        attention = Attention(space, rows, config, block, projection)
    feed_forward = FeedForward(space, rows, config, block)
    skip = LastPosition(space, tile, config.width) if last_only else Layer()
    attend: Layer
    if config.norm_position == "pre":
        attend = PreNormResidual(space, Norm(space, all_rows, config, block.attention_norm), attention, skip)
        row_by_row: Layer = Chain(
            PreNormResidual(space, Norm(space, rows, config, block.mlp_norm), feed_forward, Layer()),
            site(),
        )
    else:
        attend = Residual(attention, skip)
        row_by_row = Chain(
            norm_layer(space, rows, config, block.attention_norm),
            Residual(feed_forward, Layer()),
            site(),
            norm_layer(space, rows, config, block.mlp_norm),
        )
    if source is not None and config.causal and not last_only and not config.penalty:
        row_by_row = OncePerRow(space, rows, config.width, source, row_by_row)
    return Chain(attend, site(), row_by_row)
