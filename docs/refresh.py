"""Rewrite the generated part of replication.md, and the README's figure, from the shipped results."""

from pathlib import Path

from matplotlib.figure import Figure

import grokstore
from grokstore.report.figures import learning_curves
from grokstore.report.paper.compare.tables import compare_tables
from grokstore.report.render.markup import render
from grokstore.report.tables import build_tables

DOCS = Path(__file__).parent
MARK = "<!-- Everything below is written by docs/refresh.py. -->\n"


def generated():
    store = grokstore.example()
    trained = render(build_tables(store, names=["S1"]), "markdown")
    compared = render(compare_tables(store), "markdown")
    return f"\n## What is trained\n\n{trained.strip()}\n\n## Beside the paper\n\n{compared.strip()}\n"


def main():
    page = DOCS / "replication.md"
    page.write_text(page.read_text("utf-8").partition(MARK)[0] + MARK + generated(), "utf-8")
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    cube = grokstore.example().cube(group="frequencies", config=["sphere", "sphere-fourier"])
    learning_curves(cube, figure.subplots(), colours={"sphere": "#E69F00"})
    figure.savefig(DOCS / "learning-curves.png", dpi=130)


if __name__ == "__main__":
    main()
