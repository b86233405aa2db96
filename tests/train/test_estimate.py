"""The estimate of a dry run and the time left while training, on a machine whose speeds are made up."""

import math
import re
from dataclasses import replace

import pytest

from grokstore.study import Config, Trajectory, paper
from grokstore.train.planning import cost
from grokstore.train.planning.pace import Pace, makespan
from grokstore.train.planning.plan import make_plan
from grokstore.train.trajectory import loop
from grokstore.train.trajectory.work import Timing


def test_jobs_go_in_turn_to_the_first_free_processor():
    assert [makespan([1, 1, 1, 5], processors) for processors in (1, 2, 9)] == [8, 6, 5]


@pytest.mark.parametrize("depth", [2, 3, 16])
def test_the_arithmetic_of_the_papers_models(depth):
    gigaflops = cost.epoch_flops(Trajectory(Config(), 1, 1, depth)) / 1e9
    assert gigaflops == pytest.approx(10.9 + 13.55 * (depth - 2), rel=0.005)


def test_a_run_costs_its_start_its_updates_and_its_evaluations():
    cells = [cell for cell in paper().groups["representation"].cells() if cell.labels.config == "baseline"]
    jobs = make_plan(None, cells, math.inf).jobs
    pace = Pace()
    pace.record(jobs[0].trajectory, Timing(1, 2.0, 100, 0.05, 1, 0.04))
    pace.record(jobs[0].trajectory, Timing(0, 0.0, 100, 0.30, 1, 0.08), sharing=2)
    one_run = 2 + 50_000 * 0.001 + 250 * 0.04
    assert pace.estimate(jobs, math.inf, 2) == pytest.approx((5 * one_run, 5 * one_run))


def test_the_dry_run_and_the_first_progress_line_agree_though_the_deep_runs_have_not_started(
    lab, pool, monkeypatch, capsys
):
    def timed(work, advance=loop.advance):
        """A deep model takes twenty times as long for its arithmetic as one of a single layer."""
        slowness = 1e-7 if work.trajectory.depth == 1 else 2e-6
        progress = advance(work)
        if work.trajectory.depth == 1 and work.epoch > 500:
            raise KeyboardInterrupt
        return replace(progress, timing=Timing(0, 0.0, 1, slowness * cost.epoch_flops(work.trajectory)))

    monkeypatch.setattr(loop, "advance", timed)
    monkeypatch.setattr("grokstore.train.execution.forecast._EVERY_SECONDS", 0)
    pool.capacity = pool.processors = lambda: 1
    lab.groups('[groups.g]\nconfigs = ["slow"]\nseeds = [1]\ndepths = [1, 2, 8, 16]\nhorizon = 2_000')
    per_epoch = [
        cost.epoch_flops(Trajectory(Config(modulus=11, width=16, mlp_width=16), 1, 1, depth))
        for depth in (1, 2, 8, 16)
    ]
    hours = 2_000 * (1e-7 * per_epoch[0] + 2e-6 * sum(per_epoch[1:])) / 3_600

    ahead = re.search(r"about ([\d.]+) hours", lab.train(dry_run=True).message)
    with pytest.raises(KeyboardInterrupt):
        lab.train()
    during = re.search(r"About (.*) left", capsys.readouterr().err)
    assert float(ahead[1]) == pytest.approx(hours, rel=0.02)
    assert during[1] == f"{ahead[1]} hours"
    assert lab.open().runs().depth.tolist() == [1]  # a probe leaves nothing


def test_runs_that_diverge_at_once_get_no_estimate(lab, pool):
    lab.groups('[configs.nan]\nbase = "slow"\ninit_scale = 1e30\n[groups.g]\nconfigs = ["nan"]')
    assert "There is no estimate" in lab.train(dry_run=True).message
