"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from grokstore.study import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {}
    try:
        for number, block in enumerate(blocks(page, "python"), 1):
            exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)
    finally:
        plt.close("all")
    assert len(namespace) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_example_study_file_reads(tmp_path):
    (block,) = blocks(ROOT / "docs" / "study-files.md", "toml")
    (tmp_path / "rates.toml").write_text(block)
    assert "gentle,weight_decay=1.0" in read_study(tmp_path / "rates.toml").groups["rates"].configs
