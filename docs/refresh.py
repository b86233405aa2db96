"""Rewrite the generated part of replication.md, and the manual's figures, from the shipped results.

The figure of progress measures needs full weights. To redraw it, name a store of examples/field/nanda.toml.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

import grokstore
from grokstore.paper.compare.tables import compare_tables
from grokstore.paper.quantities import PaperQuantities
from grokstore.paper.tables import builders
from grokstore.report import figures
from grokstore.report.figures._panels import style
from grokstore.report.render.markup import render
from grokstore.report.results import Results

DOCS = Path(__file__).parent
PENDING = DOCS.parent / "pending"
MARK = "<!-- Everything below is written by docs/refresh.py. -->\n"


def markdown(tables):
    """The page says once whose runs these are."""
    return render([replace(table, credit="") for table in tables], "markdown")


def generated():
    results = Results(grokstore.example())
    trained = markdown([builders(PaperQuantities(results))["S1"]()])
    compared = markdown(compare_tables(results))
    return f"\n## What is trained\n\n{trained.strip()}\n\n## Beside the paper\n\n{compared.strip()}\n"


def merged(folder, scratch):
    """The finished runs of a folder of `pending/`, as one store in the folder `scratch`."""
    store = grokstore.open(Path(scratch) / f"{folder.name}.h5", "a")
    store.merge(*sorted(folder.glob("*.slim.h5")))
    return store


def full_size(field):
    for group in ("gromov", "lee"):
        save(f"field/{group}", figures.learning_curves, field.cube(group=group))
    save("field/prieto", figures.learning_curves, field.cube(group="prieto-orthogonal"))


def save(name, draw, data, height=3.2, **options):
    figure = Figure(figsize=(7, height), layout="constrained")
    draw(data, figure.subplots(), **options)
    figure.savefig(DOCS / f"{name}.png", dpi=120)


def main():
    page = DOCS / "replication.md"
    page.write_text(page.read_text("utf-8").partition(MARK)[0] + MARK + generated(), "utf-8")
    store = grokstore.example()
    cube = store.cube(group="frequencies", config=["sphere", "sphere-fourier"])
    save("learning-curves", figures.learning_curves, cube, colours={"sphere": "#E69F00"})
    one_run = store.cube(group="depth", config="baseline", depth=2, seed=42)
    save("grokking", figures.learning_curves, one_run, 2.8)
    save("factorial", figures.factorial, store.cube(group="factorial"), 5.5)
    save("depth", figures.depth, store.cube(group="depth"), 3.6)
    field = grokstore.example("field")
    for group in ("decay-on", "decay-off"):
        save(f"field/{group}", figures.branches, field.cube(group=group), 3.6)
    save("phases", figures.phase_diagram, field.cube(group="wide-phases"), 3.6)
    save("field/liu", figures.scaling, field.cube(group="liu"), setting="weight_decay")
    save("field/power", figures.learning_curves, field.cube(group="power"))
    with tempfile.TemporaryDirectory() as scratch:
        full_size(merged(PENDING / "field", scratch))
    for store in map(grokstore.open, sys.argv[1:]):
        first = grokstore.stats.outcomes(store.cube(group="nanda")).iloc[0]
        measures = grokstore.train.progress_measures(store, first.run_id)
        save("field/nanda", figures.progress_measures, measures, crossing=first.crossing)
        inside = grokstore.train.activations(store, first.run_id)
        save("inside/attention", figures.attention, inside, 2.1)
        save("inside/neurons", figures.neurons, inside, 1.8)


if __name__ == "__main__":
    with style():
        main()
