"""What the manual says of the runs in `pending/` is what those runs show."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

import grokstore
from grokstore import stats
from grokstore.paper.compare.verdicts import Verdict, judge
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.render.document import split_remark
from grokstore.report.results import Results
from grokstore.train import train

ROOT = Path(__file__).parents[1]
FULL_SIZE = ROOT / "examples" / "field" / "full"


def text(name):
    return " ".join((ROOT / "docs" / name).read_text("utf-8").split())


def merged(folder, scratch):
    return runpy.run_path(str(ROOT / "docs" / "refresh.py"))["merged"](ROOT / folder, scratch)


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return merged("pending/field", tmp_path_factory.mktemp("field"))


def median_and_range(cube, **options):
    runs = stats.outcomes(cube, **options)
    assert len(runs) == 5
    first, _, median, _, last = (
        f"{run.crossing:,.0f}" if run.event else f"over {run.horizon:,.0f}"
        for run in runs.sort_values("crossing").itertuples()
    )
    return f"{median} ({first} to {last})"


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    store = merged("pending", tmp_path_factory.mktemp("paper"))
    store.merge(grokstore.example().path)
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
    ],
)
def test_the_one_layer_rows(judged, config, measure):
    row = {item.finding.measure: item for item in judged if item.finding.published.row.config == config}
    count, mean = row["crossings"].finding, row[measure].finding
    ours = [split_remark(finding.ours)[0] for finding in (count, mean)]
    cells = [f"`{config}`", ours[0], count.theirs, measure, ours[1], mean.theirs]
    assert f"| {' | '.join(cells)} |" in text("replication.md")
    assert abs(mean.sample.mean - mean.published.value) < mean.published.sd
    assert {item.verdict for item in row.values()} == {Verdict.NOT_ENOUGH}


@pytest.mark.parametrize(
    ("study", "group"),
    [
        ("gromov", "gromov"),
        ("lee", "lee"),
        ("nanda", "nanda"),
        ("power", "power"),
        ("prieto", "prieto-orthogonal"),
    ],
)
def test_the_runs_are_all_that_their_study_file_asks_for(field, study, group):
    outcome = train(field.path, study=FULL_SIZE / f"{study}.toml", group=group, dry_run=True, quiet=True)
    assert outcome.done == outcome.runs == len(field.runs(group=group))


def test_nanda(field):
    cube = field.cube(group="nanda")
    measures = pd.read_csv(ROOT / "docs" / "field" / "nanda.csv").set_index(["checkpoint", "seed"])
    assert set(measures.run_id) == set(field.runs(group="nanda").run_id)
    start, memorised, later = (measures.loc[epoch] for epoch in (1, 1000, 3000))
    recorded = cube.test_loss.sel(epoch=3000).squeeze()
    assert later.test_loss.to_numpy() == pytest.approx(recorded.to_numpy(), rel=1e-4)
    growth = later.excluded_loss / memorised.excluded_loss
    keys = later.frequencies.str.split().str.len()
    for words in (
        f"crosses sooner, at {median_and_range(cube)},",
        f"down from {start.restricted_loss.median():.1f} to between",
        f"between {later.restricted_loss.min():.1f} and {later.restricted_loss.max():.1f},",
        f"at least {int(growth.min())} times",
        f"still {later.test_loss.min():.1f} or more",
        f"ends with {keys.min()} or {keys.max()} key frequencies",
    ):
        assert words in text("field.md")


@pytest.mark.parametrize(("label", "decay"), [("None", 0.0), ("0.005", 0.005)])
def test_lee_crossings(field, label, decay):
    plain, filtered = (field.cube(group="lee", weight_decay=decay, grokfast=each) for each in (0, 2))
    assert f"| {label} | {median_and_range(plain)} | {median_and_range(filtered)} |" in text("field.md")


@pytest.mark.parametrize(
    ("label", "along", "value", "fixed"),
    [
        ("Decay, without the filter", "weight_decay", 0.005, {"grokfast": 0}),
        ("Decay, with the filter", "weight_decay", 0.005, {"grokfast": 2}),
        ("The filter, with decay", "grokfast", 2, {"weight_decay": 0.005}),
        ("The filter, without decay", "grokfast", 2, {"weight_decay": 0}),
    ],
)
def test_lee_gains(field, label, along, value, fixed):
    gain = stats.compare(field.cube(group="lee", **fixed), 0, value, along=along).squeeze()
    ratio = " to ".join(dict.fromkeys([f"{gain.ratio_min:.2f}", f"{gain.ratio_max:.2f}"]))
    interval = f"{gain.ratio_lo:.2f} to {gain.ratio_hi:.2f}".replace("inf", "∞")
    assert f"| {label} | {ratio} | {interval} | {gain.p:.3f} |" in text("field.md")


def test_lee_bounds_in_words(field):
    of_filter = stats.compare(field.cube(group="lee", weight_decay=0.005), 0, 2, along="grokfast")
    of_decay = stats.compare(field.cube(group="lee", grokfast=0), 0, 0.005, along="weight_decay")
    assert f"adds at most {of_filter.ratio_hi.item():.1f} times" in text("field.md")
    assert f"at least {of_decay.ratio_lo.item():.0f} times" in text("../README.md")


def test_prieto(field):
    cube = field.cube(group="prieto-orthogonal")
    assert f"at {median_and_range(cube.sel(config='prieto-orthogonal'), threshold=0.9)}" in text("field.md")
    control = stats.outcomes(cube.sel(config="prieto"))
    p = stats.compare(cube, "prieto", "prieto-orthogonal").p.item()
    assert control.best.max() < 0.006
    assert (
        f"memorises by epoch {control.memorization.max():.0f}, "
        f"and stays below 0.6% to epoch {control.horizon.min():.0f} (p = {p:.3f})"
    ) in text("field.md")


def test_gromov(field):
    runs = stats.outcomes(field.cube(group="gromov"))
    (memorised,), (crossed,) = runs.memorization.unique(), runs.crossing.unique()
    assert f"memorise at epoch {memorised:.0f} and cross at {crossed:.0f}," in text("field.md")


def test_power(field):
    cells = [median_and_range(field.cube(group="power", train_fraction=each)) for each in (0.3, 0.4, 0.5)]
    assert f"| Crossing | {' | '.join(cells)} |" in text("field.md")
