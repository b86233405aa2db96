import os
import shutil
import signal
from pathlib import Path

import pytest

import grokstore
from grokstore.errors import StoreError


@pytest.fixture
def tally(faults):
    return faults.Tally()


def assert_sound(tally, at_least):
    assert tally.failures == []
    assert tally.lost == 0
    assert tally.tried >= at_least


@pytest.mark.parametrize("commit", ["add", "extend"])
def test_a_crash_at_every_write_leaves_the_old_or_the_new_store(faults, tally, path, commit):
    faults.replay(tally, path, faults.COMMITS[commit], faults.killed, write_every=3)
    assert_sound(tally, 15)


def test_dropped_and_torn_writes_lose_nothing(faults, tally, path):
    faults.replay(tally, path, faults.COMMITS["add"], lambda calls: faults.unplugged(calls, 5), write_every=5)
    assert_sound(tally, 25)


@pytest.mark.parametrize("version", [1, 2])
def test_a_crash_in_the_upgrade_from_an_older_format_loses_nothing(faults, tally, path, version):
    faults.upgrade(tally, path, version, 2, write_every=6)
    assert_sound(tally, 30)


def test_a_crash_during_recovery_loses_nothing(faults, tally, path):
    start = faults.interrupted_store(path)

    def states(calls):
        recovery = [i for i, call in enumerate(calls) if call.kind == "sync"][1] + 1
        return ((fault, kept, False) for fault, kept, _ in faults.unplugged(calls[:recovery], 3))

    faults.replay(tally, path, faults.COMMITS["add"], states, start=start, write_every=3)
    assert_sound(tally, 8)


@pytest.mark.parametrize("part", ["the journal", "fsync 1 of 3", "fsync 2 of 3", "fsync 3 of 3"])
def test_the_replay_fails_without(faults, tally, path, part):
    faults.sabotaged(tally, path, part, stop_early=True)
    assert tally.failures


def test_a_full_disk_leaves_the_file_byte_identical(faults, tally, path):
    faults.full_disk(tally, path, 8)
    assert_sound(tally, 8)


def test_an_io_error_at_any_call_is_reported_and_undone(faults, tally, path):
    faults.io_errors(tally, path)
    assert_sound(tally, 10)


def test_ctrl_c_at_any_call_waits_for_the_commit(faults, tally, path):
    faults.interrupts(tally, path)
    assert_sound(tally, 10)


@pytest.mark.parametrize(("number", "times"), [(signal.SIGKILL, 3), (signal.SIGTERM, 1)])
def test_a_killed_writer_keeps_what_it_committed(faults, tally, path, number, times):
    faults.kills(tally, path, number, times)
    assert_sound(tally, times)


def test_writers_that_race_beside_a_reader_all_arrive(faults, tally, path):
    faults.crowd(tally, path, 3, 5)
    assert_sound(tally, 15)
    assert [file.name for file in path.parent.iterdir()] == ["runs.h5"]


def test_reading_an_interrupted_commit_changes_nothing(faults, path):
    path.write_bytes(interrupted := faults.interrupted_store(path))
    assert faults.contents(path) == {0: 3, 1: 3, 2: 3}
    assert path.read_bytes() == interrupted


def test_creation_is_synced_before_it_has_a_name(faults, path):
    seen = []
    with faults.intercepted(lambda call: seen.append((call.kind, path.exists()))):
        grokstore.open(path, "a")
    named = seen.index(("sync", True))  # the folder's
    assert seen[named - 1] == ("sync", False)
    assert not any(exists for _, exists in seen[:named])


def test_a_crash_while_dropping_leaves_the_old_or_the_new_store(faults, path, tmp_path_factory):
    faults.new_store(path)
    copies = []

    def copy(call):
        copies.append(
            (call.kind, Path(shutil.copytree(path.parent, tmp_path_factory.mktemp("crash") / "it")))
        )

    with faults.intercepted(copy):
        grokstore.open(path, "a").drop(seed=1)
    found = [(kind, sorted(faults.contents(folder / "runs.h5"))) for kind, folder in copies[-4:]]
    assert found[-2:] == [("sync", [0, 1, 2]), ("sync", [0, 2])]
    assert len({(folder / "runs.h5").read_bytes() for _, folder in copies}) == 2
    crashed = copies[len(copies) // 2][1]
    assert sorted(os.listdir(crashed)) == ["runs.h5", "runs.h5.rewrite"]  # noqa: PTH208
    faults.add(crashed / "runs.h5", faults.make_run(7))
    assert [file.name for file in crashed.iterdir()] == ["runs.h5"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_while_creating_or_dropping_leaves_no_trace(faults, path, exists):
    before = {path: faults.new_store(path)} if exists else {}

    def full(call):
        raise OSError(28, "No space left on device")

    with faults.intercepted(full), pytest.raises(StoreError, match="disk is full"):
        grokstore.open(path, "a").drop(seed=1)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
