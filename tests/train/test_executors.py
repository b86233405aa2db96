"""Real worker processes. Slots on a "card" are threads of one process, which needs no card to test."""

import contextlib
import operator
import os
import threading
from dataclasses import replace
from functools import partial

import psutil
import pytest

from grokstore.errors import GrokstoreError
from grokstore.nn.engines.base import bytes_on_card
from grokstore.study import Config, Trajectory
from grokstore.train.execution.executors import local
from grokstore.train.execution.executors.local import LocalExecutor


def test_runs_that_share_a_process_get_the_bits_that_they_get_alone(lab, pool, monkeypatch):
    class SharingPool(LocalExecutor):
        slice_seconds = 0.02

        def __init__(self, jobs, devices):
            super().__init__(4, ["cuda:0"])

        def device(self, slot):
            return "cpu"

    lab.groups('[groups.g]\nconfigs = ["slow", "quick", "wild"]\ndepths = [1, 2]\nhorizon = 60')
    lab.train("alone.h5")
    monkeypatch.setattr(local, "LocalExecutor", SharingPool)
    lab.train()
    assert lab.results() == lab.results("alone.h5")


def test_a_worker_that_raised_is_replaced_once_its_other_slots_have_answered(lab):
    pipe = lab.folder / "pipe"
    os.mkfifo(pipe)
    with contextlib.closing(LocalExecutor(2, ["cuda:0"])) as pool:
        first = pool.call(0, os.getpid).result()
        assert pool.call(1, os.getpid).result() == first
        assert pool.call(0, threading.get_ident).result() != pool.call(1, threading.get_ident).result()
        waiting = pool.call(1, pipe.read_text)
        with pytest.raises(ZeroDivisionError):
            pool.call(0, partial(operator.truediv, 1, 0)).result()
        second = pool.call(0, os.getpid).result()
        pipe.write_text("kept")
        assert waiting.result() == "kept"
        assert pool.call(1, os.getpid).result() == second != first
        assert not psutil.pid_exists(first)


@pytest.mark.parametrize(
    ("jobs", "room", "capacity"), [(None, 0.5, 2), (None, 3.5, 6), (None, 99, 24), (7, 1, 7)]
)
def test_runs_at_once_follow_the_fullest_cards_memory(monkeypatch, jobs, room, capacity):
    deep = Trajectory(Config(), 1, 1, 16)
    need = bytes_on_card(deep.config, deep.depth)
    monkeypatch.setattr(LocalExecutor, "in_each_slot", lambda *_: [100 * need, int(room * need)])
    pool = LocalExecutor(jobs, ["cuda:0", "cuda:1"])
    pool.fit([replace(deep, depth=1), deep])
    assert (pool.capacity(), pool.processors()) == (capacity, 2)
    assert [pool.device(slot) for slot in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize(
    ("jobs", "gigabytes", "capacity"), [(None, 1, 1), (None, 8, 7), (None, 256, 16), (12, 8, 12)]
)
def test_runs_at_once_follow_the_machines_memory(monkeypatch, jobs, gigabytes, capacity):
    machine = {"SC_PHYS_PAGES": gigabytes * 2**18, "SC_PAGE_SIZE": 4096}
    monkeypatch.setattr(os, "sysconf", machine.get)
    monkeypatch.setattr(local, "usable_cores", lambda: 16)
    assert LocalExecutor(jobs, ["cpu"]).capacity() == capacity


def test_more_jobs_than_streams_are_refused():
    with pytest.raises(GrokstoreError, match="at most 32 runs can share a card"):
        LocalExecutor(33, ["cuda:0"])
