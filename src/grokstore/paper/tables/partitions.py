"""The independent-partition study: its outcomes, its paired advantages and its relapses."""

from collections.abc import Mapping

from grokstore.paper.notes import paper_table
from grokstore.paper.quantities import PaperQuantities, scalars
from grokstore.paper.runs import MAIN
from grokstore.paper.tables import paired
from grokstore.paper.tables.crossings import NAMES
from grokstore.report.render import notation
from grokstore.report.render.document import Record, Table
from grokstore.report.rows.notes import Named, reasons
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import paper

_GROUP = paper().groups["partitions"]
_PAIRS = len(_GROUP.seeds) * len(_GROUP.partitions)
_STUB = "Configuration and depth"


def _outcomes(results: PaperQuantities) -> Named:
    rows = [Row("partitions", config, depth) for depth in _GROUP.depths for config in MAIN]
    return {f"{NAMES[row.config]}, {row.depth}L": results.outcome(row) for row in rows}


def _counts(results: PaperQuantities, outcome: RowSummary, *names: str) -> tuple[list[str], Record]:
    """How many runs say yes to each question, among those that can tell."""
    cells = []
    record: dict[str, int | None] = {}
    relapsed = results.sample(results.persistence, "relapsed", outcome.row).yes
    for name in names:
        sample = results.sample(results.persistence, name, outcome.row)
        asked = relapsed if name.startswith("relapsed_") else len(outcome.runs)
        cells.append(sample.fraction(asked) if asked else "")
        record |= {name: sample.yes if sample.count else None, f"{name}_of": sample.count}
    return cells, record


def _validation(results: PaperQuantities, name: str, title: str, header: list[str]) -> Table:
    rows = []
    records: list[Record] = []
    outcomes = _outcomes(results)
    for label, outcome in outcomes.items():
        cells, counts = _counts(results, outcome, "persistent")
        rows.append(
            [label, outcome.crossings(), outcome.conditional(), outcome.rmst(), outcome.final(), *cells]
        )
        records.append({**outcome.record(), **counts})
    return paper_table(results, Table(name, title, [_STUB, *header], rows, records=records), outcomes)


def validation(results: PaperQuantities) -> Table:
    header = ["Crossings", "Conditional epoch", "RMST-50K", "Final test accuracy", "Above 95% at 50K"]
    return _validation(results, "2", "Table 2. Independent partitions", header)


def validation_again(results: PaperQuantities) -> Table:
    header = [
        "First crossings",
        "Conditional first epoch",
        "RMST-50K",
        "Final test accuracy",
        "Persistent at 50K",
    ]
    return _validation(results, "S7", "Table S7. Partition outcomes", header)


def _questions(
    results: PaperQuantities, name: str, title: str, columns: Mapping[str, str], notes: list[str]
) -> Table:
    rows = []
    records: list[Record] = []
    outcomes = _outcomes(results)
    for label, outcome in outcomes.items():
        cells, counts = _counts(results, outcome, *columns)
        rows.append([label, outcome.crossings(), *cells])
        records.append({**outcome.identity(), "crossings": outcome["crossings"], **counts})
    table = Table(name, title, [_STUB, "First crossed", *columns.values()], rows, notes, records=records)
    return paper_table(results, table, outcomes)


def persistence(results: PaperQuantities) -> Table:
    columns = {
        "immediate": "Immediate persistence",
        "relapsed": "Ever relapsed",
        "persistent": "Persistent at 50K",
    }
    return _questions(results, "S8", "Table S8. Persistence", columns, [])


def relapses(results: PaperQuantities) -> Table:
    columns = {
        "relapsed_with_train_drop": "Relapsed with a training drop",
        "relapsed_test_only": "Relapsed in test only",
        "below_but_fits": "Ends below with training at 100%",
    }
    note = (
        "The two kinds of relapse are out of the runs that relapsed. The last column is out of all runs, "
        "and includes those that never crossed."
    )
    return _questions(results, "relapses", "Kinds of relapse", columns, [note])


def advantage(results: PaperQuantities) -> Table:
    rows = []
    records: list[Record] = []
    notes = ["min(T, 50K) of the baseline less that of Sphere+Fourier, over matched runs.", paired.NOTE]
    for depth in _GROUP.depths:
        result = results.advantages.get(depth)
        values = {"pairs": 0} if result is None else scalars(result)
        records.append({"depth": depth, "planned": _PAIRS, "pairs": values["pairs"], **paired.record(values)})
        if result is None or not values["pairs"]:
            rows.append([str(depth), _no_pair(results, depth), *[""] * len(paired.HEADER)])
            continue
        rows.append([str(depth), *paired.cells(values, notation.share(values["pairs"], _PAIRS, "pairs"))])
        if values["few_crossings"]:
            notes.append(f"At depth {depth}, {paired.FEW_CROSSINGS}.")
        notes += reasons({f"Depth {depth}": result["note"].item()})
    header = ["Depth", "Advantage", *paired.HEADER]
    table = Table("advantage", "Paired advantage", header, rows, notes, records=records)
    return paper_table(results, table, _outcomes(results))


def _no_pair(results: PaperQuantities, depth: int) -> str:
    started = any(results.runs(Row("partitions", config, depth)) for config in MAIN)
    return "no pair yet" if started else notation.NOT_RUN


def by_partition(results: PaperQuantities) -> Table:
    rows = []
    records: list[Record] = []
    seeds = len(_GROUP.seeds)
    for partition in _GROUP.partitions:
        cells = []
        for depth in _GROUP.depths:
            within = results.within_partition(depth, partition)
            text = notation.remarked(
                notation.number(within.mean), notation.share(within.count, seeds, "pairs")
            )
            cells.append(text if within.count else _no_pair(results, depth))
            labels = {"depth": depth, "partition": partition}
            records.append({**labels, "planned": seeds, "pairs": within.count, "estimate": within.mean})
        rows.append([str(partition), *cells])
    header = ["Partition", *(f"Advantage, {depth}L" for depth in _GROUP.depths)]
    table = Table("by-partition", "Advantage by partition", header, rows, records=records)
    return paper_table(results, table, _outcomes(results))


def matched_endpoints(results: PaperQuantities) -> Table:
    columns = {
        "both": "Both",
        "only_a": "Baseline only",
        "only_b": "Sphere+Fourier only",
        "neither": "Neither",
    }
    keys = ("both", "baseline_only", "sphere_fourier_only", "neither")
    rows = []
    records: list[Record] = []
    for depth in _GROUP.depths:
        values = scalars(results.endpoints[depth]) if depth in results.endpoints else {"pairs": 0}
        counts = [values[name] if values["pairs"] else None for name in columns]
        pairs = notation.remarked(f"{values['pairs']:.0f}", notation.share(values["pairs"], _PAIRS, "pairs"))
        cells = ["" if count is None else f"{count:.0f}" for count in counts]
        rows.append([str(depth), pairs if values["pairs"] else _no_pair(results, depth), *cells])
        records.append(
            {
                "depth": depth,
                "planned": _PAIRS,
                "pairs": values["pairs"],
                **dict(zip(keys, counts, strict=True)),
            }
        )
    header = ["Depth", "Pairs", *columns.values()]
    note = "Matched runs, by which of the two is above 95% at 50K."
    table = Table("matched-endpoints", "Matched endpoints", header, rows, [note], records=records)
    return paper_table(results, table, _outcomes(results))
