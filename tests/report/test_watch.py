import json
import time

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import grokstore
from grokstore.cli import app
from grokstore.report import watch
from grokstore.runs import History
from grokstore.store import in_flight
from grokstore.store.disk.claims import Claim
from grokstore.store.disk.transaction import work_folder
from grokstore.study import Labels


@pytest.fixture
def status(tmp_path, monkeypatch):
    """What the command prints before a Ctrl-C."""

    def once(store):
        yield in_flight.runs_in_flight(store)
        raise KeyboardInterrupt

    def call(*flags):
        result = CliRunner().invoke(app, ["status", "--watch", *flags], catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    monkeypatch.setattr(watch, "_polled", once)
    monkeypatch.setattr(in_flight, "INTERVAL", 0.01)
    monkeypatch.chdir(tmp_path)
    return call


def test_a_logged_run_is_shown_before_its_commit_and_while_the_store_is_locked(status):
    assert "No run is training" in status()
    store = grokstore.open("runs.h5", "a")
    with store.log_run(group="[b]g", config="c\x1b", seed=1, horizon=2_000) as run:
        run.log(1, test_acc=0.0)
        run.log(1_200, train_acc=1.0, test_acc=0.96)
        with h5py.File(store.path, "r+"):
            while not any(shown["epoch"] == 1_200 for shown in json.loads(status("--json"))):
                time.sleep(0.01)
            row = status().splitlines()[-1].split()
    assert row[:7] == [r"[b]g/c\x1b", "seed", "1", "1,200/2,000", "100.0%", "96.0%", "▁" * 11 + "█"]
    assert "No run is training" in status() and not work_folder(store.path).exists()


def test_the_time_left_follows_the_speed_and_a_killed_job_is_not_shown(status, monkeypatch, tmp_path):
    claim = Claim.take(work_folder("runs.h5"), "name")
    monkeypatch.setattr(in_flight, "INTERVAL", 0)
    reporter = in_flight.Reporter(claim.path, Labels("g", "c", 1, 42, 1), 10_200, may_stop_early=True)
    now = time.time()
    for seconds_ago, epoch in ((500, 0), (60, 100), (0, 200)):  # loading is slow, and does not count
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda seconds_ago=seconds_ago: now - seconds_ago)
            reporter.report(epoch, History.of({}))
    assert "max 1.7 hours" in status()
    monkeypatch.setenv("COLUMNS", "40")
    assert status().splitlines()[1:] == ["g/c seed 1", "  200/10,200  max 1.7 hours"]
    (file,) = tmp_path.glob("*.work/*.heartbeat")
    content = file.read_bytes()
    claim.release()
    file.parent.mkdir()
    file.write_bytes(content)
    assert "No run is training" in status()


def test_the_curve_of_a_long_run_stays_small_and_keeps_its_start(status, tmp_path):
    claim = Claim.take(work_folder("runs.h5"), "name")
    reporter = in_flight.Reporter(claim.path, Labels("g", "c", 1, 42, 1), None)
    for start in range(0, 12_000, 1_000):
        rows = {int(epoch): {"test_acc": float(epoch > 6_000)} for epoch in start + np.arange(1, 1_001)}
        time.sleep(in_flight.INTERVAL)
        reporter.report(start + 1_000, History.of(rows))
    (shown,) = in_flight.runs_in_flight(tmp_path / "runs.h5")
    claim.release()
    assert len(shown.curve) <= in_flight.CURVE_POINTS and watch.sparkline(shown.curve) == "▁" * 6 + "█" * 6
