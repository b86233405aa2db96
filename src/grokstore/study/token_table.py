"""Where a model's weights hold its token table, which the geometry measures read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from grokstore.study.config import Config
from grokstore.study.setting_types import is_own
from grokstore.study.tasks import Shape

TOKENS = "token.weight"


class TokenTable(NamedTuple):
    """The first `symbols` rows of a matrix, or its first columns. A row for "=" is not among them."""

    name: str
    symbols: int
    in_columns: bool = False

    def cut_from(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """The table, as (token, feature)."""
        return (matrix.T if self.in_columns else matrix)[: self.symbols]


def find_token_table(
    config: Config, weights: Mapping[str, NDArray[Any]], shape: Shape | None = None
) -> TokenTable | None:
    """Where these weights hold the token table, or None if the model has none.

    Only the user's own model on their own table needs the true `shape`.
    """
    if config.embedding == "one-hot":
        return TokenTable("hidden.0.weight", weights["hidden.0.weight"].shape[1] // 2, in_columns=True)
    if TOKENS not in weights or weights[TOKENS].ndim != 2:
        return None
    rows = len(weights[TOKENS])
    if config.dataset:
        symbols = config.shape.tokens
    elif not is_own(config.model):
        symbols = rows - 1 if config.model == "transformer" else rows
    elif shape is None and is_own(config.operation):
        return None
    else:
        symbols = (shape or config.shape).classes
    return TokenTable(TOKENS, min(symbols, rows)) if symbols else None
