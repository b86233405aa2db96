import sys
from types import SimpleNamespace

import h5py
import pytest
import typer
from typer.testing import CliRunner

from grokstore.cli import store as commands
from grokstore.errors import GrokstoreError


@pytest.fixture
def command():
    app = typer.Typer()
    for function in (commands.verify, commands.merge, commands.drop):
        app.command()(function)

    def call(store, *arguments, answer=None):
        result = CliRunner().invoke(app, [*map(str, arguments), "--store", str(store)], input=answer)
        assert isinstance(result.exception, GrokstoreError | SystemExit | None), result.exception
        return result

    return call


def test_verify_names_the_damage_and_drop_removes_it(command, make_store, make_run):
    store = make_store("runs", make_run("[/b]\x1b"), make_run(seed=2))
    sound = command(store.path, "verify")
    assert sound.exit_code == 0 and "2 runs; every hash holds" in sound.stdout and "3 of 3" in sound.stderr
    with h5py.File(store.path, "r+") as file:
        file["runs/metrics"][0, 0] = 1
    damaged = command(store.path, "verify")
    assert r"([/b]\x1b/c seed 1 partition 0 depth 1): history" in damaged.stdout
    assert damaged.exit_code == 1 and "drop --damaged" in str(damaged.exception)
    assert "Dropped 1 run." in command(store.path, "drop", "--damaged", "--yes").stdout
    assert command(store.path, "verify").exit_code == 0


@pytest.mark.parametrize("repeats", [True, False])
def test_replay_decides_the_exit_code(command, make_store, make_run, monkeypatch, repeats):
    module = SimpleNamespace(
        replay=lambda _, run_id, study: SimpleNamespace(repeats=repeats, message=f"of {run_id}")
    )
    monkeypatch.setitem(sys.modules, "grokstore.train.replay", module)
    store, run_id = make_store("runs", make_run()), make_run().labels.run_id
    result = command(store.path, "verify", "--replay", run_id)
    assert result.exit_code == (not repeats) and f"of {run_id}" in result.stdout
    assert "has no run 'x'" in str(command(store.path, "verify", "--replay", "x").exception)


def test_merge_creates_the_store_only_for_sources_that_exist(command, make_store, make_run, tmp_path):
    one, other = make_store("one", make_run()), make_store("other", make_run(noise=1))
    target = tmp_path / "new.h5"
    assert command(target, "merge", one.path, tmp_path / "typo.h5").exit_code == 1 and not target.exists()
    assert "1 run added" in command(target, "merge", one.path).stdout
    assert "Conflict" in str(command(target, "merge", other.path).exception)
    assert "Kept theirs for 1 run" in command(target, "merge", other.path, "--keep", "theirs").stdout


def test_drop_asks_first(command, make_store, make_run):
    store = make_store("runs", *(make_run(seed=seed) for seed in (1, 2, 3)))
    assert "Say what to drop" in str(command(store.path, "drop", "--yes").exception)
    for answer in ("n\n", "\n", ""):
        result = command(store.path, "drop", "--seed", 1, "--seed", 3, answer=answer)
        assert "g/c: 2 runs" in result.stderr and "Nothing was dropped" in str(result.exception)
    assert len(store.runs()) == 3
    assert command(store.path, "drop", "--seed", 1, "--seed", 3, answer="y\n").exit_code == 0
    assert store.runs().seed.tolist() == [2]


def test_merge_says_when_progress_waits_beside_the_other_store(command, make_store, make_run, tmp_path):
    shard = make_store("shard", make_run())
    (tmp_path / "shard.h5.work").mkdir()
    (tmp_path / "shard.h5.work" / "0123.safetensors").touch()
    assert "has progress on 1 run that" in command(tmp_path / "new.h5", "merge", shard.path).stderr
