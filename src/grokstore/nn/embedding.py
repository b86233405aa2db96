"""Looking rows up in a table, with a gradient that is deterministic on every device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# PyTorch's own gradient of a lookup is not deterministic on these, and raises when asked to be.
BY_PRODUCT = {"mps"}


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows]"""
    if table.device.type not in BY_PRODUCT:
        return F.embedding(rows, table)
    one_hot = rows[..., None] == torch.arange(len(table), device=rows.device)
    return one_hot.to(table.dtype) @ table


class Embedding(nn.Embedding):
    def forward(self, tokens: Tensor) -> Tensor:
        return look_up(self.weight, tokens)
