"""The manual's examples run, and its links lead somewhere."""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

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
