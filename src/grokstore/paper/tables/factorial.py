"""What the factorial says of projection, and of each factor."""

import math
from collections.abc import Sequence

from grokstore import stats
from grokstore.paper.notes import fill_notes, paper_table, provenance_notes
from grokstore.paper.quantities import PaperQuantities
from grokstore.paper.runs import CROSSING, HORIZON
from grokstore.paper.tables import paired
from grokstore.report.render import notation
from grokstore.report.render.document import Record, Table
from grokstore.report.rows.notes import reasons
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import paper

CONTRASTS = ("C0T0W1", "C0T1W1", "C1T0W1", "C1T1W1")
"""The levels of the other factors under which Table 1 compares projection with none."""


def _ratio_cell(ratio: float, pair: Sequence[RowSummary]) -> str:
    decided = all(outcome.decided for outcome in pair)
    if not all(outcome.runs for outcome in pair):
        return ""
    if math.isnan(ratio):
        return "undefined" if decided else notation.UNKNOWN
    return notation.remarked(notation.ratio(ratio), "" if decided else "partial")


def projection(results: PaperQuantities) -> Table:
    rows = []
    records: list[Record] = []
    outcomes: dict[str, RowSummary] = {}
    for levels in CONTRASTS:
        pair = [results.outcome(Row("factorial", f"N{projected}{levels}")) for projected in (0, 1)]
        ratio = results.ratio(levels)
        cells = [text for outcome in pair for text in (outcome.crossings(), outcome.conditional())]
        rows.append([levels[1], levels[3], *cells, _ratio_cell(ratio, pair)])
        records += [{**outcome.record(), "conditional_ratio": ratio} for outcome in pair]
        outcomes |= {outcome.row.config: outcome for outcome in pair}
    spans = ("No projection", "Projection")
    columns = [f"{span} {column}" for span in spans for column in ("crossings", "epoch")]
    table = Table(
        "1",
        "Table 1. Projection with decay",
        ["C", "T", *columns, "Conditional ratio"],
        rows,
        ["Epochs and their ratio are over the runs that crossed."],
        labels=2,
        spans=spans,
        records=records,
    )
    return paper_table(results, table, outcomes)


def effects(results: PaperQuantities) -> Table:
    group = paper().groups["factorial"]
    cube = results.cube("factorial")
    outcomes = [results.outcome(Row("factorial", label)) for label in group.configs]
    title = "Factorial effects"
    header = ["Term", "Effect on min(T, 50K)", *paired.HEADER]
    provenance = list(provenance_notes(results, outcomes))
    fill = list(fill_notes(results, outcomes))
    result = None
    if cube is not None and all(outcome.runs for outcome in outcomes):
        result = stats.factorial_effects(cube.sel(depth=1), horizon=HORIZON, **CROSSING)
    if result is None or not result["blocks"].any():
        reason = "Not run." if cube is None else "No seed is whole yet."
        return Table("effects", title, header, [], [reason, *provenance, *fill])

    terms = (
        result[[*paired.VARIABLES, "blocks", "note"]].reset_coords(drop=True).to_dataframe().to_dict("index")
    )
    rows = []
    records = []
    for term, values in terms.items():
        seeds = notation.share(values["blocks"], len(group.seeds), "seeds")
        rows.append([str(term), *paired.cells(values, seeds)])
        records.append({"term": str(term), **paired.record(values), "blocks": values["blocks"]})
    notes = [
        "Mean ± SD over the seeds that have all 16 runs. With levels coded -1 and +1, an effect is the mean "
        "where the term is +1 less the mean where it is -1, so a negative main effect is a speed-up.",
        paired.NOTE,
    ]
    if result["few_crossings"].any():
        notes.append(f"Here {paired.FEW_CROSSINGS}.")
    notes += reasons({str(term): values["note"] for term, values in terms.items()})
    notes += provenance
    if fill:
        notes += ["To fill it:", *fill]
    return Table("effects", title, header, rows, notes, records=records)
