"""The command as a whole: its errors, which store it reads, `status` and `demo`."""

import io
import json
import sys

import h5py
import pytest

import grokstore
from grokstore.cli import demo, main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["grokstore", *arguments])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capsys.readouterr())

    return run


def test_version(run):
    assert run("--version") == (0, f"grokstore {grokstore.__version__}\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "either --group or --all"),
        ("train --group Depth", "Did you mean 'depth'?"),
        ("train --group depth --config sphere", "Choose from: baseline, sphere-fourier"),
        ("train --all --study absent.toml", "absent.toml: No such file"),
        ("train --group depth --store absent/runs.h5", "absent"),
        ("status --store absent.h5", "absent.h5"),
        ("train --all --study \x1b[2J", "\\x1b[2J"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_no_file(run, tmp_path, arguments, message):
    code, out, _ = run(*arguments.split())
    assert code.startswith("Error: ") and message in code
    assert (out, list(tmp_path.iterdir())) == ("", [])


def test_status_reads_the_shipped_results_and_says_so(run):
    code, out, err = run("status", "--json")
    totals = json.loads(out)["subtotals"]
    assert (code, totals["paper"]["runs"]) == (0, 960)
    assert "shipped" in err


def test_status_totals_the_papers_runs_apart_from_the_others(run):
    store = grokstore.open("runs.h5", "a")
    for group in ("depth", "mine", "mine too"):
        labels = {"group": group, "config": "baseline", "seed": 42, "partition": 42, "depth": 1}
        store.add_history({"epoch": [1], "test_acc": [0.5]}, **labels)
    totals = [line.split()[-5:] for line in run("status")[1].splitlines() if "Total" in line]
    assert totals == [["960", "1", "0", "959", "0"], ["2", "2", "0", "0", "0"]]
    assert json.loads(run("status", "--json")[1])["total"]["runs"] == 962


@pytest.mark.parametrize(
    "command", ["status", "report tables", "report compare", "report figures", "report html"]
)
def test_a_folder_with_another_store_gets_no_shipped_results(run, tmp_path, command):
    grokstore.open("my sweep.h5", "a")
    before = set(tmp_path.iterdir())
    code, out, _ = run(*command.split())
    assert "--store 'my sweep.h5'" in code and "--example" in code
    assert (out, set(tmp_path.iterdir())) == ("", before)


def test_other_hdf5_files_are_no_stores_and_an_example_can_be_named(run, tmp_path):
    h5py.File("weights.h5", "w").close()
    (tmp_path / "notes.h5").write_text("not HDF5")
    assert run("status")[0] == 0
    grokstore.open("mine.h5", "a")
    code, out, _ = run("status", "--example", "field")
    assert code == 0 and "phases" in out and "shipped with grokstore" in out


def test_status_counts_each_kind_of_run(run, monkeypatch):
    store = grokstore.open("mine.h5", "a")
    frame, cell = (
        {"epoch": [1, 200], "test_acc": [0.0, 0.5]},
        {"config": "baseline", "partition": 42, "depth": 1},
    )
    store.add_history(frame, group="depth", seed=42, horizon=50_000, **cell)
    store.add_history(frame, group="depth", seed=137, horizon=50_000, status="diverged", **cell)
    store.add_history(frame, group="[/b] mine", seed=1, **cell)
    monkeypatch.setenv("GROKSTORE_STORE", "mine.h5")
    groups = json.loads(run("status", "--json")[1])["groups"]
    assert groups["depth"] == {"runs": 260, "done": 1, "unfinished": 1, "missing": 258, "diverged": 1}
    assert groups["[/b] mine"]["done"] == 1
    assert "[/b] mine" in run("status")[1]


def test_the_demo_groks_and_writes_its_own_store_a_table_and_a_figure(run, tmp_path, monkeypatch):
    train = demo.train
    monkeypatch.setattr(demo, "train", lambda *args, **options: train(*args, **options, seed=42))
    monkeypatch.setenv("GROKSTORE_STORE", "precious.h5")
    code, out, _ = run("demo", "--jobs", "1")
    assert code == 0
    assert "demo-no-decay" in out and "Try next" in out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo-curves.png", "demo.h5"]
    cube = grokstore.open("demo.h5").cube().squeeze()
    assert (cube.train_acc.max("epoch") > 0.99).all()
    assert cube.test_acc.sel(config="demo-no-decay").max() < 0.5
    assert grokstore.stats.phase(cube).sel(config="demo-decay") == "grokking"


def test_the_demo_does_not_write_over_a_picture_of_the_users(run, tmp_path):
    (tmp_path / "demo-curves.png").write_text("mine")
    assert "would write over demo-curves.png" in run("demo")[0]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_label_that_the_locale_cannot_spell_is_escaped(run, monkeypatch):
    labels = {"group": "é", "config": "c", "seed": 1, "partition": 0, "depth": 1}
    grokstore.open("runs.h5", "a").add_history({"epoch": [1], "test_acc": [0.5]}, **labels)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), "ascii", write_through=True))
    assert run("status")[0] == 0
    assert rb"\xe9" in raw.getvalue()
