"""What may become a label, and what may not."""

import json
from pathlib import Path

import pytest

import grokstore
from grokstore.errors import GrokstoreError

CURVE = "step,val_acc\n0,0.1\n10,{}\n"


def labels():
    return grokstore.open().runs()[["config", "seed"]].to_numpy().tolist()


def table(column, *values):
    rows = (f"{value},{step},0.{i + 1}\n" for i, value in enumerate(values) for step in (0, 10))
    return f"{column},step,val_acc\n" + "".join(rows)


@pytest.mark.parametrize("named", ["secret_seed7/logs", "secret_seed7/logs/metrics.csv"])
@pytest.mark.parametrize("absolute", [False, True])
def test_folders_above_the_one_named_give_no_label(cli, save, named, absolute):
    save("secret_seed7/logs/metrics.csv", CURVE.format(0.2))
    cli("import --group g", Path(named).absolute() if absolute else named)
    assert labels() == [["run", 0]]
    assert b"secret" not in Path("runs.h5").read_bytes()


def test_nameless_logs_of_separate_imports_are_not_pooled_unasked(cli, save):
    cli("import --group g", save("adam/metrics.csv", CURVE.format(0.2)))
    second = save("sgd/metrics.csv", CURVE.format(0.3))
    with pytest.raises(GrokstoreError, match="--config run if"):
        cli("import --group g", second)
    cli("import --group g --config run", second)
    assert labels() == [["run", 0], ["run", 1]]


@pytest.mark.parametrize(
    ("files", "absolute", "expected"),
    [
        (["adam/seed1.csv", "sgd/seed1.csv"], False, [["adam", 1], ["sgd", 1]]),
        (["adam/lr1.csv", "sgd/lr1.csv"], False, [["adam/lr1", 0], ["sgd/lr1", 0]]),
        (["home/me/a.csv", "scratch/you/b.csv"], True, [["a", 0], ["b", 0]]),
        (["me/seed1/a.csv", "me/seed2/a.csv"], True, [["a", 1], ["a", 2]]),
    ],
)
def test_several_named_files_give_no_higher_folder(cli, save, files, absolute, expected):
    paths = [save(file, CURVE.format(i / 10)) for i, file in enumerate(files)]
    cli("import --group g", *(paths if absolute else files))
    assert labels() == expected


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("--config c", [["c", 1], ["c", 2]]), ("--pattern {config}/x/*", [["adam", 1], ["sgd", 2]])],
)
def test_logs_that_only_higher_folders_tell_apart_are_asked_about(cli, save, flag, expected):
    paths = [save("adam/x/seed1.csv", CURVE.format(0.2)), save("sgd/x/seed2.csv", CURVE.format(0.3))]
    with pytest.raises(GrokstoreError, match=flag.split()[0]):
        cli("import --group g", *paths)
    cli(f"import --group g {flag}", *paths)
    assert labels() == expected


def test_a_column_of_paths_names_runs_only_by_their_ends(cli, save):
    save("a.csv", table("run", "/home/me/out/adam_seed3", "/home/me/out/sgd_seed4"))
    cli("import a.csv --group g")
    assert labels() == [["adam", 3], ["sgd", 4]]


@pytest.mark.parametrize(
    ("column", "values", "flag", "expected"),
    [
        ("hostname", ["gpu-1", "gpu-2"], "--config c", [["c", 0], ["c", 1]]),
        ("where", ["gpu1.lab.example.edu", "10.0.0.2"], "--config c", [["c", 0], ["c", 1]]),
        ("run", ["gpu1.local", "gpu2.local"], "--config c", [["c", 0], ["c", 1]]),
        ("run", ["/home/me/a", "/home/you/a"], "--config c", [["c", 0], ["c", 1]]),
        ("SLURM_JOB_NODELIST", ["gpu1", "gpu2"], "--config c", [["c", 0], ["c", 1]]),
        ("out", ["/home/me/adam", "/home/me/sgd"], "--column run=out", [["adam", 0], ["sgd", 0]]),
    ],
)
def test_runs_that_differ_only_in_a_host_or_a_path_are_asked_about(cli, save, column, values, flag, expected):
    save("a.csv", table(column, *values))
    with pytest.raises(GrokstoreError, match=flag.removesuffix(" c")):
        cli("import a.csv --group g")
    cli(f"import a.csv --group g {flag}")
    assert labels() == expected


def test_runs_in_a_list_are_told_apart_by_settings_and_not_by_results_or_hosts(cli, save):
    runs = [
        {"seed": seed, "lr": lr, "host": f"n{i}", "final_acc": i, "log": {"step": [5], "val_acc": [i / 10]}}
        for i, (lr, seed) in enumerate([(1, 1), (1, 2), (3, 1)])
    ]
    cli("import --group g", save("a.json", json.dumps(runs)))
    assert labels() == [["lr=1", 1], ["lr=1", 2], ["lr=3", 1]]


def test_a_dash_before_a_seed_is_in_doubt_beside_a_seed_without_one(cli, save):
    save("c/seed-1.csv", CURVE.format(0.2))
    cli("import c --group alone")
    save("c/seed42.csv", CURVE.format(0.3))
    with pytest.raises(GrokstoreError, match=r"seed 1 or seed -1.*--pattern"):
        cli("import c --group g")
    cli("import c --group g --pattern seed{seed}.csv")
    assert labels() == [["c", 1], ["c", -1], ["c", 42]]


def test_spaces_around_a_name_do_not_split_a_run(cli, save):
    rows = [{"run": name, "step": step, "val_acc": 0.1} for step, name in enumerate(["a", "a ", " a"])]
    cli("import --group g", save("a.json", json.dumps(rows)))
    assert labels() == [["a", 0]]
