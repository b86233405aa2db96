import runpy
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def loan():
    """The script's own globals: `run_path` returns a copy."""
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "loan.py"))["main"].__globals__


@pytest.mark.parametrize("failing", ["eager", "tests", "sanitizer", "benchmark", "routes"])
def test_only_a_wrong_eager_route_costs_a_loan_its_training(loan, failing):
    ran = []
    for name in loan["STAGES"]:
        loan["STAGES"][name] = lambda options, name=name: ran.append(name) or name != failing
    assert loan["run_stages"](SimpleNamespace(stage=None)) == [failing]
    assert ("train" in ran) == (failing != "eager")


@pytest.mark.parametrize("succeeds", [True, False])
def test_runs_are_kept_while_they_train_and_after_it_however_it_ends(loan, tmp_path, succeeds):
    ended = []
    kept = threading.Event()

    def run(command, log):
        if str(command[1]).endswith("keep.py"):
            ended.append("keep")
            kept.set()
            return True
        if "--reuse-only" in command:
            ended.append("reuse")
            return True
        kept.wait(timeout=60)
        ended.append("train")
        return succeeds

    loan.update(run=run, KEEP_SECONDS=0.01)
    (tmp_path / "runs.h5").touch()
    options = SimpleNamespace(work=tmp_path, out=tmp_path, minutes=10, device="cuda", select=["--all"])
    assert loan["train"](options) == succeeds
    assert ended.index("keep") < ended.index("train")
    assert ended[-2:] == ["reuse", "keep"]
