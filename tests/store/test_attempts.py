import shutil

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import grokstore
from grokstore.cli import app
from grokstore.errors import StoreError

RUN = {"group": "g", "config": "c", "seed": 1}


def train(store, model, epochs, horizon=100):
    with store.log_run(**RUN, horizon=horizon) as run:
        for epoch in epochs:
            run.log(epoch, gap=model)
            run.checkpoint(epoch, {"w": np.array([model, epoch])})
    return run.run_id


def gaps(store, key):
    return store.history(key).gap.to_dict()


def copy(store, name):
    return grokstore.open(shutil.copy(store.path, store.path.with_name(name)), "a")


@pytest.fixture
def restarted(store):
    """The ids of a run, and of its attempt with another model."""
    train(store, 1, [10, 20, 30])
    return train(store, 2, [10]), store.attempts().attempt_id[0]


def test_a_restart_from_scratch_keeps_the_attempt_out_of_the_cube(store, restarted):
    run_id, attempt = restarted
    assert store.cube().gap.squeeze().item() == 2 and store.checkpoint(run_id)["w"].tolist() == [2, 10]
    assert gaps(store, attempt) == {10: 1, 20: 1, 30: 1}
    assert store.checkpoint(attempt, 10)["w"].tolist() == [1, 10]
    (listed,) = store.attempts(seed=1).itertuples()
    assert (listed.run_id, listed.last_epoch, listed.checkpoints) == (run_id, 30, (10, 20, 30))
    assert store.manifest(attempt)["last_epoch"] == 30


def test_a_complete_run_that_is_reopened_from_epoch_0_is_kept(store):
    train(store, 1, [0, 20], horizon=20)
    assert gaps(store, train(store, 2, [0], horizon=40)) == {0: 2}
    assert store.attempts().status.tolist() == ["complete"]


def test_a_loop_that_repeats_its_checkpoints_values_keeps_that_checkpoint(store):
    run_id = train(store, 1, [10, 20])
    with store.log_run(**RUN) as run:
        run.log(10, gap=1)
    assert store.checkpoint(run_id)["w"].tolist() == [1, 10]


def test_restoring_swaps_the_run_and_its_attempt(store, restarted):
    run_id, attempt = restarted
    with store.log_run(**RUN), pytest.raises(StoreError, match="right now"):
        store.restore(attempt)
    assert store.restore(attempt) == run_id and gaps(store, run_id) == {10: 1, 20: 1, 30: 1}
    (other,) = store.attempts().attempt_id
    assert gaps(store, other) == {10: 2} and store.checkpoint(other)["w"].tolist() == [2, 10]
    with pytest.raises(StoreError, match="has no attempt"):
        store.restore(attempt)
    assert gaps(store, train(store, 1, [40])) == dict.fromkeys([10, 20, 30, 40], 1) and store.verify() == []


def test_attempts_and_runs_are_dropped_apart(store, restarted):
    run_id, attempt = restarted
    other = copy(store, "other.h5")
    assert store.drop(attempts=True) == [attempt] and store.attempts().empty and len(store.runs()) == 1
    assert other.drop(seed=1) == [run_id] and other.runs().empty
    assert other.checkpoint(other.restore(attempt))["w"].tolist() == [1, 30] and other.attempts().empty
    assert store.verify() == other.verify() == []


@pytest.mark.parametrize("into_the_backup", [False, True])
def test_a_backup_from_before_a_restart_merges_without_a_conflict(store, into_the_backup):
    train(store, 1, [10, 20])
    backup = copy(store, "backup.h5")
    train(store, 1, [30])
    run_id = train(store, 2, [10])
    target, source = (backup, store) if into_the_backup else (store, backup)
    for _ in range(2):
        target.merge(source)
        assert gaps(target, run_id) == {10: 2} and target.attempts().last_epoch.tolist() == [30]
    assert target.verify() == []


@pytest.mark.parametrize("into_the_backup", [False, True])
def test_a_backup_from_before_a_value_was_logged_over_merges(store, into_the_backup):
    with store.log_run(**RUN, horizon=100) as run:
        run.log(10, gap=1)
        run.checkpoint(10, {"w": np.ones(1)})
        backup = copy(store, "backup.h5")
        run.log(10, gap=2)
    target, source = (backup, store) if into_the_backup else (store, backup)
    assert target.merge(source).updated == into_the_backup and gaps(target, run.run_id) == {10: 2}


def test_another_run_is_a_conflict_though_it_logged_a_value_over(store, make_store):
    train(store, 1, [10])
    other = make_store("other")
    with other.log_run(**RUN, horizon=100) as run:
        run.log(10, gap=2)
        run.log(10, gap=3)
        run.checkpoint(10, {"w": np.array([1, 10])})
    with pytest.raises(StoreError, match="gap at epoch 10"):
        store.merge(other)


def test_a_slim_store_has_the_attempts_and_merging_it_costs_no_weights(store, tmp_path):
    train(store, 1, [10, 20])
    backup = copy(store, "backup.h5")
    run_id = train(store, 2, [20])
    store.export_slim(tmp_path / "slim.h5")
    slim = grokstore.open(tmp_path / "slim.h5")
    (attempt,) = slim.attempts().attempt_id
    assert gaps(slim, attempt) == {10: 1, 20: 1} and slim.verify() == []
    backup.merge(slim)
    assert backup.checkpoint(attempt, 20)["w"].tolist() == [1, 20]
    assert backup.checkpoint(run_id, 10)["w"].tolist() == [1, 10] and gaps(backup, run_id) == {10: 1, 20: 2}


def test_a_longer_history_that_is_merged_in_costs_a_logged_run_no_weights(store, make_store):
    run_id = train(store, 1, [10])
    other = make_store("other")
    other.add_history({"epoch": [10, 20], "gap": 1}, **RUN, partition=42, depth=1)
    assert store.merge(other).updated == 1 and gaps(store, run_id) == {10: 1, 20: 1}
    assert store.checkpoint(store.attempts().attempt_id[0])["w"].tolist() == [1, 10]


def test_verify_checks_attempts(store, restarted):
    with h5py.File(store.path, "r+") as file:
        file["attempts/named"][0] = 5
    (damage,) = store.verify()
    assert restarted[1] in damage.subject and (damage.part, damage.run_id) == ("history", None)
    store.drop(damaged=True)
    assert store.verify() == [] and len(store.runs()) == 1


def test_the_commands_list_restore_and_drop(store, restarted):
    def command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--store", str(store.path)], catch_exceptions=False)
        return result.stdout

    assert f"{restarted[1]}  g/c seed 1 partition 42 depth 1: unfinished at epoch 30" in command("attempts")
    assert "at epoch 30" in command("restore", restarted[1])
    assert "Kept their 1 abandoned attempt" in command("drop", "--seed", "1", "--yes")
    assert "Dropped 1 attempt" in command("drop", "--seed", "1", "--attempts", "--yes")
    assert command("attempts") == ""
