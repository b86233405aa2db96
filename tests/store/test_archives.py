"""A store written by each released format. These files are never regenerated."""

import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError
from grokstore.store.schema.session import FORMAT

ARCHIVES = Path(__file__).parent / "archives"
TRAINED = "df1eee3c29d5120d"


@pytest.fixture
def first(tmp_path):
    return grokstore.open(shutil.copy(ARCHIVES / "format-1.h5", tmp_path), "a")


def test_each_format_has_an_archive():
    for version in range(1, FORMAT + 1):
        with h5py.File(ARCHIVES / f"format-{version}.h5") as file:
            assert file.attrs["grokstore_format"] == version


def test_format_1_is_read_as_it_was_written(first):
    assert first.verify() == []
    assert first.runs().run_id.tolist() == [TRAINED, "71ccb3e5b780d6ac", "ab934f178890c354"]
    assert first.cube(group="é/..").test_acc.squeeze().to_series().to_dict() == {0: 0, 10: 0.5, 30: 0.96}
    assert first.cube(group="g").effective_dim.sel(epoch=400).item() == 1 / 997
    assert first.checkpoint(TRAINED)["token.weight"][0, 0] == 0.5318580865859985
    assert first.cube(seed=2, embeddings=True).token_embedding.values.flat[0] == -0.8687387704849243
    assert first.manifest(TRAINED)["history_sha256"].startswith("890496866e269f02")
    (trace,) = first.records.traces(["4989444969c67916"])["4989444969c67916"]
    assert trace.state["step"] == 400 and first.records.groups() == {"g": "definition"}


def test_format_1_can_be_extended_and_merged(first, store):
    longer = {"epoch": [0, 10, 30, 40], "test_acc": [0, 0.5, 0.96, 1]}
    first.add_history(longer, group="é/..", config="mine", seed=3, partition=4, depth=2)
    assert store.merge(first, ARCHIVES / "format-1.h5").added == 3
    assert store.runs().last_epoch.tolist() == [400, 1000, 40] and store.verify() == []


def test_format_2_is_read_as_it_was_written():
    store = grokstore.open(ARCHIVES / "format-2.h5")
    cube = store.cube(group="logged", embeddings=True).squeeze()
    assert store.verify() == [] and len(store.runs()) == 4
    assert (cube["grad/norm"][0], cube.gap[1], cube.lr, cube.origin) == (2.5, -1, 0.001, "logged")
    assert cube.token_embedding.values.tolist() == [[0, 1], [4, 9], [16, 25]]
    assert store.manifest(cube.run_id)["history_sha256"].startswith("3ab478c8cd8dfaf9")


def test_format_2_can_be_continued_and_restarted(tmp_path):
    store = grokstore.open(shutil.copy(ARCHIVES / "format-2.h5", tmp_path), "a")
    (before,) = store.runs(group="logged").itertuples()
    labels = {name: getattr(before, name) for name in ("group", "config", "seed", "partition", "depth")}
    history = store.history(before.run_id)
    with store.log_run(**labels, horizon=10_000) as run:
        run.log(0, gap=5)
    assert store.history(store.attempts().attempt_id[0]).equals(history) and store.verify() == []


def test_format_3_is_read_as_it_was_written():
    store = grokstore.open(ARCHIVES / "format-3.h5")
    cube = store.cube().squeeze()
    assert store.verify() == [] and (cube.status, cube.diverged_at, cube.lr) == ("diverged", 2_051, 0.001)
    assert cube.train_loss.sel(epoch=[4, 2_050, 2_052]).values.tolist() == [0.25, 3, np.inf]
    assert store.replaced_values(cube.run_id).to_numpy().tolist() == [[2_050, "train_loss", 2]]
    assert cube.length.sel(epoch=2_050) == 5
    (attempt,) = store.attempts().attempt_id
    assert len(store.history(attempt)) == 2_060 and store.checkpoint(attempt)["embed"][3, 1] == 49


def test_a_flipped_bit_is_either_reported_or_changes_nothing(first):
    def contents():
        runs = [first.records.get_run(run_id) for run_id in first.records.index()]
        return [
            (first.manifest(run.labels.run_id), run.history.values, dict(run.checkpoints)) for run in runs
        ]

    sound, expected, rng, reported = first.path.read_bytes(), contents(), random.Random(0), 0
    for at in rng.sample(np.flatnonzero(np.frombuffer(sound, "u1")).tolist(), 30):
        damaged = bytearray(sound)
        damaged[at] ^= 1 << rng.randrange(8)
        first.path.write_bytes(damaged)
        try:
            damage = first.verify()
        except StoreError as error:
            damage = [error]
        if damage:
            reported += 1
        else:
            np.testing.assert_equal(contents(), expected)
    assert reported > 20
