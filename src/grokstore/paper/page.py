"""The paper's part of the HTML report."""

from grokstore.paper import TITLE, figures, tables
from grokstore.paper.compare.tables import compare_tables
from grokstore.paper.quantities import PaperQuantities
from grokstore.report import page
from grokstore.report.figure_catalogue import Catalogue, Choice
from grokstore.report.page import Section
from grokstore.report.render import hypertext
from grokstore.report.tables import TableCatalogue

_ABOUT = (
    f"<p>The numbered tables and figures follow <cite>{TITLE}</cite>. "
    "Published values appear only in the comparison, under “Paper”.</p>"
)


def sections(catalogue: Catalogue, paper: PaperQuantities) -> list[Section]:
    results = catalogue.results
    groups = [group for group in results.groups if group not in paper.own_groups()]
    numbered_tables = TableCatalogue(results, tables.builders(paper)).named(tables.TABLES)
    numbered_figures = Choice(list(figures.plots(catalogue, results.groups)))
    return [
        Section(
            "paper-figures",
            "Study",
            "The paper's figures",
            _ABOUT + page.figures(catalogue, numbered_figures),
        ),
        Section("tables", "Tables", "The paper's tables", hypertext.tables(numbered_tables, "table")),
        Section(
            "comparison", "Verdicts", "Beside the paper", hypertext.tables(compare_tables(results), "compare")
        ),
        Section("groups", "Groups", "The paper's groups", page.figures_by_group(catalogue, groups)),
    ]
