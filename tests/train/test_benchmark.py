"""The benchmark and the estimates: their checks and arithmetic, on small models. No test asserts a speed."""

import json
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from grokstore.cli import app
from grokstore.study import Config, Trajectory, paper
from grokstore.train import benchmark, cost, speed
from grokstore.train.pace import Pace
from grokstore.train.plan import make_plan

RUN = Trajectory(Config(), 1, 1, 1)


class InlinePool:
    def __init__(self, jobs, devices):
        pass

    call = fit = close = lambda *_: None
    capacity = processors = lambda _: 1

    def each(self, task, slots):
        return [task("cpu")]


@pytest.fixture
def command(monkeypatch):
    small = Config(modulus=11, width=16, heads=2, mlp_width=16)
    monkeypatch.setattr(benchmark, "LocalPool", InlinePool)
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    monkeypatch.setattr(benchmark, "SECONDS", 0.01)
    monkeypatch.setattr(benchmark, "_run", lambda config, depth: Trajectory(small, 1, 1, depth))
    return lambda *flags: CliRunner().invoke(app, ["benchmark", "--depth", "2", *flags])


def test_the_benchmark_checks_times_and_forecasts(command):
    result = command("--json")
    found = json.loads(result.stdout)
    assert result.exit_code == 0
    assert [check["passed"] for check in found["checks"]] == [True] * 6
    (timed,) = found["speeds"]
    assert (timed["depth"], timed["speed_up"]) == (2, timed["plain_ms"] / timed["together_ms"])
    assert [group["group"] for group in found["groups"]] == [*paper().groups, "all"]
    assert all(group["likely_seconds"] <= group["most_seconds"] for group in found["groups"])


def test_a_run_that_does_not_resume_fails_the_benchmark(command, monkeypatch):
    def forgetful(trajectory, engine, device, state, new=benchmark.tasks.new_learner):
        return new(trajectory, engine, device, state and {k: v * ("avg" not in k) for k, v in state.items()})

    monkeypatch.setattr(benchmark.tasks, "new_learner", forgetful)
    result = command()
    assert result.exit_code == 1
    assert "FAILED baseline, depth 1: resumes bit for bit" in result.stdout
    assert "ok     baseline, depth 1: repeats" in result.stdout


def test_jobs_go_in_turn_to_the_first_free_processor():
    assert [cost.makespan([1, 1, 1, 5], processors) for processors in (1, 2, 9)] == [8, 6, 5]


def test_the_time_left_follows_the_most_similar_run_that_was_timed():
    pace, deep = Pace(), replace(RUN, depth=4)
    pace.record(RUN, 100, 1.0)
    pace.record(RUN, 100, 3.0)
    pace.record(deep, 10, 5.0)
    assert pace.seconds_left([(RUN, 1000), (deep, 100)], 1) == pytest.approx(20 + 50)
    deeper = replace(RUN, depth=5)
    ratio = cost.epoch_flops(deeper) / cost.epoch_flops(deep)
    assert pace.seconds_left([(deeper, 100), (RUN, 1000)], 2) == pytest.approx(50 * ratio)


def test_the_estimate_adds_the_warm_up_once_and_each_runs_start(monkeypatch):
    def probe(pool, trajectory, engine, runs):
        timing = speed.Timing(cost.epoch_flops(trajectory), start=2.0, epoch=0.001)
        return SimpleNamespace(warm_up=7.0, timing=lambda spacing: timing)

    monkeypatch.setattr(speed, "Probe", probe)
    cells = [cell for cell in paper().groups["representation"].cells() if cell.labels.config == "baseline"]
    pool = SimpleNamespace(capacity=lambda: 2, processors=lambda: 2)
    estimates = speed.estimate_seconds(pool, make_plan(None, cells, math.inf).jobs, math.inf, "auto")
    assert estimates == pytest.approx([7 + 5 * (2 + 50)] * 2)
