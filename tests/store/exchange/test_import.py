import hashlib
from pathlib import Path

import pandas as pd
import pytest

import grokstore
from grokstore import stats
from grokstore.errors import GrokstoreError

HEAD = "step,train_acc,test_acc\n0,0.01,0.01\n"
GROKKED = HEAD + "200,1,0.5\n400,1,0.995\n"
SLOW = HEAD + "200,1,0.2\n400,1,0.3\n"
MINE = "--group mine --config c"


def stored(*columns):
    return grokstore.open().runs()[list(columns)].to_numpy().tolist()


def test_a_log_becomes_a_run_with_its_source_in_the_manifest(cli, save):
    save("a.csv", GROKKED)
    printed = cli(f"import a.csv {MINE} --seed 7 --partition 3 --depth 2")
    assert "mine/c seed 7 partition 3 depth 2" in printed
    assert "test_acc = 'test_acc' (fraction)" in printed
    assert stored("horizon", "horizon_inferred", "status") == [[400, True, "complete"]]
    store = grokstore.open()
    assert store.cube().test_acc.squeeze().values.tolist() == [0.01, 0.5, 0.995]
    assert hashlib.sha256(GROKKED.encode()).hexdigest() in str(store.manifest(store.runs().run_id[0]))
    assert store.verify() == []


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (GROKKED, "--group depth --config baseline", [50_000, False, "stopped", 400]),
        (SLOW, "--group depth --config baseline", [50_000, False, "unfinished", 400]),
        (GROKKED, "--group representation --config baseline", [50_000, False, "stopped", 400]),
        (GROKKED, "--group depth --config baseline --horizon 400", [400, False, "complete", 400]),
        (GROKKED, f"{MINE} --horizon 1000", [1000, False, "stopped", 400]),
        (SLOW, f"{MINE} --horizon 1000", [1000, False, "unfinished", 400]),
        (GROKKED, f"{MINE} --horizon 200", [200, False, "complete", 400]),
    ],
)
def test_the_horizon_and_the_status(cli, save, text, options, expected):
    save("a.csv", text)
    printed = cli(f"import a.csv {options}")
    assert stored("horizon", "horizon_inferred", "status", "last_epoch") == [expected]
    assert ("past the horizon" in printed) == (expected[0] == 200)


def test_a_later_log_takes_the_horizon_of_its_group(cli, save):
    cli(f"import {MINE} --horizon 900", save("a.csv", GROKKED))
    cli(f"import {MINE}", save("b.csv", SLOW))
    assert stored("seed", "horizon") == [[0, 900], [1, 900]]


def test_a_study_file_gives_the_horizon_and_is_remembered(cli, save):
    save("s.toml", '[groups.mine]\nconfigs = ["baseline"]\nhorizon = 800\nseeds = [5, 6]\n')
    cli("import --group mine --config baseline --study s.toml", save("a.csv", GROKKED))
    cli("import --group mine --config baseline", save("b.csv", SLOW))
    assert stored("seed", "horizon", "status") == [[5, 800, "stopped"], [6, 800, "unfinished"]]


@pytest.mark.parametrize(
    ("names", "options", "seeds"),
    [
        (["a.csv", "b.csv"], MINE, [0, 1]),
        (["a.csv", "b.csv"], "--group depth --config baseline", [42, 137]),
        (["a.csv", "b.csv"], f"{MINE} --seed 9 --seed 4", [9, 4]),
        (["a.csv", "b.csv"], f"{MINE} --seed 9", [9, 10]),
        (["p97_Seed10.csv", "seed_2/metrics.csv"], MINE, [10, 2]),
        (["a.csv", "seed0.csv"], MINE, [1, 0]),
    ],
)
def test_each_file_gets_a_seed(cli, save, names, options, seeds):
    save(names[0], GROKKED)
    save(names[1], SLOW)
    cli(f"import {options}", *names)
    last = grokstore.open().cube().test_acc.sel(epoch=400, seed=seeds).squeeze()
    assert last.values.tolist() == [0.995, 0.3]


def test_importing_again_changes_nothing_and_a_grown_log_extends_its_run(cli, save):
    cli(f"import {MINE}", save("a.csv", SLOW))
    before = Path("runs.h5").read_bytes()
    assert "already stored" in cli(f"import a.csv {MINE}")
    assert Path("runs.h5").read_bytes() == before
    cli(f"import {MINE}", save("a.csv", SLOW + "600,1,0.4\n"))
    assert stored("seed", "last_epoch") == [[0, 600]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"good.csv bad.csv {MINE}", "bad.csv: line 5"),
        (f"good.csv absent.csv {MINE}", "Cannot read absent.csv"),
        (f"good.csv ./good.csv {MINE}", "named 2 times"),
        (f"good.csv slow.csv {MINE} --seed 1 --seed 1", "both be seed 1"),
        (f"good.csv {MINE} --seed 1 --seed 2", "2 seeds for 1 run"),
        (f"good.csv {MINE} --depth 0", "depth must be"),
        (f"good.csv {MINE} --horizon 0", "--horizon must be"),
        (f"good.csv {MINE} --column mine=x", "no column 'x'"),
        (f"percent.csv chance.csv {MINE}", "--scale percent"),
        ("good.csv --group depth --config baselin", "Did you mean 'baseline'"),
    ],
)
def test_a_refused_import_makes_no_store(cli, save, arguments, message):
    save("good.csv", GROKKED)
    save("slow.csv", SLOW)
    save("bad.csv", SLOW + "400,1,1\n")
    save("percent.csv", "step,test_acc\n0,1\n1,50\n2,99\n")
    save("chance.csv", "step,test_acc\n0,0.9\n1,0.97\n")
    with pytest.raises(GrokstoreError, match=message):
        cli(f"import {arguments}")
    assert not Path("runs.h5").exists()


def test_a_conflict_with_a_stored_run_imports_none_of_the_files(cli, save):
    cli(f"import {MINE} --seed 2", save("a.csv", GROKKED))
    before = Path("runs.h5").read_bytes()
    with pytest.raises(GrokstoreError, match=r"b\.csv: The store has another history"):
        cli(f"import {MINE} --seed 1 --seed 2", save("c.csv", HEAD + "9,1,1\n"), save("b.csv", SLOW))
    assert Path("runs.h5").read_bytes() == before


def test_a_label_cannot_steer_the_terminal(cli, save):
    assert "\x1b" not in cli("import --config c", save("a.csv", SLOW), "--group", "\x1b[31m")


def test_public_logs_give_their_expected_values(cli, checks):
    for expected in pd.read_csv(checks / "logs" / "expected.csv").itertuples():
        cli(f"import --group public --config {expected.file}", checks / "logs" / expected.file)
        cube = grokstore.open().cube(config=expected.file)
        crossing = stats.first_crossing(cube)
        assert (cube.sizes["epoch"], cube.last_epoch.item()) == (expected.n_evals, expected.last_step)
        if pd.isna(expected.first_step_above_095):
            assert not crossing.event.item()
        else:
            assert crossing.time.item() == expected.first_step_above_095
            assert stats.persistence(cube).relapses.item() == expected.relapse_checkpoints


def test_a_log_extends_a_run_that_was_stored_with_other_digits(cli, save, store):
    widened = 0.30000001192092896
    store.add_history(
        {"epoch": [0], "test_acc": [widened]}, group="g", config="a", seed=0, partition=42, depth=1
    )
    cli("import --group g", save("a.csv", f"step,test_acc\n0,{widened}\n5,0.5\n"))
    assert store.cube().test_acc.values.ravel().tolist() == [widened, 0.5]


def test_a_file_that_is_stored_under_other_labels_is_asked_about_however_it_was_read(cli, save):
    cli("import --group g --config c --column train_acc=", save("a.csv", SLOW))
    with pytest.raises(GrokstoreError, match="--allow-copies"):
        cli("import a.csv --group g")
