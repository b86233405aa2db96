"""What the manual says of the field's experiments is what the shipped runs show."""

from pathlib import Path

import pandas as pd
import pytest

import grokstore
from grokstore import stats
from grokstore.train import train

ROOT = Path(__file__).parents[1]
STUDIES = ROOT / "examples" / "field"


def text(name):
    return " ".join((ROOT / "docs" / name).read_text("utf-8").split())


@pytest.fixture(scope="module")
def field():
    return grokstore.example("field")


def spread(words, seeds=5):
    """The median and the range, from the words for each seed's value in rising order."""
    assert len(words) == seeds
    return f"{words[seeds // 2]} ({words[0]} to {words[-1]})"


def median_and_range(cube, seeds=5, **options):
    runs = stats.outcomes(cube, **options).sort_values("crossing").itertuples()
    words = [f"{run.crossing:,.0f}" if run.event else f"over {run.horizon:,.0f}" for run in runs]
    return spread(words, seeds)


def gain_row(label, gain):
    ratio = " to ".join(dict.fromkeys([f"{gain.ratio_min:.2f}", f"{gain.ratio_max:.2f}"]))
    interval = f"{gain.ratio_lo:.2f} to {gain.ratio_hi:.2f}".replace("inf", "∞")
    return f"| {label} | {ratio} | {interval} | {gain.p:.3f} |"


def accuracy_at(cube, epoch, seeds=5):
    values = sorted(cube.test_acc.sel(epoch=epoch).values.ravel())
    return spread([f"{value:.1%}" for value in values], seeds)


@pytest.mark.parametrize(
    ("study", "group"),
    [
        ("gromov", "gromov"),
        ("lee", "lee"),
        ("nanda", "nanda"),
        ("power", "power"),
        ("prieto", "prieto"),
        ("prieto", "prieto-orthogonal"),
    ],
)
def test_the_runs_are_all_that_their_study_file_asks_for(field, study, group):
    outcome = train(field.path, study=STUDIES / f"{study}.toml", group=group, dry_run=True, quiet=True)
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
    assert gain_row(label, gain) in text("field.md")


def test_lees_own_comparison(field):
    (neither,) = field.runs(group="lee", weight_decay=0, grokfast=0).config.unique()
    (both,) = field.runs(group="lee", weight_decay=0.005, grokfast=2).config.unique()
    gain = stats.compare(field.cube(group="lee"), neither, both).squeeze()
    assert gain_row("Both at once, as published", gain) in text("field.md")
    assert gain.ratio_lo < 39_890 / 910 < gain.ratio_hi
    assert set(field.runs(group="lee").optimizer) == {"adam"}


def test_lee_bounds_in_words(field):
    of_filter = stats.compare(field.cube(group="lee", weight_decay=0.005), 0, 2, along="grokfast")
    of_decay = stats.compare(field.cube(group="lee", grokfast=0), 0, 0.005, along="weight_decay")
    assert f"adds at most {of_filter.ratio_hi.item():.1f} times" in text("field.md")
    assert f"at least {of_decay.ratio_lo.item():.0f} times" in text("../README.md")


def test_prieto(field):
    cube = field.cube(group="prieto-orthogonal")
    assert f"at {median_and_range(cube.sel(config='prieto-orthogonal'), threshold=0.9)}" in text("field.md")
    control = stats.outcomes(cube.sel(config="prieto"))
    p = stats.compare(cube, "prieto", "prieto-orthogonal", threshold=0.9).p.item()
    assert control.best.max() < 0.006
    assert (
        f"memorises by epoch {control.memorization.max():.0f}, "
        f"and stays below 0.6% to epoch {control.horizon.min():.0f}. "
        f"That the two differ in reaching 90% has p = {p:.3f}."
    ) in text("field.md")


def test_stablemax(field):
    cube = field.cube(group="prieto")
    stablemax = cube.sel(config="prieto-stablemax")
    p = stats.compare(cube, "prieto", "prieto-stablemax", threshold=0.5).p.item()
    runs = stats.outcomes(stablemax)
    assert (runs.final == runs.best).all(), "still rising"
    assert stats.outcomes(cube.sel(config="prieto")).best.max() < 0.007
    assert field.runs(group="prieto").seconds.min() > 20 * 60
    for words in (
        f"reaches 50% at {median_and_range(stablemax, seeds=3, threshold=0.5)},",
        f"at epoch 75,000 it has {accuracy_at(stablemax, 75_000, seeds=3)}",
        f"Only {runs.event.sum():.0f} of ours passes 95%",
        f"p = {p:.1f} for reaching 50%",
    ):
        assert words in text("field.md")


@pytest.mark.parametrize("scale", [1, 8])
def test_liu_on_mnist(field, scale):
    cube = field.cube(group="liu-mnist", init_scale=scale)
    runs = stats.outcomes(cube)
    assert list(runs.seed) == [1, 2, 3, 4, 5]
    memorised = spread([f"{epoch:,.0f}" for epoch in sorted(runs.memorization)])
    cells = [str(scale), memorised, median_and_range(cube), accuracy_at(cube, 100_000)]
    assert f"| {' | '.join(cells)} |" in text("field.md")


def test_lius_delay(field):
    delay = stats.compare(field.cube(group="liu-mnist"), 8, 1, along="init_scale").squeeze()
    assert (
        f"takes {delay.ratio:,.0f} times as long to reach 60% "
        f"(95% interval {delay.ratio_lo:,.0f} to {delay.ratio_hi:,.0f}, p = {delay.p:.3f})"
    ) in text("field.md")
    assert stats.outcomes(field.cube(group="liu-mnist", init_scale=1)).best.min() > 0.91


def test_the_exponents_of_the_small_sweep(field):
    law = stats.scaling_law(field.cube(group="liu"), ["weight_decay", "init_scale"])
    decay, scale = (law.sel(setting=name).squeeze() for name in ("weight_decay", "init_scale"))
    page = text("sweeps.md").replace("−", "-")
    assert f"{decay.exponent:.2f} (95% interval {decay.lo:.2f} to {decay.hi:.2f})" in page
    assert f"{scale.exponent:.2f} ({scale.lo:.2f} to {scale.hi:.2f})" in page


def test_gromov(field):
    runs = stats.outcomes(field.cube(group="gromov"))
    (memorised,), (crossed,) = runs.memorization.unique(), runs.crossing.unique()
    assert f"memorise at epoch {memorised:.0f} and cross at {crossed:.0f}," in text("field.md")


def test_power(field):
    cells = [median_and_range(field.cube(group="power", train_fraction=each)) for each in (0.3, 0.4, 0.5)]
    assert f"| Crossing | {' | '.join(cells)} |" in text("field.md")
