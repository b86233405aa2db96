"""What the factorial says of projection, and of each factor."""

import math
from collections.abc import Mapping
from typing import Any

from grokstore import stats
from grokstore.paper.notes import fill_notes, paper_table, provenance_notes
from grokstore.paper.quantities import PaperQuantities
from grokstore.paper.runs import HORIZON
from grokstore.report.render import notation
from grokstore.report.render.document import Record, Table
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import paper

CONTRASTS = ("C0T0W1", "C0T1W1", "C1T0W1", "C1T1W1")
INTERVALS = ("estimate", "sd", "lo", "hi", "welch_lo", "welch_hi", "bounded_lo", "bounded_hi")
INTERVAL_COLUMNS = {"Bounded 95%": "bounded_", "Bootstrap 95%": ""}
INTERVAL_NOTE = (
    "Quote the bounded interval, which holds however few runs cross. The bootstrap is the paper's, and is "
    "too narrow for designs of this size. The CSV has a t interval too."
)
FEW_CROSSINGS = "too few runs cross for the bootstrap to hold"


def interval_cells(values: Mapping[Any, Any]) -> list[str]:
    return [notation.interval(values[f"{kind}lo"], values[f"{kind}hi"]) for kind in INTERVAL_COLUMNS.values()]


def projection(results: PaperQuantities) -> Table:
    rows, records, outcomes = [], list[Record](), dict[str, RowSummary]()
    for rest in CONTRASTS:
        pair = [results.outcome(Row("factorial", f"N{n}{rest}")) for n in (0, 1)]
        ratio = results.ratio(rest)
        shown = notation.ratio(ratio) if all(outcome.runs for outcome in pair) else ""
        decided = all(outcome.decided for outcome in pair)
        if math.isnan(ratio):
            shown = "undefined" if decided else shown
        elif not decided:
            shown = notation.remarked(shown, "partial")
        cells = [text for outcome in pair for text in (outcome.crossings(), outcome.conditional())]
        rows.append([rest[1], rest[3], *cells, shown])
        records += [{**outcome.record(), "conditional_ratio": ratio} for outcome in pair]
        outcomes |= {outcome.row.config: outcome for outcome in pair}
    spans = ("No projection", "Projection")
    table = Table(
        "1",
        "Table 1. Projection with decay",
        [
            "C",
            "T",
            *(f"{span} {column}" for span in spans for column in ("crossings", "epoch")),
            "Conditional ratio",
        ],
        rows,
        ["Epochs and their ratio are over the runs that crossed."],
        labels=2,
        spans=spans,
        records=records,
    )
    return paper_table(results, table, outcomes)


def effects(results: PaperQuantities) -> Table:
    group, cube = paper().groups["factorial"], results.cube("factorial")
    outcomes = [results.outcome(Row("factorial", label)) for label in group.configs]
    title, header = "Factorial effects", ["Term", "Effect on min(T, 50K)", *INTERVAL_COLUMNS]
    provenance, fill = list(provenance_notes(results, outcomes)), list(fill_notes(results, outcomes))
    result = None
    if cube is not None and all(outcome.runs for outcome in outcomes):
        result = stats.factorial_effects(cube.sel(depth=1), horizon=HORIZON, interval="bootstrap")
    if result is None or not result["blocks"].any():
        reason = "Not run." if cube is None else "No seed is whole yet."
        return Table("effects", title, header, [], [reason, *provenance, *fill])
    frame = result[[*INTERVALS, "blocks", "few_crossings"]].reset_coords(drop=True).to_dataframe()
    records = [
        {str(key): value for key, value in row.items()} for row in frame.reset_index().to_dict("records")
    ]
    rows = [
        [
            each["term"],
            notation.remarked(
                notation.spread(each["estimate"], each["sd"]),
                notation.share(each["blocks"], len(group.seeds), "seeds"),
            ),
            *interval_cells(each),
        ]
        for each in records
    ]
    notes = [
        "Mean ± SD over the seeds that have all 16 runs. With levels coded -1 and +1, an effect is the mean "
        "where the term is +1 less the mean where it is -1, so a negative main effect is a speed-up.",
        INTERVAL_NOTE,
        *([f"Here {FEW_CROSSINGS}."] if result["few_crossings"].any() else []),
    ]
    notes += [*provenance, *(["To fill it:", *fill] if fill else [])]
    return Table("effects", title, header, rows, notes, records=records)
