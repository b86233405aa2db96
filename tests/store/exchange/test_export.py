import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import xarray as xr

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.report.render.markup import render
from grokstore.report.tables import build_tables
from grokstore.runs import METRICS

ODD = '=1+1 <i>x</i> [/b] 5%_$, "é"'


@pytest.fixture
def filled(make_store, make_run):
    runs = [make_run(seed=1, saved=(200, 400)), make_run(seed=2, epochs=(1, 50)), make_run("h", ODD, 0)]
    store = make_store("runs", *runs)
    store.add_history(
        {"epoch": [0, 7], "test_acc": [0, 1]}, group="i", config="x", seed=-3, partition=0, depth=1
    )
    return store


def folder():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("options", "selection"),
    [("", {}), ("--group g --seed 1 --embeddings", {"group": "g", "seed": 1, "embeddings": True})],
)
def test_plain_xarray_opens_the_netcdf_as_the_same_cube(cli, filled, options, selection):
    cli(f"export --netcdf cube.nc {options}")
    with xr.open_dataset("cube.nc") as opened:
        xr.testing.assert_equal(opened.load(), filled.cube(**selection).load())
        assert opened.present.dtype == bool


def test_csv_holds_exact_values_and_no_formula(cli, filled):
    cli("export --runs runs.csv --histories histories.csv")
    runs = pd.read_csv("runs.csv", dtype=str)
    assert runs.config.tolist() == ["c", "c", "'" + ODD, "x"]
    assert runs.seed.tolist() == ["1", "2", "0", "-3"]
    assert (runs.modulus[0], json.loads(runs.betas[0])) == ("7", [0.9, 0.999])
    assert pd.isna(runs.modulus[3])
    exact = dict.fromkeys(METRICS, lambda text: float(text or "nan"))
    histories = pd.read_csv("histories.csv", converters=exact, dtype={"run_id": str})
    assert set(histories.config) == set(runs.config)
    for run_id in runs.run_id:
        rows, history = histories[histories.run_id == run_id], filled.records.get_run(run_id).history
        np.testing.assert_array_equal(rows.epoch, history.epochs)
        np.testing.assert_array_equal(rows[list(METRICS)], history.values)


@pytest.mark.parametrize(
    ("label", "cell"), [(ODD, f"'{ODD}"), ("a\r=1+1", r"a\r=1+1"), ("-\x1b[31m", r"'-\x1b[31m")]
)
def test_every_csv_spells_a_label_alike(cli, store, label, cell):
    store.add_history({"epoch": [7], "test_acc": [1]}, group="g", config=label, seed=1, partition=0, depth=1)
    report = render(build_tables(store, names=["g"]), "csv")
    for text in (cli("export --runs -"), cli("export --histories -"), report):
        assert pd.read_csv(io.StringIO(text)).config.tolist() == [cell]


def test_histories_name_a_fourier_measure_as_the_cube_does(cli, store):
    with store.log_run(group="g", config="c", seed=1, params={"operation": "mul", "modulus": 7}) as run:
        run.log(5, fve_top5=0.125, fve_top5_dlog=0.75)
    row = pd.read_csv(io.StringIO(cli("export --histories -"))).iloc[0]
    assert (row.fve_top5, row.fve_top5_natural) == (store.cube().fve_top5.item(), 0.125) == (0.75, 0.125)


def test_a_selection_can_be_printed(cli, filled):
    assert pd.read_csv(io.StringIO(cli("export --histories - --seed 2"))).epoch.tolist() == [1, 50]


@pytest.mark.parametrize(("option", "epoch"), [("", 400), ("--epoch 200", 200)])
def test_a_checkpoint_is_safetensors(cli, filled, option, epoch):
    run_id = filled.runs(seed=1).run_id[0]
    cli(f"export --checkpoint a.safetensors --seed 1 {option}")
    cli(f"export --checkpoint b.safetensors --run {run_id} {option}")
    for name in "ab":
        with safetensors.safe_open(f"{name}.safetensors", "np") as file:
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            np.testing.assert_equal(weights, filled.checkpoint(run_id, epoch))
            assert (file.metadata()["run_id"], file.metadata()["epoch"]) == (run_id, str(epoch))
            assert json.loads(file.metadata()["settings"])["modulus"] == 7


def test_a_slim_store_has_every_run(cli, filled):
    cli("export --slim slim.h5")
    pd.testing.assert_frame_equal(grokstore.open("slim.h5").runs(), filled.runs())


def test_force_replaces_an_earlier_export(cli, filled):
    cli("export --netcdf cube.nc")
    cli("export --netcdf cube.nc --group h --force")
    assert xr.load_dataset("cube.nc").group.values.tolist() == ["h"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Say what to export"),
        ("--runs new.csv --histories mine.csv", "mine.csv exists"),
        ("--runs runs.h5 --force", "is a store"),
        ("--netcdf link.nc --force", "is a store"),
        ("--netcdf cut.h5 --force", "is a store"),
        ("--slim runs.h5 --force", "is a store"),
        ("--slim new.h5 --group g", "every run"),
        ("--runs a.csv --histories ./a.csv", "same file"),
        ("--runs . --force", "directory"),
        ("--runs no/a.csv", "folder no does not exist"),
        ("--runs a.csv --follow", "Add --tensorboard"),
        ("--tensorboard mine.csv", "needs a folder"),
        ("--tensorboard tb --group gg", "Did you mean 'g'"),
        ("--netcdf -", "needs a file"),
        ("--runs a.csv --group gg", "Did you mean 'g'"),
        ("--runs a.csv --epoch 3", "--checkpoint"),
        ("--checkpoint a --group g", "2 are selected"),
        ("--checkpoint a --seed 1 --epoch 3 --runs a.csv", "200, 400"),
        ("--checkpoint a --group i", "no checkpoints"),
        ("--checkpoint a --run nothing", "no run 'nothing'"),
    ],
)
def test_a_refused_export_changes_no_file(cli, filled, save, arguments, message):
    save("mine.csv", "my work")
    save("cut.h5", filled.path.read_bytes()[:-100])
    Path("link.nc").symlink_to("runs.h5")
    before = folder()
    with pytest.raises(GrokstoreError, match=message):
        cli(f"export {arguments}")
    assert folder() == before


@pytest.mark.parametrize("seeds_of_a_config", [1, 6])
def test_netcdf_of_a_sparse_cube_never_builds_it_whole(cli, store, monkeypatch, seeds_of_a_config):
    rng = np.random.default_rng(0)
    with store.transaction():
        for run in range(30):
            epochs = np.sort(rng.choice(100_000, 40, replace=False))
            log = {"epoch": epochs, "test_acc": rng.random(40), f"own/{run % 2}": rng.random(40)}
            config = f"c{run // seeds_of_a_config}"
            store.add_history(log, group="g", config=config, seed=run, partition=run % 2, depth=1)
    with monkeypatch.context() as limited:
        limited.setenv("GROKSTORE_MAX_GB", "0.0001")
        cli("export --netcdf cube.nc")
    names = ["present", "status", "horizon", "test_acc", "own/1"]
    with xr.open_dataset("cube.nc") as opened:
        xr.testing.assert_equal(opened.rename({"own∕1": "own/1"})[names].load(), store.cube()[names].load())


def test_an_empty_store_has_nothing_to_export(cli, store):
    with pytest.raises(GrokstoreError, match="no runs"):
        cli("export --runs a.csv")
