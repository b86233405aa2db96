"""`grokstore demo`: train, tabulate and draw, from start to end."""

import shlex
import textwrap
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.report import figure_files, outputs
from grokstore.report.figures import learning_curves
from grokstore.report.table_files import write_tables
from grokstore.report.tables import build_tables
from grokstore.train import Outcome, train

STUDY = Path(__file__).parents[1] / "study" / "demo.toml"


def run_demo(path: Path, jobs: int | None) -> Outcome:
    # A store that already has a demo keeps its own. Compiling the fast engine would cost more than it saves.
    known = path.exists() and "demo" in grokstore.open(path).records.groups()
    picture = path.with_name(f"{path.stem}-curves.png")
    if picture.exists() and not known and not outputs.is_ours(picture):
        raise GrokstoreError(f"The demo would write over {picture}. Move that, or name another --store.")
    outcome = train(path, study=None if known else STUDY, group="demo", jobs=jobs, engine="tiled")
    if outcome.stopped_by:
        return outcome
    store = grokstore.open(path)
    write_tables(build_tables(store, names=["demo"]), "terminal", None)
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    learning_curves(store.cube(group="demo"), figure.subplots())
    outputs.write(picture, figure_files.render(figure, "png", dpi=150), force=True)
    suggestions = f"""
        The runs are in {path}, and their learning curves in {picture}. Try next:

          grokstore report compare      # the shipped results, beside the paper's
          grokstore train --group depth --config sphere-fourier --depth 1
          grokstore report tables --table S11
          grokstore verify --store {shlex.quote(str(path))}

          >>> import grokstore
          >>> grokstore.open({str(path)!r}).cube().grok.summary()"""
    return replace(outcome, message=textwrap.dedent(suggestions))
