"""`report figures` and `report html`."""

import base64
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
from typer.testing import CliRunner

from grokstore.cli.report import app, choose_tables
from grokstore.errors import GrokstoreError
from grokstore.paper.figures import plots
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.figure_catalogue import Catalogue, Choice
from grokstore.report.figures._legend import NAME, entries
from grokstore.report.figures._panels import style
from grokstore.report.plots import Drawn
from grokstore.report.results import Results
from grokstore.study import paper

ODD = "=1+1 <i>x</i> [/b] 5%_$"
PNG = b"\x89PNG"


def run(command, store, *arguments):
    return CliRunner().invoke(app, [command, "--store", str(store.path), *map(str, arguments)])


def add(store, group, config="c"):
    frame = {"epoch": [0, 10, 20], "test_acc": [0.0, 0.5, 1.0]}
    store.add_history(frame, group=group, config=config, seed=1, partition=0, depth=1)


def numbered(store, groups=None):
    """The paper's figures, drawn or skipped."""
    catalogue = Catalogue(Results(store))
    with style():
        return list(catalogue.draw(Choice(list(plots(catalogue, groups or catalogue.results.groups)))))


def of_kind(store, group, kind):
    catalogue = Catalogue(Results(store))
    with style():
        return list(catalogue.draw(catalogue.choose([group], only=[kind])))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


def test_an_empty_store_gives_a_command_for_each_figure_and_no_file(empty_store, tmp_path):
    result = run("figures", empty_store, "--out", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (0, "")
    lines = result.stderr.splitlines()
    assert len(lines) == 6 + len(paper().groups)
    command = shlex.split(lines[0].partition("To fill it: ")[2])
    assert command == ["grokstore", "train", "--group", "factorial", "--store", str(empty_store.path)]
    assert not (tmp_path / "out").exists()


def test_a_group_gets_its_figures_in_both_formats(partial_store, tmp_path):
    result = run("figures", partial_store, "--group", "representation", "--out", tmp_path)
    stems = ["figure-s3-effective-dim"]
    kinds = ["crossings", "learning-curves", "kaplan-meier", "aligned", "losses"]
    kinds += ["fourier-spectra", "spectrum-over-time"]
    stems += [f"{kind}-representation" for kind in kinds]
    assert result.stdout.split() == [str(tmp_path / f"{s}.{end}") for s in stems for end in ("png", "pdf")]
    for stem in stems:
        assert (tmp_path / f"{stem}.png").read_bytes().startswith(PNG)
        pdf = (tmp_path / f"{stem}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_a_figure_that_a_started_group_cannot_give_names_what_fills_it(partial_store):
    shown, relapses = numbered(partial_store, ["partitions"])
    (spectra,) = of_kind(partial_store, "attention", "fourier-spectra")
    assert shown.figure.get_suptitle() == "Partial: 4 of 100 runs of the group are done."
    assert shlex.join(relapses.plot.remedy) == "grokstore train --group partitions --depth 2"
    assert shlex.join(spectra.plot.remedy) == "grokstore train --group attention --store retrained.h5"


def test_the_full_study_gives_all_six_of_the_papers_figures(full_store):
    items = numbered(full_store)
    assert [type(item) for item in items] == [Drawn] * 6
    assert not any(item.figure.get_suptitle() for item in items)


def test_many_configs_get_a_panel_each_on_common_scales_over_several_pages(empty_store):
    with empty_store.transaction():
        for number in range(17):
            frame = {"epoch": 10 * np.arange(number + 2), "test_acc": np.linspace(0, 1, number + 2)}
            empty_store.add_history(frame, group="g", config=f"c{number}", seed=1, partition=0, depth=1)
    first, second = of_kind(empty_store, "g", "learning-curves")
    assert [first.name, second.name] == ["learning-curves-g", "learning-curves-g_p2"]
    names = [
        entries(ax, NAME)[0].get_label().split()[0].rstrip(";")
        for ax in first.figure.axes + second.figure.axes
    ]
    assert names == [f"c{number}" for number in range(17)]
    assert len({ax.get_xlim() for ax in first.figure.axes}) == 1


def test_a_study_file_adds_its_groups_to_the_commands(empty_store, tmp_path):
    study = tmp_path / "my study.toml"
    study.write_text('[groups.mine]\nconfigs = ["baseline"]\n')
    result = run("figures", empty_store, "--study", study, "--group", "mine")
    assert f"grokstore train --group mine --study '{study}' --store" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["figures", "--group", "factorail"], "factorial"),
        (["figures", "--out", "STORE"], "needs a folder"),
        (["html", "--out", "STORE"], "end in .html"),
    ],
)
def test_a_slip_is_refused_and_the_store_is_kept(empty_store, arguments, message):
    before = empty_store.path.read_bytes()
    command, *rest = (empty_store.path if word == "STORE" else word for word in arguments)
    error = run(command, empty_store, *rest).exception
    assert isinstance(error, GrokstoreError) and message in str(error)
    assert empty_store.path.read_bytes() == before


def test_the_page_of_an_empty_store_has_commands_and_no_path(empty_store, tmp_path):
    result = run("html", empty_store, "--out", tmp_path / "new")
    path = tmp_path / "new" / "report.html"
    assert result.stdout == f"{path}\n"
    page = Page(path)
    assert "grokstore train --group depth" in page.text
    assert "0 of 960 runs are done" in "".join(page.text)
    assert not page.values("src") and str(tmp_path) not in path.read_text("utf-8")


def test_the_page_holds_every_table_and_figure_needs_nothing_else_and_keeps_labels_as_text(
    empty_store, invented, tmp_path
):
    add(empty_store, ODD, config='"><script>alert(1)</script>')
    for cell in paper().groups["depth"].cells()[10:13]:
        empty_store.records.put_run(invented.invent(cell, invented.Plan(800)))
    assert run("html", empty_store, "--out", tmp_path / "page.html").exit_code == 0
    page = Page(tmp_path / "page.html")

    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    assert f"Learning curves of {ODD}" in page.values("alt")
    assert '"><script>alert(1)</script>' in page.text
    text = "".join(page.text)
    for table in choose_tables(PaperQuantities(Results(empty_store))):
        assert table.title in text
        assert all(cell in text for row in table.rows for cell in row)
    assert "Verdict" in page.text

    images = [source.removeprefix("data:image/png;base64,") for source in page.values("src")]
    assert len(images) == 10  # Figure 3, four kinds for each group, and the trained one's losses
    assert all(base64.b64decode(image, validate=True).startswith(PNG) for image in images)
    ids = page.values("id")
    assert len(set(ids)) == len(ids)
    assert set(page.values("href")) <= {"data:,", *(f"#{anchor}" for anchor in ids)}


def test_the_long_counts_of_a_partial_group_stay_inside_the_figure(empty_store, invented):
    cells = [cell for cell in paper().groups["partitions"].cells() if cell.labels.depth == 2]
    for cell, cut in zip(cells[-3:], ({}, {"until": 2000}, {"diverge": 2000}), strict=True):
        empty_store.records.put_run(invented.invent(cell, invented.Plan(800), **cut))
    for item in numbered(empty_store, ["partitions"]):
        with style():
            item.figure.canvas.draw()
            box = item.figure.get_tightbbox()
        assert all(item.figure.bbox_inches.contains(*xy) for xy in box.corners())
