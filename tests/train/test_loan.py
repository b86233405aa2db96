import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.mark.parametrize("failing", ["eager", "tests", "sanitizer", "benchmark", "routes"])
def test_only_a_wrong_eager_route_costs_a_loan_its_training(failing):
    loan = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "loan.py"))
    ran = []
    for name in loan["STAGES"]:
        loan["STAGES"][name] = lambda options, name=name: ran.append(name) or name != failing
    assert loan["run_stages"](SimpleNamespace(stage=None)) == [failing]
    assert ("train" in ran) == (failing != "eager")
