"""How a record's document lists its checkpoints, and the other arrays that it keeps in the pool."""

from grokstore.runs import Arrays
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.schema.record_table import Document
from grokstore.study.token_table import TOKENS, TokenTable

KEPT = ("nothing", "tokens", "all")  # how much of a checkpoint the store has, from least to most


def checkpoint_entry(arrays: Arrays, table: TokenTable | None) -> Document:
    """A checkpoint's hashes, and the place of its token table unless that is the transformer's."""
    entry: Document = {
        "sha256": arrays_hash(arrays),
        "tokens_sha256": None,
        "tokens_shape": None,
        "kept": "all",
    }
    if table is not None:
        matrix = arrays[table.name]
        entry["tokens_sha256"] = arrays_hash({table.name: matrix})
        entry["tokens_shape"] = list((matrix.T if table.in_columns else matrix).shape)
        if table != token_table(entry):
            entry["tokens_at"] = list(table) if table.in_columns else [table.name, table.symbols]
    return entry


def token_table(entry: Document) -> TokenTable:
    """Where a checkpoint has its token table. By default that is all rows of `token.weight` but "="."""
    return TokenTable(*entry.get("tokens_at") or (TOKENS, entry["tokens_shape"][0] - 1))


def held_arrays(document: Document) -> dict[str, str]:
    """The hash of each set of arrays that a record keeps in the file, by the name of the part."""
    held = {
        f"checkpoint {epoch}": entry["sha256" if entry["kept"] == "all" else "tokens_sha256"]
        for epoch, entry in document.get("checkpoints", {}).items()
        if entry["kept"] != "nothing"
    }
    for key, part in (("blocks", "history block"), ("replaced", "replaced values")):
        held |= {f"{part} {number}": digest for number, digest in enumerate(document.get(key, ()), 1)}
    if document.get("state_sha256"):
        held["optimiser state"] = document["state_sha256"]
    return held
