"""Event files as PyTorch's SummaryWriter writes them."""

import socket
from pathlib import Path

import pytest
from torch.utils.tensorboard import SummaryWriter

import grokstore
from grokstore.errors import GrokstoreError


def write_events(folder, suffix, points, **options):
    with SummaryWriter(folder, filename_suffix=suffix, **options) as writer:
        for step, accuracy in points.items():
            writer.add_scalar("val/acc", accuracy, step)
            writer.add_scalar("grad_norm", 2.5, step, new_style=True)
            writer.add_text("note", "text", step)


def test_tensorboard_runs_with_restarts(cli):
    for name, options in (("purged", {"purge_step": 20}), ("overlap", {})):
        write_events(f"tb/{name}", "a", {0: 0.1, 10: 0.2, 20: 0.99, 30: 0.99})
        write_events(f"tb/{name}", "b", {20: 0.3, 30: 0.4, 40: 0.96}, **options)
    cli("import tb/purged --group g")
    with pytest.raises(GrokstoreError, match="--resumed"):
        cli("import tb --group g")
    cli("import tb --group g --resumed --allow-copies")
    cube = grokstore.open().cube().squeeze()
    assert cube.config.values.tolist() == ["overlap", "purged"] and (cube.grad_norm == 2.5).all()
    assert cube.test_acc.values.tolist() == [[0.1, 0.2, 0.3, 0.4, 0.96]] * 2


@pytest.mark.parametrize(
    ("tag", "train", "test"),
    [
        ("accuracy", "train", "test"),
        ("grok/acc", "train", "val"),
        ("curves", "train_acc", "val_acc"),
        ("my curves/all", "train/acc", "test/acc"),
    ],
)
def test_the_folders_of_add_scalars_are_one_run(cli, tag, train, test):
    with SummaryWriter("tb") as writer:
        for step in (0, 5):
            writer.add_scalars(tag, {train: 1.0, test: step / 10}, step)
            writer.add_scalars("norms", {"embedding": 3.0}, step)
    cli("import tb --group g")
    cube = grokstore.open().cube().squeeze()
    assert cube.train_acc.values.tolist() == [1, 1]
    assert cube.test_acc.values.tolist() == [0, 0.5]
    assert cube["norms/embedding"].values.tolist() == [3, 3]


def test_add_hparams_gives_params_and_the_seed_but_no_path(cli):
    for seed, rate in ((4, 0.1), (5, 0.1), (6, 0.5)):
        with SummaryWriter(f"tb/adam_seed{seed + 10}") as writer:
            for step in (10, 20):
                writer.add_scalar("val_acc", seed / 20, step)
            settings = {"lr": rate, "width": 128, "seed": seed, "data": "/home/me/set", "host": "box"}
            writer.add_hparams(settings, {"val_acc": 0.99})
    cli("import tb --group g")
    store = grokstore.open()
    runs = store.runs()
    assert runs[["config", "seed", "lr", "width"]].to_numpy().tolist() == [
        ["adam,lr=0.1", 4, 0.1, 128],
        ["adam,lr=0.1", 5, 0.1, 128],
        ["adam,lr=0.5", 6, 0.5, 128],
    ]
    assert store.cube().epoch.values.tolist() == [10, 20]
    manifest = store.manifest(runs.run_id[0])
    assert manifest["summary"] == {"val_acc": 0.99} and manifest["params"] == {"lr": 0.1, "width": 128}


def test_a_default_folder_does_not_name_its_host(cli):
    write_events(f"runs/Jan01_12-00-00_{socket.gethostname()}_adam", "", {0: 0.1, 10: 0.2})
    cli("import runs --group g")
    assert grokstore.open().runs().config.tolist() == ["Jan01_12-00-00_adam"]


@pytest.mark.parametrize("offset", [0, 14], ids=["length", "data"])
def test_a_damaged_record_is_refused_and_can_be_skipped(cli, offset):
    with SummaryWriter("tb") as writer:
        for step in range(1, 6):
            writer.add_scalar("val_acc", step / 10, step)
    (path,) = Path("tb").iterdir()
    data = bytearray(path.read_bytes())
    size = data.index(b"val_acc", data.index(b"val_acc") + 1) - data.index(b"val_acc")
    data[len(data) - 3 * size + offset] ^= 0xFF
    path.write_bytes(data[:-5])  # and its writer is in the middle of the last record
    with pytest.raises(GrokstoreError, match=r"after step 2, is damaged.*--skip-damaged"):
        cli("import tb --group g")
    assert "half a record" in cli("import tb --group g --skip-damaged")
    assert grokstore.open().cube().epoch.values.tolist() == [1, 2, 4]
