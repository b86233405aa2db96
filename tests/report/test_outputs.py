"""The files that reports write: whose they may replace, what they are called, and whose runs they show."""

import csv
import io

import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import grokstore
from grokstore.cli.report import app
from grokstore.errors import GrokstoreError
from grokstore.report import outputs
from grokstore.report.figure_catalogue import Catalogue
from grokstore.report.figure_files import render as render_figure
from grokstore.report.figures._panels import style
from grokstore.report.render.markup import render
from grokstore.report.results import Results
from grokstore.report.tables import build_tables


def add(store, group="g", config="c", seed=1, metrics=(), **options):
    frame = {"epoch": [0, 10], "test_acc": [0.0, 1.0], **{name: [1.0, 2.0] for name in metrics}}
    store.add_history(frame, group=group, config=config, seed=seed, partition=0, depth=1, **options)


def report(store, line, *more):
    words = [*line.split(), *map(str, more), "--store", str(store.path)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("compare --format terminal", "compare.txt"),
        ("tables --table g --format markdown", "table-g.md"),
        ("tables --table g --format latex", "table-g.tex"),
        ("tables --table g --format csv", "table-g.csv"),
        ("figures --only crossings", "crossings-g.png"),
        ("html", "report.html"),
    ],
)
def test_a_report_replaces_a_report_and_nothing_else(empty_store, tmp_path, line, name):
    add(empty_store)
    out = tmp_path / "out"
    out.mkdir()
    (out / name).write_text("my notes")
    with pytest.raises(GrokstoreError, match=f"{name} exists.*--force"):
        report(empty_store, line, "--out", out)
    assert {path.name: path.read_text() for path in out.iterdir()} == {name: "my notes"}

    report(empty_store, line, "--out", out, "--force")
    assert (out / name).read_bytes() != b"my notes"
    outputs.write(out / name, b"a later report", force=False)


@pytest.mark.parametrize(("form", "suffix"), [("latex", "tex"), ("csv", "csv")])
def test_a_table_that_was_edited_is_kept_and_so_are_the_others(empty_store, tmp_path, form, suffix):
    add(empty_store, "a")
    add(empty_store, "b")
    report(empty_store, f"tables --format {form} --out", tmp_path)
    edited = tmp_path / f"table-b.{suffix}"
    first = tmp_path / f"table-a.{suffix}"
    if form == "csv":
        (row,) = csv.DictReader(edited.read_text("utf-8").splitlines())
        assert (row["median"], row["source"]) == ("10", "runs.h5")
    first.unlink()
    written = edited.read_text("utf-8")
    for text in (written.replace("10", "11", 1), written + "my own line\n"):
        edited.write_text(text, "utf-8")
        with pytest.raises(GrokstoreError, match=rf"table-b\.{suffix} exists"):
            report(empty_store, f"tables --format {form} --out", tmp_path)
        assert edited.read_text("utf-8") == text and not first.exists()


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_the_users_own_matplotlib_figure_is_not_ours(tmp_path, suffix):
    path = tmp_path / f"figure.{suffix}"
    Figure(figsize=(1, 1)).savefig(path)
    with pytest.raises(GrokstoreError, match="--force"):
        outputs.write(path, b"new", force=False)
    path.write_bytes(render_figure(Figure(figsize=(1, 1)), suffix))
    outputs.write(path, b"new", force=False)


def test_no_two_figures_or_tables_share_a_file(empty_store):
    metrics = ["grad_norm", "grad-norm", "Grad_Norm", "a", "a_b", "only_one"]
    for group in ("c", "b-c", "C"):
        add(empty_store, group, metrics=metrics)
    catalogue = Catalogue(Results(empty_store))
    names = [plot.name.lower() for group in ("c", "b-c", "C") for plot in catalogue.plots(group)]
    assert len(set(names)) == len(names)
    assert sum(name.startswith("metric-") for name in names) == 18
    assert {"metric-only-one-c", "metric-a-b-c"} <= set(names)
    identifiers = {build_tables(empty_store, names=[name])[0].identifier.lower() for name in ("c", "C")}
    assert len(identifiers) == 2


def test_a_param_neither_runs_as_a_formula_nor_replaces_a_column(empty_store):
    for value in (1, 2):
        params = {"=1+1": value, "table": value, "table_setting": -value, "rmst": value, "source": value}
        add(empty_store, config=f"c{value}", params=params)
    row = next(csv.DictReader(io.StringIO(render(build_tables(empty_store), "csv"))))
    assert (row["table"], row["rmst"], row["source"]) == ("g", "10", "runs.h5")
    settings = ["'=1+1", "table_setting_setting", "table_setting", "rmst_setting", "source_setting"]
    assert [row[name] for name in settings] == ["1", "1", "-1", "1", "1"]


def test_shipped_results_say_so_in_every_format_and_own_results_do_not(empty_store):
    shipped = grokstore.example("field")
    tables = build_tables(shipped, names=["gromov"])
    for form in ("terminal", "markdown", "latex", "csv"):
        assert "results shipped with grokstore" in render(tables, form)
    (caption,) = (line for line in render(tables, "latex").splitlines() if line.startswith(r"\caption"))
    assert "shipped" in caption

    add(empty_store, "gromov")
    stamps = []
    for store in (shipped, empty_store):
        catalogue = Catalogue(Results(store))
        with style():
            (drawn,) = catalogue.draw(catalogue.choose(["gromov"], only=["crossings"]))
        stamps.append(drawn.figure.get_suptitle())
    assert stamps == ["From the results shipped with grokstore.", ""]
    assert "shipped" not in render(build_tables(empty_store), "latex")
