"""The models by name: the transformer, the MLP, and the user's own."""

from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.nn.network import ACTIVATIONS, Network
from grokstore.nn.transformer import Transformer
from grokstore.study import Config, own_code


class Mlp(Network):
    """The embeddings of a and b, joined, then `depth` hidden layers and the readout."""

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__(config, depth)
        inputs = [2 * config.width, *[config.mlp_width] * (depth - 1)]
        self.token = nn.Embedding(self.symbols, config.width)
        self.hidden = nn.ModuleList(nn.Linear(width, config.mlp_width) for width in inputs)
        self.readout = nn.Linear(config.mlp_width, self.symbols, bias=False)
        self.finish_drawing()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.after_first(self.hidden[0](self.token(tokens[:, :2]).flatten(1)))

    def after_first(self, x: Tensor) -> Tensor:
        """The logits, from the first layer's output before its activation."""
        activation = ACTIVATIONS[self.config.activation]
        for layer in list(self.hidden)[1:]:
            x = layer(activation(x))
        return F.linear(activation(x), self.readout_matrix())


class OwnModel(Network):
    """The user's module, held to its contract."""

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__(config, depth)
        with own_code.reporting_errors(config.model):
            self.inner = own_code.resolve(config.model)(config, depth)
        if not isinstance(self.inner, nn.Module) or not any(p.requires_grad for p in self.parameters()):
            raise GrokstoreError(f"{config.model} must return a torch.nn.Module that has weights to train.")
        self.finish_drawing()

    @property
    def module(self) -> nn.Module:
        inner: nn.Module = self.inner
        return inner

    def forward(self, tokens: Tensor) -> Tensor:
        with own_code.reporting_errors(self.config.model):
            logits = self.inner(tokens)
        if not isinstance(logits, Tensor) or logits.shape != (len(tokens), self.symbols):
            given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits)
            raise GrokstoreError(
                f"{self.config.model} must map tokens {tuple(tokens.shape)} to logits ({len(tokens)}, "
                f"{self.symbols}), but gave {given}."
            )
        return logits


MODELS: dict[str, type[Network]] = {"transformer": Transformer, "mlp": Mlp}


def seeded(config: Config, depth: int, seed: int) -> Network:
    return MODELS.get(config.model, OwnModel).seeded(config, depth, seed)
