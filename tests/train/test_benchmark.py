"""The benchmark's checks and arithmetic, on small models. No test asserts a speed."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from grokstore.cli import app
from grokstore.nn.faults import CaptureError
from grokstore.study import Config, Trajectory, paper
from grokstore.train import benchmark
from grokstore.train.trajectory import loop
from grokstore.train.trajectory.work import Timing

SMALL = Config(modulus=11, width=16, heads=2, mlp_width=16)


@pytest.fixture
def command(monkeypatch, pool):
    pool.call = lambda *_: None
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    monkeypatch.setattr(benchmark, "SECONDS", 0.01)
    monkeypatch.setattr(benchmark, "_run", lambda config, depth: Trajectory(SMALL, 1, 1, depth))
    monkeypatch.setattr(benchmark.tasks, "product_rate", lambda device: 1e9)
    return lambda *flags: CliRunner().invoke(app, ["benchmark", "--depth", "2", *flags])


def test_the_benchmark_reports_what_known_times_amount_to(command, monkeypatch):
    timing = Timing(updates=10, update_seconds=0.01, evaluations=1, evaluation_seconds=0.2)
    advance = loop.advance
    monkeypatch.setattr(loop, "advance", lambda work: replace(advance(work), timing=timing))
    monkeypatch.setattr(benchmark.tasks, "plain_epoch_seconds", lambda *_: 0.01)
    result = command("--json")
    found = json.loads(result.stdout)
    assert result.exit_code == 0
    assert [check["passed"] for check in found["checks"]] == [True] * 6
    (timed,) = found["speeds"]
    # An update of 1 ms, and an evaluation of 200 ms in every 200 epochs, against 10 ms.
    assert (timed["together_ms"], timed["speed_up"]) == pytest.approx((2, 5))
    # 36 examples, each through 3 + 6 + 2 + 2 matrices of 16 × 16 and the readout, at 6 FLOP a weight.
    assert timed["product_share"] == pytest.approx(6 * 36 * (13 * 256 + 16 * 11) / 1e-3 / 1e9)
    assert [group["group"] for group in found["groups"]] == [*paper().groups, "all"]
    assert all(group["likely_seconds"] <= group["most_seconds"] for group in found["groups"])


def test_the_baseline_keeps_freed_memory_as_our_workers_do(monkeypatch):
    calls = []
    monkeypatch.setattr(benchmark.devices, "keep_freed_memory", lambda: calls.append("kept"))
    benchmark.tasks.plain_epoch.__wrapped__(Trajectory(SMALL, 1, 1, 1), "cpu")
    assert calls == ["kept"]


def test_a_run_that_does_not_resume_fails_the_benchmark(command, monkeypatch):
    def forgetful(trajectory, engine, device, state, graphs, new=benchmark.tasks.Learner):
        return new(trajectory, engine, device, state and {k: v * ("avg" not in k) for k, v in state.items()})

    monkeypatch.setattr(benchmark.tasks, "Learner", forgetful)
    result = command()
    assert result.exit_code == 1
    assert "FAILED baseline, depth 1: resumes bit for bit" in result.stdout
    assert "ok     baseline, depth 1: repeats" in result.stdout
    assert "of the core's fastest float32 product, 1 GFLOP/s" in result.stdout


def test_a_failed_capture_is_reported_and_the_eager_route_still_timed(command, monkeypatch):
    def without_graphs(*arguments, graphs, new=benchmark.tasks.Learner):
        if graphs:
            raise CaptureError("not permitted", out_of_memory=False)
        return new(*arguments)

    monkeypatch.setattr(benchmark.tasks, "Learner", without_graphs)
    found = json.loads(command("--json").stdout)
    failed = [check["claim"] for check in found["checks"] if not check["passed"]]
    assert failed == ["the capture of a CUDA graph failed: not permitted"]
    assert len(found["speeds"]) == 1
