"""Logs in the shapes that common tools write, and trees of them. The answers are model-labelled."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grokstore
from grokstore.errors import GrokstoreError

HERE = Path(__file__).parent
LOGS = HERE / "small-logs"
TOOLS = HERE / "tool-logs"
MORE = pd.read_csv(HERE / "more-logs" / "expected.csv").fillna({"run": ""})
EXPECTED = pd.read_csv(LOGS / "expected.csv").fillna({"run": "", "extra_metrics": ""})
NEEDED = {  # each is refused without its flag, by a message that names it
    "wandb-group-mean.csv": "--test-column val/acc",
    "no-step.json": "--every 1",
    "numpy-test_acc.npy": "--every 1",
    "resumed-overlap.csv": "--resumed",
    "headerless.txt": "--columns step,train_acc,test_acc",
}
CURVE = "step,val_acc\n0,0.1\n10,{}\n"


def stored(*columns):
    return grokstore.open().runs()[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize("name", EXPECTED.file.unique())
def test_a_log_from_a_common_tool_gives_its_answers(cli, name):
    if flag := NEEDED.get(name, ""):
        with pytest.raises(GrokstoreError, match=flag.split()[0]):
            cli("import --group g", LOGS / name)
    cli(f"import --group g {flag}", LOGS / name)
    store, rows = grokstore.open(), EXPECTED[EXPECTED.file == name]
    assert len(store.runs()) == len(rows)
    for row in rows.itertuples():
        seed = row.run.removeprefix("seed=")
        cube = store.cube(seed=int(seed)) if seed != row.run else store.cube(config=row.run or None)
        crossing, diverged = cube.grok.first_crossing(), name == "nan-loss.csv"
        np.testing.assert_equal(crossing.time.where(crossing.event == 1).item(), row.first_epoch_above_095)
        assert cube.test_acc.count() == row.evaluations
        assert (cube.status.item() == "diverged") == diverged
        measured = {
            name.partition(".")[0] for name in cube.data_vars if cube[name].ndim == 6 and cube[name].count()
        }
        assert measured >= set(filter(None, row.extra_metrics.split(";")))
    assert "already stored" in cli(f"import --group g {flag}", LOGS / name)


@pytest.mark.parametrize("name", MORE.file.unique())
def test_a_log_in_the_shape_of_a_real_repository_gives_its_answers(cli, name):
    path = HERE / "more-logs" / name
    flag = ""
    if name == "npy-per-metric":
        flag = "--every 1"
        with pytest.raises(GrokstoreError, match="--every N"):
            cli("import --group g", path)
    cli(f"import --group g {flag}", path)
    store = grokstore.open()
    rows = MORE[MORE.file == name]
    assert len(store.runs()) == len(rows)
    for row in rows.itertuples():
        config, _, seed = row.run.removeprefix("config=").partition(",seed=")
        cube = store.cube(config=config or None, seed=int(seed) if seed else None)
        crossing = cube.grok.first_crossing()
        np.testing.assert_equal(crossing.time.where(crossing.event == 1).item(), row.first_epoch_above_095)
        for metric in ["test_acc", *row.extra_metrics.split(";")]:
            assert cube[metric].count() == row.evaluations
    assert "imported as" not in cli(f"import --group g {flag}", path)


@pytest.mark.parametrize("name", ["hf-plain", "hf-best"])
def test_an_output_folder_of_hugging_face_is_one_run_that_keeps_its_relapse(cli, name):
    cli("import --group g --horizon 50", TOOLS / name)
    assert stored("config", "status") == [[name, "complete"]]
    store = grokstore.open()
    assert store.cube().test_acc.squeeze().dropna("epoch").values.tolist() == [0.5, 1, 1, 0.5, 0.5]
    summary = store.manifest(store.runs().run_id[0])["summary"]
    assert summary["eval_accuracy"] == (1 if name == "hf-best" else 0.5)


def test_keras_completes_its_horizon_counting_from_zero(cli):
    cli("import --group g --horizon 20", TOOLS / "keras")
    assert stored("seed", "status") == [[1, "complete"], [2, "complete"], [3, "complete"]]
    assert grokstore.open().cube(seed=3).test_acc.max() == 0.99
    summary = grokstore.open().cube(seed=3).grok.summary(threshold=0.99)
    assert (summary.crossings.item(), summary.rmst.item()) == (0, 20)


def test_lightning_completes_its_horizon_and_keeps_its_closing_test_apart(cli):
    cli("import --group g --horizon 50", TOOLS / "lightning")
    assert stored("seed", "status") == [[1, "complete"], [2, "complete"]]
    cube = grokstore.open().cube().squeeze()
    crossing = cube.grok.first_crossing()
    assert crossing.event.values.tolist() == [True, False] and crossing.time.sel(seed=1) == 19
    assert cube.grok.summary().rmst == (19 + 50) / 2
    assert cube.logged_test_acc.count() == 2


def test_with_a_config_the_runs_of_a_file_are_its_seeds(cli):
    assert "it is wd=0.5 in the file" in cli("import --group g --config c", LOGS / "printed-several-runs.log")
    cli("import --group h --config c", LOGS / "printed-text.log")
    assert stored("group", "config", "seed") == [["g", "c", 0], ["g", "c", 1], ["g", "c", 2], ["h", "c", 2]]


def test_seeds_and_partitions_come_from_names_and_columns(cli, save):
    save("data_seed0_model_seed3.csv", CURVE.format(0.2))
    save("b.csv", "step,seed,partition,val_acc\n0,1,7,0.1\n0,2,7,0.1\n5,1,7,0.3\n5,2,7,0.4\n")
    cli("import data_seed0_model_seed3.csv b.csv --group g --config c")
    assert stored("seed", "partition") == [[1, 7], [2, 7], [3, 0]]
    with pytest.raises(GrokstoreError, match="names several seeds"):
        cli("import --group g --config c", save("seed1_to_seed4.csv", CURVE.format(0.2)))


def test_a_pattern_takes_labels_and_params_from_a_tree(cli, save):
    for i, name in enumerate(["alpha_0.5_seed_1", "alpha_0.50_seed_2", "alpha_2.0_seed_1", "notes"]):
        save(f"sweep/mlp/{name}.csv", CURVE.format(i / 10))
    command = "import sweep --group g --pattern {config}/alpha_{alpha}_seed_{seed}.csv"
    assert cli(f"{command} --dry-run").count("would be imported") == 3 and not Path("runs.h5").exists()
    cli(command)
    assert stored("config", "seed", "alpha") == [
        ["mlp,alpha=0.5", 1, 0.5],
        ["mlp,alpha=0.5", 2, 0.5],
        ["mlp,alpha=2", 1, 2],
    ]
    assert grokstore.open().cube().alpha.values.tolist() == [0.5, 2]


def test_in_a_folder_each_runs_path_is_its_config(cli, save):
    for i, path in enumerate(["adam/seed1/metrics.csv", "adam/seed2/metrics.csv", "sgd/a.csv", "sgd/b.csv"]):
        save(f"logs/{path}", CURVE.format(i / 10))
    save("logs/adam/config.json", '{"lr": 0.1}')
    for step in (10, 200):
        history = [{"step": each, "eval_accuracy": 0.5} for each in (10, 200) if each <= step]
        save(f"logs/hf/checkpoint-{step}/trainer_state.json", json.dumps({"log_history": history}))
    found = grokstore.import_logs("runs.h5", "logs", group="g")
    assert "Skipped logs/adam/config.json" in str(found)
    assert stored("config", "seed", "last_epoch") == [
        ["adam", 1, 10],
        ["adam", 2, 10],
        ["hf", 0, 200],
        ["sgd/a", 0, 10],
        ["sgd/b", 0, 10],
    ]


def test_a_log_that_was_imported_without_its_other_columns_gains_them(cli, save):
    save("a.csv", "step,val_acc,lr\n0,0.1,3\n5,,2\n10,0.2,1\n")
    cli("import a.csv --group g --column lr=")
    cli("import a.csv --group g")
    assert grokstore.open().cube().lr.values.ravel().tolist() == [3, 2, 1]
    assert "already stored" in cli("import a.csv --group g --column lr=")


def test_tensorboards_downloads_of_one_run_join(cli, save):
    save("run-a-tag-train_acc.json", "[[1.5, 0, 0.5], [2.5, 10, 1.0]]")
    save("run-a-tag-val_acc.csv", "Wall time,Step,Value\n1.5,0,0.1\n2.5,10,0.97\n")
    cli("import . --group g")
    cube = grokstore.open().cube().squeeze()
    assert (cube.train_acc.values.tolist(), cube.test_acc.values.tolist()) == ([0.5, 1], [0.1, 0.97])


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": "step,acc\n0,0.5\n5,1\n", "test.csv": "step,acc\n0,0.1\n5,0.97\n", "out.txt": ""},
        {"train_acc.txt": "0.5\n1\n", "val_acc.txt": "0.1\n0.97\n", "train_loss.json": "[3, 2]"},
    ],
    ids=["splits", "metrics"],
)
def test_a_file_for_each_split_or_metric_is_one_run(cli, save, files):
    for name, text in files.items():
        save(f"adam/{name}", text)
    cli("import adam --group g --every 5")
    assert stored("config", "last_epoch") == [["adam", 5]]
    cube = grokstore.open().cube().squeeze()
    assert (cube.train_acc.values.tolist(), cube.test_acc.values.tolist()) == ([0.5, 1], [0.1, 0.97])


def test_arrays_of_one_folder_share_their_steps(cli):
    Path("adam").mkdir()
    arrays = {"epochs": [3, 7], "test_acc": [0.1, 0.97], "rank": [9, 4], "weights": np.ones((2, 2))}
    for name, values in arrays.items():
        np.save(f"adam/{name}.npy", values)
    np.savez("seeds.npz", step=[3, 7], test_acc=[[0.1, 0.2], [0.1, 0.3], [0.1, 0.4]])
    cli("import adam seeds.npz --group g")
    assert stored("config", "last_epoch") == [["adam", 7], *[["seeds", 7]] * 3]
    assert grokstore.open().cube(config="adam")["rank"].squeeze().values.tolist() == [9, 4]


def test_a_line_of_json_may_be_a_whole_run(cli, save):
    runs = [{"config": "a", "seed": seed, "log": {"step": [5], "val_acc": [seed / 10]}} for seed in (1, 2)]
    cli("import --group g", save("runs.jsonl", "\n".join(map(json.dumps, runs))))
    assert stored("config", "seed") == [["a", 1], ["a", 2]]
