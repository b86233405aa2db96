"""One run's weights as safetensors."""

import json
from typing import BinaryIO

import safetensors.numpy

from grokstore.store.schema.session import reading
from grokstore.store.store import Store


def write_checkpoint(store: Store, run_id: str, epoch: int | None, out: BinaryIO) -> None:
    """The weights under their checkpoint names, with what is needed to build the model as metadata."""
    with reading(store.path):  # one lock, so that the weights and the record agree
        weights = store.checkpoint(run_id, epoch)
        run = store.records.get_run(run_id)
    about = {
        "format": "pt",
        "run_id": run_id,
        **run.labels._asdict(),
        "epoch": max(run.checkpoints) if epoch is None else epoch,
        "settings": json.dumps(run.settings or run.params),
    }
    out.write(safetensors.numpy.save(weights, {name: str(value) for name, value in about.items()}))
