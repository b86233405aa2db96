"""The manual's examples run, and its links lead somewhere."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom

import grokstore
from grokstore import stats
from grokstore.report import figures
from grokstore.store.run_logger import RunLogger
from grokstore.study import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """GitHub's name for each heading. A repeated one is numbered."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{n}" if (n := names[:i].count(name)) else name for i, name in enumerate(names)}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    examples = blocks(page, "python")
    assert len(examples) == page.read_text("utf-8").count("```python"), "an example would not be run"
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {}
    try:
        for number, block in enumerate(examples, 1):
            exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)
    finally:
        plt.close("all")


PUBLIC = [
    each
    for owner in (grokstore, grokstore.Store, RunLogger, grokstore.train, stats, figures)
    for name in getattr(owner, "__all__", dir(owner))
    if not name.startswith("_") and inspect.isfunction(each := getattr(owner, name))
]


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__qualname__)
def test_a_public_function_has_its_parameters_and_an_example_that_runs(function, tmp_path, monkeypatch):
    text, signature = inspect.getdoc(function), inspect.signature(function)
    described = re.findall(r"^    \**(\w+): ", text.partition("Args:")[2].partition("\n\n")[0], re.M)
    assert described == [name for name in signature.parameters if name != "self"]
    assert "Returns:" in text or signature.return_annotation in ("None", None)
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {}
    exec(blocks(ROOT / "docs" / "api" / "store.md", "python")[0], namespace)
    example = doctest.DocTestParser().get_doctest(text, namespace, function.__name__, None, 0)
    failed, tried = doctest.DocTestRunner(verbose=False).run(example)
    plt.close("all")
    assert tried and not failed


def test_every_environment_variable_is_listed():
    def named(paths):
        return {name for path in paths for name in re.findall("GROKSTORE_[A-Z_]+", path.read_text("utf-8"))}

    assert named([*ROOT.glob("src/**/*.py"), *ROOT.glob("tests/**/*.py")]) == named(
        [ROOT / "docs/environment.md"]
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link)] == []


def test_every_page_is_in_the_sites_navigation():
    listed = re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8").partition("\nnav:")[2])
    assert sorted(listed) == sorted(page.relative_to(ROOT / "docs").as_posix() for page in PAGES[1:])


def test_the_example_study_file_reads(tmp_path):
    (block,) = blocks(ROOT / "docs" / "study-files.md", "toml")
    (tmp_path / "rates.toml").write_text(block)
    assert "gentle,weight_decay=1.0" in read_study(tmp_path / "rates.toml").groups["rates"].configs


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


FOLLOW_UP = ["frequency-choice", "frequency-count"]


def test_the_prose_on_the_two_claims_has_the_numbers_of_the_runs():
    store = grokstore.example()
    page, readme = (" ".join(prose(ROOT / name).split()) for name in ("docs/replication.md", "README.md"))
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
        assert f"| {name} | {failures} | {chance:.0%} |" in prose(ROOT / "docs/replication.md")


def test_the_prose_on_the_follow_up_has_the_numbers_of_its_runs():
    store, page = grokstore.example(), " ".join(prose(ROOT / "docs/replication.md").split())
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
