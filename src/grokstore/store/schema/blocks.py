"""A long logged history, cut into blocks that never change, so that a commit writes only its end.

The blocks lie in the array pool. The rest, from one row to a block's worth, lies in the record's table.
"""

import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from grokstore.runs import Arrays, History, metric_names
from grokstore.store.schema.array_pool import ArrayPool
from grokstore.store.schema.hashes import history_hash
from grokstore.study.cell import canonical_hash

BLOCK_ROWS = 2_048  # part of the file format


def split(history: History) -> tuple[list[Arrays], History]:
    """The whole blocks at the start of a history, and the rest."""
    rest = rest_of(history)
    starts = range(0, len(history.epochs) - len(rest.epochs), BLOCK_ROWS)
    return [_packed(history.rows(slice(start, start + BLOCK_ROWS))) for start in starts], rest


def rest_of(history: History) -> History:
    """The rows after the last block. The last row is always among them, since values may still join it."""
    count = (len(history.epochs) - 1) % BLOCK_ROWS + 1
    return history.rows(slice(-count, None))


def joined(blocks: Sequence[str], rest: History, pool: ArrayPool) -> History:
    """The whole history, from the hashes of its blocks and the rest."""
    if not blocks:
        return rest
    size = len(blocks) * BLOCK_ROWS
    epochs = np.empty(size + len(rest.epochs), np.int64)
    values = np.empty((len(epochs), len(rest.names)))
    for number, digest in enumerate(blocks):
        block = unpacked(pool.read(digest)).having(rest.names)
        rows = slice(number * BLOCK_ROWS, (number + 1) * BLOCK_ROWS)
        epochs[rows] = block.epochs
        values[rows] = block.values
    epochs[size:] = rest.epochs
    values[size:] = rest.values
    return History(epochs, values, rest.names)


def whole_hash(blocks: Sequence[str], rest: History) -> str:
    """A record's `history_sha256`."""
    return canonical_hash([*blocks, history_hash(rest)]) if blocks else history_hash(rest)


def _packed(rows: History) -> Arrays:
    """Rows as the arrays of a block, with a column only for the metrics that were measured in them."""
    measured = ~np.isnan(rows.values).all(axis=0)
    names = [rows.names[column] for column in np.flatnonzero(measured)]
    return {"epochs": rows.epochs.copy(), "names": text_array(names), "values": rows.values[:, measured]}


def unpacked(block: Arrays) -> History:
    measured = array_text(block["names"])
    names = metric_names(measured)
    values = np.full((len(block["epochs"]), len(names)), np.nan)
    values[:, [names.index(name) for name in measured]] = block["values"]
    return History(block["epochs"], values, names)


def text_array(names: Sequence[str]) -> NDArray[np.uint8]:
    """Names as the bytes of their JSON list."""
    return np.frombuffer(json.dumps(list(names)).encode(), "u1")


def array_text(array: NDArray[np.uint8]) -> list[str]:
    return list(json.loads(array.tobytes()))
