"""A logged run whose process is ended, forks, or cannot reach its store."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import grokstore
from grokstore.errors import StoreError
from grokstore.store.logger import sigterm, writer

RUN = {"group": "g", "config": "c", "seed": 1}
PROGRAM = """
import sys, time, grokstore
with grokstore.open(sys.argv[1], "a").log_run(group="g", config="c", seed=1, horizon=30) as run:
    run.log(7, gap=1)
    print(flush=True)
    time.sleep(60)
"""


def state(store):
    return store.runs()[["status", "last_epoch"]].to_numpy().tolist()


def rescued(store):
    (file,) = store.path.parent.glob("*.rescue-*.h5")
    return file


@pytest.fixture
def own_handler(store):
    """The program's own handler, which notes how far the store is when it runs."""
    seen = []

    def handler(number, frame):
        seen.extend(store.runs().last_epoch)

    usual = signal.signal(signal.SIGTERM, handler)
    yield seen
    assert signal.signal(signal.SIGTERM, usual) is handler


def test_a_second_job_is_refused_and_sigterm_ends_the_first_after_a_commit(store):
    with subprocess.Popen([sys.executable, "-c", PROGRAM, store.path], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with pytest.raises(StoreError, match="Another job"), store.log_run(**RUN):
            pass
        job.terminate()
    assert job.returncode == -signal.SIGTERM and state(store) == [["unfinished", 7]]
    assert list(store.path.parent.iterdir()) == [store.path]
    with store.log_run(**RUN) as run:
        assert run.last_epoch == 7


def test_the_programs_own_handler_runs_after_the_commit(store, own_handler):
    with store.log_run(**RUN) as run:
        run.log(7, gap=1)
        signal.raise_signal(signal.SIGTERM)
        run.log(8, gap=1)
    assert own_handler == [7] and state(store) == [["unfinished", 8]]


def test_a_handler_that_is_set_inside_the_block_may_call_the_one_before(store):
    seen = []
    with store.log_run(**RUN) as run:
        before = signal.signal(signal.SIGTERM, lambda *call: seen.append((state(store), before(*call))))
        run.log(7, gap=1)
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert seen == [([["unfinished", 7]], None)]


def test_a_handler_that_is_set_between_two_rows_runs_after_the_commit(store):
    seen = []
    with store.log_run(**RUN) as run:
        run.log(1, gap=1)
        signal.signal(signal.SIGTERM, lambda *call: seen.append(state(store)))
        run.log(2, gap=1)
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert seen == [[["unfinished", 2]]]


def test_a_run_that_no_handler_protects_is_committed_sooner(store, monkeypatch):
    monkeypatch.setattr(writer, "INTERVAL", 3_600)
    monkeypatch.setattr(writer, "EXPOSED_INTERVAL", 0.01)

    def train():
        with store.log_run(**RUN) as run:
            run.log(7, gap=1)
            for _ in range(500):
                if state(store) == [["unfinished", 7]]:
                    return True
                time.sleep(0.02)

    with ThreadPoolExecutor() as pool:
        assert pool.submit(train).result()


def test_sigterm_waits_while_the_loop_itself_has_the_store(store, own_handler):
    with store.log_run(**RUN) as run:
        run.log(7, gap=1)
        with store.transaction():
            signal.raise_signal(signal.SIGTERM)
        assert own_handler == [7]
        run.log(8, gap=1)
        with grokstore.store.schema.session.reading(store.path):
            signal.raise_signal(signal.SIGTERM)
        while len(own_handler) < 2:
            time.sleep(0.01)
    assert own_handler == [7, 8]


def test_sigterm_does_not_wait_long_for_a_lock(store, own_handler, monkeypatch, capsys):
    monkeypatch.setattr(sigterm, "PATIENCE", 0.05)
    with store.log_run(**RUN) as run, h5py.File(store.path):
        run.log(7, gap=1)
        signal.raise_signal(signal.SIGTERM)
        assert state(grokstore.open(rescued(store))) == [["unfinished", 7]]
    assert str(rescued(store)) in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["locked", "deleted"])
def test_a_failed_last_commit_leaves_a_rescue_file_that_merges(store, monkeypatch, fault):
    monkeypatch.setenv("GROKSTORE_LOCK_TIMEOUT", "0")
    with pytest.raises(StoreError, match="grokstore merge") as refusal, store.log_run(**RUN) as run:
        for epoch in range(1, 4_201):
            run.log(epoch, gap=epoch)
            if epoch == 2_100:
                run.checkpoint(epoch, {"w": np.ones(3)})
                run.log(epoch, joins=1)
        viewer = h5py.File(store.path) if fault == "locked" else store.path.unlink()
    if viewer:
        viewer.close()
    assert str(rescued(store)) in str(refusal.value)
    store = grokstore.open(store.path, "a")
    store.merge(rescued(store))
    assert store.history(run.run_id).gap.tolist() == list(range(1, 4_201))
    assert state(store) == [["complete", 4_200]] and store.checkpoint(run.run_id)["w"].sum() == 3
    assert store.verify() == []


@pytest.mark.parametrize("last", [1, 50])
@pytest.mark.parametrize("weights", [1, 2])
def test_a_rescue_that_wrote_over_the_last_commit_merges(store, monkeypatch, last, weights):
    monkeypatch.setenv("GROKSTORE_LOCK_TIMEOUT", "0")
    with pytest.raises(StoreError, match="grokstore merge"), store.log_run(**RUN, horizon=100) as run:
        run.log(1, gap=1)
        run.checkpoint(1, {"w": np.array(1)})
        viewer = h5py.File(store.path)
        run.log(1, gap=2)
        if weights == 2:
            with pytest.raises(StoreError):
                run.checkpoint(1, {"w": np.array(2)})
        run.log(last, other=3)
    viewer.close()
    assert store.merge(rescued(store)).updated == 1 and store.merge(rescued(store)).unchanged == 1
    assert store.history(run.run_id).gap[1] == 2 and store.history(run.run_id).other[last] == 3
    assert store.replaced_values(run.run_id).to_numpy().tolist() == [[1, "gap", 1]]
    assert store.checkpoint(run.run_id, 1)["w"] == weights and store.verify() == []
    assert [store.checkpoint(key)["w"] for key in store.attempts().attempt_id] == [1] * (weights - 1)


def test_weights_that_could_not_be_committed_are_rescued_even_from_a_ruined_store(store):
    with pytest.raises(StoreError, match="is safe in"), store.log_run(**RUN) as run:
        run.log(1, gap=1)
        store.path.write_bytes(b"something else")
        run.checkpoint(2, {"w": np.ones(3)})
    found = grokstore.open(rescued(store))
    assert found.cube().gap.sum() == 1 and found.checkpoint(run.run_id)["w"].sum() == 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_cannot_log_and_leaves_the_run_alone(store):
    with store.log_run(**RUN, horizon=2) as run:
        run.log(1, gap=1)
        child = os.fork()
        if not child:
            try:
                run.log(2, gap=5)
            except StoreError as error:
                run.__exit__(None, None, None)
                os._exit(0 if "forked child" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        with pytest.raises(StoreError, match="Another job"), store.log_run(**RUN):
            pass
        run.log(2, gap=2)
    assert store.cube().gap.sum() == 3
