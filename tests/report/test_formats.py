import csv
import io
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from typer.testing import CliRunner

from grokstore.cli.report import app, choose_tables
from grokstore.errors import GrokstoreError
from grokstore.paper.compare.tables import compare_tables
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.render import notation
from grokstore.report.render.document import Table
from grokstore.report.render.markup import render
from grokstore.report.results import Results

LABEL = "=1+1 <i>x</i> [/b] 5%_$"
LABELS = [LABEL, "a|b `c` *d* \\e &amp; [f](g) ~~h~~", "../up", "\x1b[31mred\n", "模型 é" * 12, "x" * 150]


def build_tables(store, study=None, names=None):
    """What `report tables` prints."""
    return choose_tables(PaperQuantities(Results(store, study)), names)


@pytest.fixture
def long_table():
    rows = [[f"row {number}", "700 [400, 1,000]"] for number in range(1_300)]
    return Table("long", "A sweep", ["Config", "Median epoch"], rows, ["The note."])


@pytest.fixture(scope="module")
def everything(full_store, partial_store):
    return [
        t
        for store in (full_store, partial_store)
        for t in (*build_tables(store), *compare_tables(Results(store)))
    ]


@pytest.fixture
def labelled(empty_store):
    for label in LABELS:
        frame = {"epoch": [1, 200], "test_acc": [0.1, 0.2]}
        empty_store.add_history(frame, group=label, config=label, seed=1, partition=0, depth=1, horizon=400)
    return build_tables(empty_store, names=LABELS)


def invoke(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_notation():
    assert notation.percent(1, 0.0001) == "100.0 ± 0.01%"
    assert notation.percent(1, 0) == "100.0 ± 0.0%"
    assert notation.spread(-0.2, 1234.4) == "0 ± 1,234"
    assert [notation.horizon(epochs) for epochs in (50_000, 1_200)] == ["50K", "1,200"]


def test_the_terminal_takes_80_columns_and_breaks_no_value(everything):
    for table in everything:
        text = render([table], width=80)
        assert max(map(len, text.splitlines())) <= 80
        for cell in (cell for each in table.rows for cell in each[table.labels :]):
            assert all(part in text for part in cell.split(" ("))


def test_a_table_without_runs_takes_one_line(empty_store):
    tables = build_tables(empty_store)
    lines = render(tables, width=80).splitlines()
    assert len(lines) == len(tables)
    assert lines[0] == "Table S11. Depth: Not run. grokstore train --group depth"


def test_a_wrapped_command_can_be_pasted(partial_store):
    (table,) = build_tables(partial_store, names=["S4"])
    pasted = render([table], width=80).partition("To fill it:\n")[2]
    assert "\\\n" in pasted
    assert shlex.split(pasted.replace("\\\n", "")) == shlex.split(table.notes[-1])


def test_csv_has_plain_numbers_and_leaves_unknowns_empty(full_store, partial_store):
    first = next(csv.DictReader(io.StringIO(render(build_tables(full_store, names=["S11", "S9"]), "csv"))))
    wanted = {"table": "S11", "runs": "10", "crossings": "2", "conditional_mean": "44100", "rmst": "48820"}
    assert wanted.items() <= first.items()
    assert float(first["conditional_sd"]) == pytest.approx(6081.118)
    lines = list(csv.DictReader(io.StringIO(render(build_tables(partial_store, names=["S11"]), "csv"))))
    assert [lines[0][name] for name in ("planned", "runs", "undecided", "rmst")] == ["10", "2", "2", ""]
    assert [lines[-1][name] for name in ("runs", "crossings")] == ["0", ""]


def test_labels_stay_text_in_the_terminal(labelled):
    text = render(labelled, width=80)
    assert f"Group {LABEL}" in text
    assert "\x1b" not in text
    for table in labelled:
        grid = render([table], width=80).split("-" * 20)
        assert max(map(cell_len, "".join(grid[1:-1]).splitlines())) <= 80


def test_labels_stay_text_in_markdown(labelled):
    for table, label in zip(labelled[:3], LABELS, strict=False):
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(render([table], "markdown"))
        inline = [child for token in tokens for child in token.children or ()]
        assert {child.type for child in inline} == {"text"}
        assert label in [child.content for child in inline]


def test_labels_stay_text_in_csv_and_latex(labelled):
    assert next(csv.DictReader(io.StringIO(render(labelled, "csv"))))["config"] == f"'{LABEL}"
    escaped = r"=1+1 \textless{}i\textgreater{}x\textless{}/i\textgreater{} {[}/b{]} 5\%\_\$ &"
    assert escaped in render(labelled, "latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(everything, labelled, long_table, tmp_path):
    body = "\\clearpage\n".join(render([table], "latex") for table in (*everything, *labelled, long_table))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-1000:]
    assert "Float too large" not in result.stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(("packages", "fits"), [("booktabs", False), ("booktabs,graphicx", True)])
def test_a_wide_table_is_scaled_to_the_line_with_graphicx(tmp_path, packages, fits):
    body = render([Table("wide", "Wide", ["Crossings"] * 10, [["10/10"] * 10])], "latex")
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "wide.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "wide.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ("Overfull" not in result.stdout) == fits


def test_a_long_table_continues_in_further_floats(long_table):
    text = render([long_table], "latex")
    floats = text.split(r"\begin{table}")[1:]
    assert max(part.count("scriptsize") for part in floats) <= 22
    assert re.findall(r"^row (\d+) &", text, re.MULTILINE) == list(map(str, range(1_300)))
    assert [text.count(once) for once in (r"\caption", r"\label", "The note.")] == [1, 1, 1]
    assert "The note." in floats[-1] and r"\ref{tab:long}, continued" in floats[-1]


def test_out_writes_a_file_for_each_table_inside_the_folder(empty_store, labelled, tmp_path):
    names = [word for name in ("S3", *LABELS) for word in ("--table", name)]
    result = invoke(
        "tables", *names, "--format", "markdown", "--out", tmp_path / "out", "--store", empty_store.path
    )
    written = [path.name for path in (tmp_path / "out").iterdir()]
    assert result.stdout == ""
    assert "add --store" in result.stderr
    assert "table-S3.md" in written
    assert len(written) == 1 + len(LABELS)
    assert all(re.fullmatch(r"table-[\w-]+\.md", name) for name in written)


def test_out_cannot_overwrite_a_store(empty_store, tmp_path):
    before = empty_store.path.read_bytes()
    for command in ("tables", "compare"):
        with pytest.raises(GrokstoreError, match="--out"):
            invoke(command, "--out", empty_store.path, "--store", empty_store.path)
    assert empty_store.path.read_bytes() == before
    invoke("compare", "--out", tmp_path / "page.md", "--store", empty_store.path)
    assert (tmp_path / "page.md").read_text("utf-8").startswith("### Comparison with the paper")


@pytest.mark.parametrize("command", ["tables", "compare", "figures", "html"])
@pytest.mark.parametrize("out", ["notes", "notes/new"])
def test_a_file_where_out_needs_a_folder_is_named(empty_store, tmp_path, command, out):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(GrokstoreError, match="notes is a file"):
        invoke(command, "--out", tmp_path / out, "--store", empty_store.path)
    assert (tmp_path / "notes").read_text() == "mine"


def test_reporting_imports_nothing_heavy(partial_store):
    script = (
        "import sys\nfrom grokstore.cli.report import app\n"
        "for name in 'tables', 'compare':\n    app([name, '--store', sys.argv[1]], standalone_mode=False)\n"
        "assert not {'torch', 'numba', 'matplotlib', } & set(sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, partial_store.path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Table S11")
