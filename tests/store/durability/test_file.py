import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grokstore
from grokstore.errors import StoreError
from grokstore.store.disk import journal, locks
from grokstore.store.disk.transaction import reading, rewriting, work_folder, writing


def fill(file):
    file["first"] = np.arange(3000)


def names(path):
    with reading(path) as file:
        return sorted(file)


def put(path, name):
    with writing(path) as file:
        file[name] = np.arange(2000)


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@pytest.fixture
def made(path, monkeypatch):
    monkeypatch.setenv("GROKSTORE_LOCK_TIMEOUT", "20")
    with writing(path, create=fill):
        return path


def test_a_commit_is_ordinary_hdf5_with_nothing_beside_it(made):
    put(made, "second")
    with h5py.File(made) as file:
        assert file["second"][-1] == 1999
        assert file.id.get_filesize() == made.stat().st_size
    assert list(made.parent.iterdir()) == [made]


def test_an_exception_leaves_the_same_bytes(made):
    before = made.read_bytes()
    with pytest.raises(ZeroDivisionError), writing(made) as file:
        file["first"][:] = 0
        file["large"] = np.ones(100_000)
        file.flush()
        raise ZeroDivisionError
    assert made.read_bytes() == before


def test_a_commit_may_shrink_the_file(made):
    with writing(made) as file:
        file["large"] = np.ones(100_000)
    with writing(made) as file:
        del file["large"]
    assert made.stat().st_size < 100_000
    assert names(made) == ["first"]


@given(
    st.integers(0, 9000),
    st.lists(st.tuples(st.integers(0, 14_000), st.integers(1, 6000), st.integers(1, 255)), max_size=6),
)
def test_the_overlay_acts_like_a_file(tmp_path_factory, committed, writes):
    path = tmp_path_factory.getbasetemp() / "overlay"
    model = bytearray(start := bytes(i % 251 for i in range(committed)))
    path.write_bytes(start)
    with path.open("r+b", buffering=0) as file:
        overlay = journal.Overlay(file.fileno(), "overlay", committed)
        for offset, length, byte in writes:
            model += bytes(max(0, offset - len(model)))
            model[offset : offset + length] = bytes([byte]) * length
            overlay.seek(offset)
            overlay.write(bytes([byte]) * length)
        assert overlay.seek(0, os.SEEK_END) == len(model)
        overlay.seek(0)
        assert overlay.read(len(model)) == model
        assert path.read_bytes()[:committed] == start
        overlay.commit()
    assert path.read_bytes() == model


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"step,test_acc\n", "not an HDF5 file"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data[:30], "truncated"),
        (lambda data: data[:-1], "truncated: it has"),
        (lambda data: data[:8] + b"\x09" + data[9:], "damaged"),
        (lambda data: data[:29] + b"\x01" + data[30:], "damaged"),  # claims to end earlier than it does
    ],
)
@pytest.mark.parametrize("enter", [reading, rewriting, lambda path: writing(path, create=fill)])
def test_a_bad_file_is_named_for_what_it_is_and_left_alone(made, spoil, message, enter):
    made.write_bytes(data := spoil(made.read_bytes()))
    with pytest.raises(StoreError, match=message), enter(made):
        pass
    assert made.read_bytes() == data
    assert list(made.parent.iterdir()) == [made]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_foreign_hdf5_file_keeps_every_byte(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        fill(file)
    path.write_bytes(data := path.read_bytes() + b"someone's trailer")
    with pytest.raises(StoreError, match="not a grokstore store"):
        grokstore.open(path, "a")
    with pytest.raises((KeyError, StoreError)), writing(path) as file:  # HDF5 1.14 refuses to open "latest"
        file["runs"]
    assert path.read_bytes() == data


def test_what_is_not_a_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent.h5", "does not exist"), (".", "a directory"), ("pipe", "pipe")]:
        for enter in (reading, writing):
            with pytest.raises(StoreError, match=message), enter(tmp_path / name):
                pass
    with (
        pytest.raises(StoreError, match=r"folder .* does not exist"),
        writing(tmp_path / "a/b.h5", create=fill),
    ):
        pass


def test_a_read_only_store_is_read_and_not_written(made, monkeypatch):
    real = os.open

    def read_only(path, flags, *args):  # permissions would not bind root
        if flags & (os.O_RDWR | os.O_WRONLY | os.O_CREAT):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *args)

    monkeypatch.setattr(os, "open", read_only)
    assert names(made) == ["first"]
    with pytest.raises(StoreError, match="read-only"):
        put(made, "second")


def test_a_link_leads_to_the_same_store_and_stays_a_link(made):
    link = made.with_name("link.h5")
    link.symlink_to(made)
    made.chmod(0o640)
    with rewriting(link) as (old, new):
        old.copy("first", new, "kept")
    assert link.is_symlink()
    assert names(made) == ["kept"]
    assert made.stat().st_mode & 0o777 == 0o640
    assert work_folder(link) == made.with_name("runs.h5.work")


def test_a_writer_that_waited_through_a_rewrite_writes_the_new_file(made):
    with ThreadPoolExecutor(1) as pool:
        with rewriting(made) as (_, new):
            waiting = pool.submit(put, made, "second")
            new["kept"] = 1
            time.sleep(0.05)
        waiting.result()
    assert names(made) == ["kept", "second"]


def test_a_store_is_created_where_there_are_no_hard_links(path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with writing(path, create=fill):
        pass
    assert names(path) == ["first"]
    assert list(path.parent.iterdir()) == [path]


def test_the_loser_of_a_race_to_create_joins_the_winner(path):
    def slow(file):
        with writing(path, create=fill):
            file["loser"] = 1

    with writing(path, create=slow) as file:
        file["second"] = 1
    assert names(path) == ["first", "second"]


def test_readers_in_this_process_do_not_wait_for_a_transaction(made):
    with writing(made) as file:
        file["first"][0] = 7
        file["second"] = np.ones(50_000)
        file.flush()
        assert names(made) == ["first", "second"]
        assert in_thread(names, made) == ["first"]
    assert in_thread(names, made) == ["first", "second"]


def test_a_commit_waits_for_a_reader_in_another_thread(made):
    inside = threading.Event()

    def read_slowly():
        with reading(made) as file:
            inside.set()
            time.sleep(0.1)
            return file["first"][1500]

    with ThreadPoolExecutor(1) as pool:
        with writing(made) as file:
            file["first"][:] = 0
            reader = pool.submit(read_slowly)
            inside.wait()
        assert reader.result() == 1500


def test_readers_that_always_overlap_do_not_starve_a_writer(made, monkeypatch):
    monkeypatch.setenv("GROKSTORE_LOCK_TIMEOUT", "10")
    done, reading_now = threading.Event(), threading.Event()

    def read_on(start):
        time.sleep(start)
        while not done.is_set():
            with reading(made):
                reading_now.set()
                time.sleep(0.04)

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read_on, i / 100) for i in range(4)]
        try:
            reading_now.wait()
            put(made, "second")
        finally:
            done.set()
        assert [reader.result() for reader in readers] == [None] * 4
    assert names(made) == ["first", "second"]


def test_threads_write_one_at_a_time(made):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: (put(made, str(i)), names(made)), range(12)))
    assert len(names(made)) == 13


def test_a_nested_transaction_joins_and_its_failure_spoils_the_whole(made):
    with writing(made):
        put(made, "second")
    with pytest.raises(StoreError, match="a step in it failed"), writing(made):
        put(made, "third")
        with pytest.raises((OSError, ValueError)):
            put(made, "third")
    assert names(made) == ["first", "second"]


def test_what_would_wait_for_itself_is_refused(made):
    with reading(made), pytest.raises(StoreError, match="this thread"):
        put(made, "second")
    with writing(made), pytest.raises(StoreError, match="inside a transaction"), rewriting(made):
        pass


def test_a_long_wait_is_announced_and_ends(made, monkeypatch, capsys):
    monkeypatch.setattr(locks, "NOTICE_AFTER", 0)
    monkeypatch.setenv("GROKSTORE_LOCK_TIMEOUT", "0.2")
    with made.open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_SH)
        assert names(made) == ["first"]
        with pytest.raises(StoreError, match="still locked"):
            put(made, "second")
    assert capsys.readouterr().err.count("Waiting for") == 1


def test_without_locks_reading_says_so_and_writing_is_refused(made, monkeypatch, capsys):
    def no_locks(*args):
        raise OSError(errno.ENOLCK, "No locks available")

    before = made.read_bytes()
    monkeypatch.setattr(fcntl, "flock", no_locks)
    assert names(made) == ["first"]
    assert "without a lock" in capsys.readouterr().err
    for path in (made, made.with_name("new.h5")):
        with pytest.raises(StoreError, match="gives no locks"), writing(path, create=fill):
            pass
    assert {file: file.read_bytes() for file in made.parent.iterdir()} == {made: before}


def test_another_platform_is_refused(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="Linux or macOS"):
        patch.setattr(os, "name", "nt")
        locks.require_platform()


def test_macos_flushes_the_drive(monkeypatch):
    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda *args: calls.append(args))
    journal.sync(9)
    assert calls == [(9, 51)]


@pytest.mark.parametrize(("presses", "kept"), [(1, ["first", "second"]), (2, ["first"])])
def test_one_ctrl_c_waits_for_the_commit_and_a_second_abandons_it(made, presses, kept):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), writing(made) as file:
            file["second"] = 1
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, usual)
    assert names(made) == kept


@pytest.mark.parametrize("setting", ["FALSE", "0", "TRUE", "BEST_EFFORT", "false"])
def test_writing_warns_exactly_when_hdf5_takes_no_lock(path, monkeypatch, capsys, setting):
    with writing(path, create=fill):
        pass
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", setting)
    with reading(path):
        opener = [sys.executable, "-c", "import h5py, sys; h5py.File(sys.argv[1], 'r+')", path]
        unlocked = subprocess.run(opener, capture_output=True).returncode == 0
    assert unlocked == (setting in ("FALSE", "0")) and not capsys.readouterr().err
    put(path, "second")
    put(path, "third")
    assert capsys.readouterr().err.count("HDF5_USE_FILE_LOCKING is off") == unlocked
