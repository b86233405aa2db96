import hashlib
import json

import h5py
import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError


def test_mode_r_neither_creates_nor_writes(store, tmp_path):
    with pytest.raises(StoreError, match="does not exist"):
        grokstore.open(tmp_path / "absent.h5")
    assert not (tmp_path / "absent.h5").exists()
    with pytest.raises(StoreError, match="not 'w'"):
        grokstore.open(store.path, "w")
    with grokstore.open(store.path) as reader:
        for change in (reader.transaction().__enter__, reader.merge, lambda: reader.drop(seed=1)):
            with pytest.raises(StoreError, match='mode="a"'):
                change()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({}, "HDF5 file, but not a grokstore store"), ({"grokstore_format": 99}, "newer format 99.*upgrade")],
)
def test_another_hdf5_file_is_named_and_never_written(store, tmp_path, attributes, message):
    path = tmp_path / "other.h5"
    with h5py.File(path, "w") as file:
        file["data"] = [1, 2]
        file.attrs.update(attributes)
    before = path.read_bytes()
    for use in (
        lambda: grokstore.open(path, "a"),
        lambda: store.merge(path),
        lambda: store.export_slim(path, overwrite=True),
    ):
        with pytest.raises(StoreError, match=message):
            use()
    assert path.read_bytes() == before


def test_a_store_stays_with_its_file_when_the_folder_changes(tmp_path, monkeypatch, make_run):
    monkeypatch.chdir(tmp_path)
    store = grokstore.open("runs.h5", "a")
    monkeypatch.chdir(tmp_path.parent)
    store.records.put_run(make_run())
    assert len(grokstore.open(tmp_path / "runs.h5").runs()) == 1


def test_runs_has_a_sorted_row_for_each_cell(make_store, make_run):
    late, early = make_run(seed=10, epochs=(1, 1000)), make_run(seed=9)
    store = make_store("runs", late, early)
    runs = store.runs()
    assert runs.run_id.tolist() == [early.labels.run_id, late.labels.run_id]
    assert runs[["status", "last_epoch"]].values.tolist() == [["unfinished", 400], ["complete", 1000]]
    assert (runs.modulus[0], runs.betas[0]) == (7, (0.9, 0.999))
    assert store.runs(seed=10).run_id.tolist() == [late.labels.run_id]


def test_checkpoint_gives_the_last_by_default(make_store, make_run):
    run, bare = make_run(epochs=(200, 1000), saved=(200, 1000)), make_run(seed=2, saved=())
    store = make_store("runs", run, bare)
    np.testing.assert_equal(store.checkpoint(run.labels.run_id), run.checkpoints[1000])
    np.testing.assert_equal(store.checkpoint(run.labels.run_id, np.int64(200)), run.checkpoints[200])
    with pytest.raises(StoreError, match=r"no checkpoint at epoch 5\. It has: 200, 1000"):
        store.checkpoint(run.labels.run_id, 5)
    with pytest.raises(StoreError, match="has no checkpoints"):
        store.checkpoint(bare.labels.run_id)
    with pytest.raises(StoreError, match="has no run 'é'"):
        store.checkpoint("é")


def test_a_run_id_may_come_straight_from_the_cube(make_store, make_run):
    store = make_store("runs", make_run())
    run_id = store.cube().run_id.squeeze()
    assert store.manifest(run_id) == store.manifest(run_id.values) == store.manifest(run_id.item())


def test_the_manifest_hashes_contents_as_documented(make_store, make_run):
    def digest(arrays):
        parts = (
            json.dumps([name, array.dtype.str, array.shape]).encode() + array.tobytes()
            for name, array in sorted(arrays.items())
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()

    run, other = make_run(), make_run(config="d", seed=2, weight_decay=0.0)
    store = make_store("runs", run, other)
    manifest = json.loads(json.dumps(store.manifest(run.labels.run_id)))
    assert manifest["checkpoint_sha256"] == {"400": digest(run.checkpoints[400])}
    assert manifest["history_sha256"] == digest({"epochs": run.history.epochs, "values": run.history.values})
    assert manifest.items() >= {**run.provenance, "settings": run.settings, "seed": 1}.items()
    for part in ("config_sha256", "result_sha256"):
        assert manifest[part] != store.manifest(other.labels.run_id)[part]


def test_the_reprs_count_runs_and_keep_labels_as_text(store, make_run):
    assert "0 runs" in repr(store)
    store.records.put_run(make_run("<i>x</i>\x1b[2J"))
    assert "1 run," in repr(store) and r"<i>x</i>\x1b[2J" in repr(store)
    assert "&lt;i&gt;x" in store._repr_html_() and "<i>" not in store._repr_html_()
    store.path.unlink()
    assert "does not exist" in repr(store) and store._repr_html_() is None
