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
        ("baseline", 555, 9_200),
        ("sphere-fourier", 42, 5_400),
    ],
)
def test_the_relapses_at_three_layers(store, config, seed, crossing):
    run = three_layers(store, config, seed)
    assert stats.first_crossing(run).time == crossing
    assert stats.persistence(run).relapsed == 1


@pytest.mark.parametrize("seed", [256, 555])
def test_the_runs_that_near_the_threshold_and_decline(store, seed):
    accuracy = three_layers(store, "sphere-fourier", seed).test_acc.dropna("epoch")
    assert 0.93 < accuracy.max() < 0.95
    assert accuracy.sel(epoch=slice(45_000, None)).max() < 0.6


def test_only_the_baseline_loses_its_training_set_late(store):
    late = store.cube(group="depth", depth=3).train_acc.sel(epoch=slice(40_000, None)).squeeze()
    assert (late.sel(config="baseline").min("epoch") < 0.7).all()
    assert late.sel(config="sphere-fourier").min() > 0.99


def unwrapped(name):
    return " ".join((ROOT / name).read_text("utf-8").split())


@pytest.mark.parametrize("config", ["baseline", "sphere-fourier"])
def test_the_three_layer_rows_beside_the_paper(judged, config):
    row = {
        item.finding.measure: item.finding
        for item in judged
        if item.finding.published.row.config == config and item.finding.published.row.depth == 3
    }
    cells = [f"`{config}`"]
    for finding in (row["crossings"], row["RMST"]):
        cells += [split_remark(finding.ours)[0], finding.theirs]
    assert f"| {' | '.join(cells)} |" in unwrapped("docs/replication.md")


def test_the_prose_on_the_reversal(store):
    page, readme = unwrapped("docs/replication.md"), unwrapped("README.md")
    cube = store.cube(group="depth", depth=3)
    contrast = stats.rmst_contrast(cube, "sphere-fourier", "baseline").squeeze()
    compared = stats.compare(cube, "sphere-fourier", "baseline").squeeze()
    assert f"RMST is {contrast.ratio:.1f} times the baseline's" in page
    assert f"The difference is {contrast.difference:,.0f} epochs" in page
    assert f"interval of {contrast.difference_lo:,.0f} to {contrast.difference_hi:,.0f}." in page
    assert f"gives p = {contrast.difference_p:.2f}, and `compare` p = {compared.p:.2f}." in page
    assert f"an RMST of {contrast.rmst_a:,.0f} against the baseline's {contrast.rmst_b:,.0f}" in readme
    assert f"not significant (p = {contrast.difference_p:.2f})" in readme


@pytest.mark.parametrize(
    ("threshold", "sentence"),
    [
        (0.9, "Sphere+Fourier's RMST is {:,.0f} against the baseline's {:,.0f}."),
        (0.8, "the faster again, {:,.0f} against {:,.0f}."),
    ],
)
def test_the_reversal_at_lower_thresholds(store, threshold, sentence):
    rmst = store.cube(group="depth", depth=3).grok.summary(threshold=threshold).rmst.squeeze()
    assert sentence.format(*rmst.sel(config=["sphere-fourier", "baseline"]).values) in unwrapped(
        "docs/replication.md"
    )
