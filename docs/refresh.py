"""Rewrite the generated part of replication.md, and the manual's figures, from the shipped results.

What needs full weights is made again only if a store that has them is named.
"""

import argparse
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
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
MEASURES = DOCS / "field" / "nanda.csv"
MARK = "<!-- Everything below is written by docs/refresh.py. -->\n"


def markdown(tables):
    """The page says once whose runs these are."""
    return render([replace(table, credit="") for table in tables], "markdown")


def generated():
    results = Results(grokstore.example())
    trained = markdown([builders(PaperQuantities(results))["S1"]()])
    compared = markdown(compare_tables(results))
    return f"\n## What is trained\n\n{trained.strip()}\n\n## Beside the paper\n\n{compared.strip()}\n"


def published_works(field):
    for group in ("gromov", "lee", "liu-mnist", "power"):
        save(f"field/{group}", figures.learning_curves, field.cube(group=group))
    with saved("field/prieto", 6) as figure:
        above, below = figure.subplots(2)
        figures.learning_curves(field.cube(group="prieto-orthogonal"), above)
        figures.learning_curves(field.cube(group="prieto"), below)
    first = grokstore.stats.outcomes(field.cube(group="nanda", seed=1)).iloc[0]
    table = pd.read_csv(MEASURES).query("seed == 1 and checkpoint <= 15_000").set_index("checkpoint")
    keys = [int(key) for key in table.frequencies.iloc[0].split()]
    measures = table.to_xarray().assign_coords(frequency=keys)
    save("field/nanda", figures.progress_measures, measures, crossing=first.crossing)


def by_depth(store):
    save("depth", figures.depth, store.cube(group="depth"), 3.6)
    with saved("three-layers", 5) as figure:
        for config, ax in zip(("baseline", "sphere-fourier"), figure.subplots(2), strict=True):
            figures.learning_curves(store.cube(group="depth", config=config, depth=3), ax)
            ax.set(xscale="linear", xlim=(0, 51_000))


def measure_progress(store):
    """Write the progress measures of each finished run, which a slim store cannot give."""
    tables = []
    for run in store.runs(group="nanda").query("status == 'complete'").itertuples():
        measures = grokstore.train.progress_measures(store, run.run_id)
        table = measures.drop_dims("frequency").to_dataframe().reset_index()
        keys = " ".join(map(str, measures.frequency.values))
        tables.append(table.assign(seed=run.seed, frequencies=keys, run_id=run.run_id))
    pd.concat(tables).to_csv(MEASURES, index=False, float_format="%.6g")


def inside_a_run(store):
    inside = grokstore.train.activations(store, store.runs(group="nanda", seed=1).run_id[0])
    for name, draw, height in (("attention", figures.attention, 2.1), ("neurons", figures.neurons, 1.8)):
        # With fewer pixels than pairs, the high frequencies would show as false stripes.
        with saved(f"inside/{name}", height, dpi=200, bbox_inches="tight") as figure:
            draw(inside, figure.subplots())


@contextmanager
def saved(name, height, dpi=120, bbox_inches=None):
    figure = Figure(figsize=(7, height), layout="constrained")
    yield figure
    figure.savefig(DOCS / f"{name}.png", dpi=dpi, bbox_inches=bbox_inches)


def save(name, draw, data, height=3.2, **options):
    with saved(name, height) as figure:
        draw(data, figure.subplots(), **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nanda", metavar="STORE", help="trained from examples/field/nanda.toml")
    options = parser.parse_args()
    if options.nanda:
        nanda = grokstore.open(options.nanda)
        measure_progress(nanda)
        inside_a_run(nanda)
    page = DOCS / "replication.md"
    page.write_text(page.read_text("utf-8").partition(MARK)[0] + MARK + generated(), "utf-8")
    store = grokstore.example()
    cube = store.cube(group="frequencies", config=["sphere", "sphere-fourier"])
    save("learning-curves", figures.learning_curves, cube, colours={"sphere": "#E69F00"})
    one_run = store.cube(group="depth", config="baseline", depth=2, seed=42)
    save("grokking", figures.learning_curves, one_run, 2.8)
    save("factorial", figures.factorial, store.cube(group="factorial"), 5.5)
    by_depth(store)
    save("partitions", figures.partitions, store.cube(group="partitions"), 3.6)
    field = grokstore.example("field")
    for group in ("decay-on", "decay-off"):
        save(f"field/{group}", figures.branches, field.cube(group=group), 3.6)
    save("phases", figures.phase_diagram, field.cube(group="wide-phases"), 3.6)
    save("field/liu", figures.scaling, field.cube(group="liu"), setting="weight_decay")
    published_works(field)


if __name__ == "__main__":
    with style():
        main()
