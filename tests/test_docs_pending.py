"""What the manual says of the runs in `pending/` is what those runs show."""

from pathlib import Path

import pytest

import grokstore
from grokstore import stats
from grokstore.paper.compare.verdicts import Verdict, judge
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.render.document import split_remark
from grokstore.report.results import Results

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = grokstore.open(tmp_path_factory.mktemp("paper") / "runs.h5", "a")
    store.merge(grokstore.example().path, *sorted(ROOT.glob("pending/*.slim.h5")))
    return store


@pytest.fixture(scope="module")
def judged(store):
    numbers, _ = judge(PaperQuantities(Results(store)))
    return numbers


@pytest.mark.parametrize(
    ("config", "measure"),
    [
        ("layernorm", "best acc."),
        ("rmsnorm", "best acc."),
        ("no-norm", "best acc."),
        ("fourier-no-decay", "best acc."),
        ("fourier-decay", "epoch"),
        ("scale-100", "epoch"),
        ("sub-113", "best acc."),
        ("soft-100", "best acc."),
    ],
)
def test_the_one_layer_rows(judged, config, measure):
    row = {item.finding.measure: item for item in judged if item.finding.published.row.config == config}
    count, mean = row["crossings"].finding, row[measure].finding
    ours = [split_remark(finding.ours)[0] for finding in (count, mean)]
    cells = [f"`{config}`", ours[0], count.theirs, measure, ours[1], mean.theirs]
    assert f"| {' | '.join(cells)} |" in (ROOT / "docs" / "replication.md").read_text("utf-8")
    assert abs(mean.sample.mean - mean.published.value) < mean.published.sd
    assert {item.verdict for item in row.values()} == {Verdict.NOT_ENOUGH}


@pytest.mark.parametrize("seed", [42, 137])
def test_the_three_layer_rows(store, seed):
    run = store.cube(group="depth", config="baseline", depth=3, seed=seed).squeeze()
    crossing = stats.first_crossing(run).time.item()
    best = run.test_acc.max().item()
    last = run.test_acc.sel(epoch=50_000).item()
    row = f"| Seed {seed} | {crossing:,.0f} | {best:.1%} | {last:.1%} |"
    assert row in (ROOT / "docs" / "replication.md").read_text("utf-8")
    assert stats.persistence(run).relapsed == 1
