import h5py
import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError


@pytest.fixture
def filled(make_store, make_run, make_trace):
    store = make_store("runs", make_run("first", saved=(200, 400)), make_run("other", "d", seed=2))
    store.records.put_trace(make_trace(make_run(seed=2)))
    store.records.put_groups({"first": "definition"})
    return store


def edit_text(table, old, new):
    def edit(file, _):
        text = file[table]["text"][:].tobytes()
        assert old in text
        file[table]["text"][:] = np.frombuffer(text.replace(old, new, 1), "u1")

    return edit


def edit_array(name, index, value):
    def edit(file, manifest):
        file[name.format(**manifest)][index] = value

    return edit


def remove_weights(file, manifest):
    del file["arrays"][manifest["checkpoint_sha256"]["200"]]


def edit_weights(file, manifest):
    file["arrays"][manifest["checkpoint_sha256"]["400"]]["readout.weight"][3] += 1


@pytest.mark.parametrize(
    ("edit", "part"),
    [
        (edit_text("runs", b'"first"', b'"furst"'), "labels"),
        (edit_text("runs", b'"unfinished"', b'"stopped"   '), "result"),
        (edit_text("runs", b'"modulus":7', b'"modulus":8'), "config"),
        (edit_text("runs", b'"horizon":1000', b'"horizon":9000'), "config"),
        (edit_text("runs", b'"plain"', b'"plein"'), "provenance"),
        (edit_text("runs", b'"kept":"all"', b'"kept":"alm"'), "record"),
        (edit_text("runs", b"{", b"\xff"), "record"),
        (edit_array("runs/metrics", (1, 1), 0.96), "history"),
        (edit_array("runs/epoch", 1, 201), "history"),
        (edit_weights, "checkpoint 400"),
        (remove_weights, "checkpoint 200"),
    ],
)
def test_damage_to_a_run_is_named_never_read_and_can_be_repaired(filled, make_run, tmp_path, edit, part):
    run_id, backup = make_run("first").labels.run_id, tmp_path / "backup.h5"
    backup.write_bytes(filled.path.read_bytes())
    manifest = filled.manifest(run_id)
    with h5py.File(filled.path, "r+") as file:
        edit(file, manifest)

    assert [(each.run_id, each.part) for each in filled.verify()] == [(run_id, part)]
    with pytest.raises(StoreError, match="is damaged"):
        filled.cube()
        [filled.checkpoint(run_id, epoch) for epoch in (200, 400)]
    with pytest.raises(StoreError, match="is damaged"):
        grokstore.open(tmp_path / "new.h5", "a").merge(filled)

    assert filled.drop(damaged=True) == [run_id]
    assert filled.merge(backup).added == 1
    assert filled.verify() == [] and filled.manifest(run_id) == manifest


def edit_state(file, _):
    (state,) = (group for group in file["arrays"].values() if "step" in group)
    state["step"][...] = 1


def widen_a_room(file, _):
    rows = file["runs/row"][:]
    rows["history_room"][0] += 1
    file["runs/row"][:] = rows


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (edit_text("traces", b'"epoch":400', b'"epoch":600'), "(copy a): record"),
        (edit_array("traces/metrics", (0, 0), 1), "(copy a): history"),
        (edit_state, "(copy a): optimiser state"),
        (edit_text("configs", b'"modulus":7', b'"modulus":8'), "config 'c': record"),
        (edit_text("groups", b"definition", b"definitiom"), "group 'first': record"),
        (lambda file, _: file.pop("traces"), "/traces: table"),
        (lambda file, _: file.pop("spare"), "/spare: free space"),
        (lambda file, _: file.pop("groups/text"), "record: the records of groups cannot be read"),
        (widen_a_room, "/runs: table"),
    ],
)
def test_damage_outside_the_runs_is_named_and_costs_no_run(filled, edit, named):
    with h5py.File(filled.path, "r+") as file:
        edit(file, {})
    damage = filled.verify()[-1]
    assert named in str(damage) and damage.run_id is None
    assert filled.drop(damaged=True) == [] and filled.verify() == []


def test_an_unreadable_hdf5_header_is_damage(filled, make_run):
    digest = filled.manifest(make_run("first").labels.run_id)["checkpoint_sha256"]["200"]
    with h5py.File(filled.path) as file:
        address = h5py.h5o.get_info(file["arrays"][digest]["token.weight"].id).addr
    with filled.path.open("r+b") as file:
        file.seek(address + 8)
        file.write(b"\xff" * 8)
    (damage,) = filled.verify()
    assert damage.part == "checkpoint 200" and "cannot be read" in damage.problem


def test_progress_is_reported_without_the_lock_and_a_drop_meanwhile_is_no_damage(filled):
    seen = []

    def progress(done, total):
        if not seen:
            filled.drop(group="other")
        seen.append((done, total))

    assert filled.verify(progress) == []
    assert (seen[0], seen[-1]) == ((2, 6), (3, 3))
