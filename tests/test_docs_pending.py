"""What the manual says of the runs in `pending/` is what those runs show."""

from pathlib import Path

import pytest
import xarray as xr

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
    store.merge(grokstore.example().path, *sorted(ROOT.glob("pending/*.h5")))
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


def test_the_other_norms_are_at_their_best_at_the_horizon(store):
    runs = stats.outcomes(store.cube(group="normalization", config=["layernorm", "rmsnorm"]))
    assert len(runs) == 6
    assert (runs.best == runs.final).all()


def three_layers(store, config, seed):
    return store.cube(group="depth", config=config, depth=3, seed=seed).squeeze()


def three_layer_row(store, config, seed):
    run = three_layers(store, config, seed)
    accuracy = run.test_acc.dropna("epoch")
    crossing = stats.first_crossing(run)
    cells = [
        f"`{config}`",
        str(seed),
        f"{crossing.time.item():,.0f}" if crossing.event else "none",
        f"{accuracy.max().item():.1%}",
        f"{accuracy.epoch[-1].item():,}",
        f"{accuracy[-1].item():.1%}",
    ]
    return f"| {' | '.join(cells)} |"


def test_the_table_has_every_finished_run_at_three_layers(store):
    runs = store.runs().query("group == 'depth' and depth == 3 and status != 'unfinished'")
    rows = [three_layer_row(store, *run) for run in sorted(zip(runs.config, runs.seed, strict=True))]
    table = "\n".join(["--:|", *rows, "\n"])
    assert table in (ROOT / "docs" / "replication.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("config", "seed", "crossing"),
    [
        ("baseline", 42, 13_400),
        ("baseline", 137, 9_200),
        ("baseline", 256, 9_000),
        ("baseline", 314, 13_800),
        ("sphere-fourier", 42, 5_400),
    ],
)
def test_the_relapses_at_three_layers(store, config, seed, crossing):
    run = three_layers(store, config, seed)
    assert stats.first_crossing(run).time == crossing
    assert stats.persistence(run).relapsed == 1


def test_the_run_that_nears_the_threshold_and_declines(store):
    accuracy = three_layers(store, "sphere-fourier", 256).test_acc.dropna("epoch")
    assert 0.93 < accuracy.max() < 0.95
    assert accuracy.sel(epoch=slice(45_000, None)).max() < 0.6


def test_the_five_seeds_cannot_make_the_reversal_significant(store):
    """Not even if all that has not crossed goes the paper's way."""
    known = {
        config: [stats.first_crossing(three_layers(store, config, seed)).time.item() for seed in (42, 137)]
        for config in ("baseline", "sphere-fourier")
    }
    best_case = [known["baseline"] + [200] * 3, known["sphere-fourier"] + [float("inf")] * 3]
    crossings = xr.DataArray(best_case, {"config": list(known), "seed": range(5)})
    epoch = xr.DataArray(list(range(200, 50_001, 200)), dims="epoch")
    cube = xr.Dataset({"test_acc": 1.0 * (epoch >= crossings)}, {"epoch": epoch})
    assert stats.rmst_contrast(cube, *known, horizon=50_000).difference_p > 0.05
    assert stats.compare(cube, *known, horizon=50_000).p > 0.05
