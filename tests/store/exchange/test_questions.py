"""Where a log has two readings the import asks, and each answer that it suggests gives the right run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.exchange.importing.finding import RECIPE

RIGHT = {0: 0.1, 10: 0.4, 20: 0.97}


def curves():
    cube = grokstore.open().cube().test_acc.to_series().dropna()
    return [run.droplevel(run.index.names[:-1]).to_dict() for _, run in cube.groupby(["config", "seed"])]


@pytest.mark.parametrize(
    ("text", "suggested", "flag", "expected"),
    [
        ("val_acc\n0.1\n0.4\n0.97\n", "--every N", "--every 10", [RIGHT]),
        ("t,val_acc\n0,0.1\n10,0.4\n20,0.97\n", "--step-column NAME", "--step-column t", [RIGHT]),
        ("step,score\n0,0.1\n10,0.4\n20,0.97\n", "--test-column NAME", "--test-column score", [RIGHT]),
        ("0 0.1\n10 0.4\n20 0.97\n", "--columns", "--columns step,test_acc", [RIGHT]),
        ("step,val_acc\n10,0.4\n0,0.1\n20,0.97\n", "--unsorted", "--unsorted", [RIGHT]),
        ("step,val_acc\n0,0.1\n10,0.99\n10,0.4\n20,0.97\n", "--resumed", "--resumed", [RIGHT]),
        (
            "who,step,val_acc\na,0,0.1\nb,0,0.2\na,10,0.4\na,20,0.97\n",
            "--column run=NAME",
            "--column run=who",
            [RIGHT, {0: 0.2}],
        ),
        (
            "what,0,10,20\nscore,0.1,0.4,0.97\ncost,3,2,1\n",
            "--test-column NAME",
            "--test-column score",
            [RIGHT],
        ),
        (
            "who,0,10,20\na,0.1,0.4,0.97\nb,0.2,,\n",
            "--column run=NAME",
            "--column run=who --test-column Value",
            [RIGHT, {0: 0.2}],
        ),
        (
            json.dumps(
                {
                    "score": {"steps": [*RIGHT], "values": [*RIGHT.values()], "timestamps": ["a"] * 3},
                    "rate": {"steps": [5], "values": [0.3], "timestamps": ["a"]},
                }
            ),
            "--test-column NAME",
            "--test-column score",
            [RIGHT],
        ),
        ("step,val_acc\n0,0.9\n10,0.97\n", "--scale percent", "--scale percent", [{0: 0.009, 10: 0.0097}]),
        ("step,val_acc\n0,0.9\n10,0.97\n", "--scale fraction", "--scale fraction", [{0: 0.9, 10: 0.97}]),
    ],
)
def test_following_a_suggestion_gives_the_right_runs(cli, save, text, suggested, flag, expected):
    save("a.txt", text)
    with pytest.raises(GrokstoreError, match=suggested):
        cli("import a.txt --group g")
    cli(f"import a.txt --group g {flag}")
    assert curves() == expected


def test_a_refused_shape_comes_with_a_recipe_that_works(cli, save):
    save("my-log.csv", "my_step,my_accuracy\n0,0.1\n10,0.4\n20,0.97\n")
    with pytest.raises(GrokstoreError, match="add_history") as refusal:
        cli("import my-log.csv --group g")
    assert str(refusal.value).endswith(RECIPE)
    exec("\n".join(line.strip() for line in RECIPE.splitlines()[1:]), {})
    assert curves() == [RIGHT]


def test_a_copy_of_a_log_is_asked_about_also_in_a_later_import(cli, save):
    shutil.copy(save("logs/a.csv", "step,val_acc\n0,0.1\n10,0.4\n20,0.97\n"), "logs/a copy.csv")
    with pytest.raises(GrokstoreError, match="--allow-copies"):
        cli("import logs --group g")
    cli("import logs/a.csv --group g")
    with pytest.raises(GrokstoreError, match="stored run g/a seed 0"):
        cli("import --group g", "logs/a copy.csv")
    cli("import logs --group g --allow-copies")
    assert curves() == [RIGHT, RIGHT]
    assert "imported as" not in cli("import logs --group g")


def test_a_log_that_is_read_another_way_is_not_taken_for_a_new_seed(cli, save):
    cli("import --group g --scale fraction", save("a.csv", "step,val_acc\n0,0.9\n10,0.97\n"))
    with pytest.raises(GrokstoreError, match="another history"):
        cli("import a.csv --group g --scale percent")


@pytest.mark.parametrize(
    ("steps", "is_sample"),
    [
        (np.sort(np.random.default_rng(0).choice(5000, 80, replace=False)), True),
        (np.arange(500) * 40, True),
        (np.arange(500), False),
        (np.arange(0, 9000, 100), False),
        (np.union1d(np.arange(0, 3000, 30), np.arange(0, 3000, 50)), False),
        (np.unique(np.logspace(1, 4, 40).astype(int)), False),
    ],
)
def test_a_sample_of_a_wandb_history_is_asked_about(cli, steps, is_sample):
    pd.DataFrame({"_step": steps, "val/acc": 0.1}).to_csv("a.csv")
    if is_sample:
        with pytest.raises(GrokstoreError, match=r"scan_history.*--allow-sample"):
            cli("import a.csv --group g")
        assert not Path("runs.h5").exists()
    cli("import a.csv --group g" + " --allow-sample" * is_sample)
    assert list(curves()[0]) == steps.tolist()
