"""What the manual says of the shipped replication is what its runs show."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom

import grokstore
from grokstore import stats
from grokstore.paper.compare.verdicts import Verdict, judge
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.render.document import split_remark
from grokstore.report.results import Results

ROOT = Path(__file__).parents[1]
FOLLOW_UP = ["frequency-choice", "frequency-count"]


def unwrapped(name):
    return " ".join((ROOT / name).read_text("utf-8").split())


@pytest.fixture(scope="module")
def store():
    return grokstore.example()


@pytest.fixture(scope="module")
def judged(store):
    numbers, _ = judge(PaperQuantities(Results(store)))
    return numbers


def test_the_replication_page_shows_the_shipped_results():
    refresh = runpy.run_path(str(ROOT / "docs" / "refresh.py"))
    page = (ROOT / "docs" / "replication.md").read_text(encoding="utf-8")
    assert page.partition(refresh["MARK"])[2] == refresh["generated"](), "run python docs/refresh.py"


@pytest.mark.parametrize("name", ["Sphere+Fourier", "Baseline"])
def test_the_readme_has_the_shipped_headline_rows(name):
    config = name.lower().replace("+", "-")
    row = grokstore.example().cube(group="depth", config=config, depth=1).grok.summary().squeeze()
    cells = f"{row.crossings:d}/{row.runs:d} | {row.conditional_mean:,.0f} ± {row.conditional_sd:,.0f}"
    assert f"| {name}, ours | {cells} | {row.rmst:,.0f} |" in (ROOT / "README.md").read_text("utf-8")


def test_the_prose_on_the_two_claims_has_the_numbers_of_the_runs(store):
    page, readme = unwrapped("docs/replication.md"), unwrapped("README.md")
    runs = store.runs().query("group not in @FOLLOW_UP")
    assert f"{len(runs)} of the 960 cells, from {runs.trajectory_id.nunique()} distinct" in page
    assert f"{len(runs)} of its 960 cells, from {runs.trajectory_id.nunique()} distinct" in readme

    factorial = store.cube(group="factorial")
    rests = ("C0T0W1", "C0T1W1", "C1T0W1", "C1T1W1")
    ratios = [stats.conditional_ratio(factorial, f"N0{rest}", f"N1{rest}").ratio.item() for rest in rests]
    assert all(f"by {min(ratios):.1f} to {max(ratios):.1f} times" in text for text in (page, readme))
    undecayed = stats.outcomes(factorial.sel(config=["N1C1T0W0", "N1C1T1W0"]))
    assert f"in {undecayed.event.sum():.0f} of {len(undecayed)} runs" in page
    failing = stats.outcomes(factorial).query("weight_decay == 0 and not config.str.startswith('N1C1')")
    assert f"{len(failing)} runs, which stay at or below {failing.best.max():.1%} test accuracy" in page
    interaction = stats.factorial_effects(factorial).sel(term="N:C").squeeze()
    assert f"these {interaction.blocks:d} whole seeds" in page
    assert f"interval, {interaction.bootstrap_lo:,.0f} to {interaction.bootstrap_hi:,.0f}," in page
    assert (interaction.bounded_lo < 0 < interaction.bounded_hi) == ("does not give its sign" in page)
    assert f"the readout is {interaction.estimate:,.0f} epochs" in page

    depth = store.cube(group="depth")
    summary = depth.grok.summary().squeeze()
    one, two = (summary.sel(config="sphere-fourier", depth=layers) for layers in (1, 2))
    assert f"{two.crossings:d} of {two.runs:d} runs cross" in page
    assert f"RMST goes from {one.rmst:,.0f} to {two.rmst:,.0f}" in page
    assert f"an RMST of {summary.rmst.sel(config='baseline', depth=1):,.0f} at one layer" in page
    deeper = depth.sel(config="baseline", depth=2)
    crossings = stats.outcomes(deeper).crossing
    assert crossings.notna().all() and f"Its {len(crossings)} seeds at two layers all cross" in page
    assert f"at {crossings.mean():,.0f} ± {crossings.std():,.0f}" in page
    assert f"as published, over {len(crossings)} seeds each" in readme
    relapsed = stats.persistence(deeper).relapsed
    assert f"Of these, {relapsed.sum():.0f} later fall back" in page
    assert f"The other {len(crossings) - relapsed.count():d} stopped early" in page


def test_the_prose_on_what_five_seeds_can_show():
    epoch = xr.DataArray(np.arange(200, 50_001, 200), dims="epoch")
    needed = {}
    for failures in reversed(range(6)):
        # Made-up crossings, with about the published means and deviations.
        fast = [np.inf] * failures + [2400, 3000, 3600, 4200, 5000][failures:]
        crossings = xr.DataArray(
            [[6000, 9000, 12_000, 15_000, 23_000], fast], {"config": ["baseline", "fast"], "seed": range(5)}
        )
        cube = xr.Dataset({"test_acc": 1.0 * (epoch >= crossings)}, {"epoch": epoch})
        contrast = stats.rmst_contrast(cube, "fast", "baseline", horizon=50_000)
        compared = stats.compare(cube, "fast", "baseline", horizon=50_000)
        assert contrast.difference_lo < 0
        results = {
            "Its RMST is over 1.5 times the baseline's": contrast.ratio > 1.5,
            "`rmst_contrast` has p below 0.05": contrast.difference > 0 and contrast.difference_p < 0.05,
            "`compare` has p below 0.05 for the reversal": compared.ratio_lo > 1 and compared.p < 0.05,
        }
        needed |= {name: failures for name, holds in results.items() if holds}
    assert len(needed) == 3
    for name, failures in needed.items():
        chance = binom.sf(failures - 1, 5, 0.7)
        assert f"| {name} | {failures} | {chance:.0%} |" in unwrapped("docs/replication.md")


def test_the_prose_on_the_follow_up_has_the_numbers_of_its_runs(store):
    page = unwrapped("docs/replication.md")
    assert store.runs(group=FOLLOW_UP).groupby(["group", "config"]).size().tolist() == [3] * 10
    assert set(store.runs(group=FOLLOW_UP).last_epoch) == {25_000}
    runs = stats.outcomes(store.cube(group=FOLLOW_UP), unique=True)
    assert f"{runs.event.sum():.0f} of {len(runs)} distinct runs cross" in page
    assert f"best test accuracy is {runs.best.min():.1%} to {runs.best.max():.1%}" in page


def test_no_shipped_row_is_selected_by_its_outcome():
    assert "unfinished" not in set(grokstore.example().runs().status)
    # Reuse alone gives a group without early stopping just the runs that never reached 99%.
    for group in ("representation", "partitions"):
        runs = stats.outcomes(grokstore.example().cube(group=group))
        assert runs.groupby(["config", "depth"]).best.max().min() >= 0.99


def test_the_shipped_results_verify_and_are_small():
    assert grokstore.example().verify() == []
    assert grokstore.example().path.stat().st_size < 25e6


@pytest.mark.parametrize(
    ("config", "crossings"),
    [
        ("layernorm", 0),
        ("rmsnorm", 0),
        ("no-norm", 0),
        ("fourier-no-decay", 0),
        ("fourier-decay", 3),
        ("scale-100", 3),
        ("sub-113", 1),
        ("soft-100", 0),
    ],
)
def test_the_configs_with_three_seeds(judged, config, crossings):
    row = [item for item in judged if item.finding.published.row.config == config]
    assert {item.verdict for item in row} == {Verdict.NOT_ENOUGH}
    findings = {item.finding.measure: item.finding for item in row}
    assert split_remark(findings["crossings"].ours)[0] == f"{crossings}/3"
    means = [finding for finding in findings.values() if (finding.published.sd or 0) > 0]
    assert means
    assert all(abs(mean.sample.mean - mean.published.value) < mean.published.sd for mean in means)


def test_the_prose_on_the_advantage_over_partitions(store):
    page, readme = unwrapped("docs/replication.md"), unwrapped("README.md")
    cube = store.cube(group="partitions", depth=1)
    advantage = stats.paired_advantage(cube, "baseline", "sphere-fourier").squeeze()
    bootstrap, welch, bounded = (
        f"{advantage[f'{name}_lo']:,.0f} to {advantage[f'{name}_hi']:,.0f}"
        for name in ("bootstrap", "welch", "bounded")
    )
    assert f"in all {advantage.pairs:d} pairs, by at least {advantage.difference.min():,.0f} epochs" in page
    assert f"mean advantage is {advantage.estimate:,.0f} epochs" in page
    assert f"bootstrap | {bootstrap} |" in page
    assert f"| Welch's | {welch} |" in page
    assert f"our default | {bounded} |" in page
    assert f"its least p is {advantage.p:.4f}, which is ours" in page
    assert f"is {advantage.estimate:,.0f} epochs, with a crossed bootstrap interval of {bootstrap}" in readme
    assert f"our default interval is {bounded}" in readme
    smallest, second, *_ = advantage.by_partition.to_series().sort_values().index
    assert f"Partition {smallest} gives the smallest advantage,** and {second} the next smallest" in page
    others = stats.paired_advantage(cube.drop_sel(seed=[256, 555]), "baseline", "sphere-fourier")
    assert f"three seeds give an advantage of {others.estimate.item():,.0f}." in page


def test_the_prose_on_the_runs_over_partitions(store, judged):
    page = unwrapped("docs/replication.md")
    cube = store.cube(group="partitions", depth=1)
    baseline = stats.outcomes(cube.sel(config="baseline"))
    assert f"does not cross in {baseline.crossing.isna().sum()} of {len(baseline)} runs" in page
    assert f"It does in {baseline.crossing.count()} runs" in page
    relapses = stats.relapse_episodes(cube).to_dataframe()
    assert relapses[["config", "evaluations"]].values.tolist() == [["baseline", 1]]
    rows = [(item.finding.published.row, item.verdict) for item in judged]
    assert {verdict for row, verdict in rows if (row.group, row.depth) == ("partitions", 1)} == {
        Verdict.AGREES
    }
    in_depth = store.cube(group="depth", config="baseline", depth=1, seed=cube.seed.values.tolist())
    early, long = xr.align(
        in_depth.test_acc.squeeze(drop=True),
        cube.test_acc.sel(config="baseline", partition=42).squeeze(drop=True),
    )
    assert early.count() > 1000
    np.testing.assert_array_equal(early, long.where(early.notnull()))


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
