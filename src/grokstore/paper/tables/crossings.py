"""The paper's tables of crossings, conditional epochs and RMST."""

from collections.abc import Mapping, Sequence
from itertools import product

from grokstore.paper.notes import paper_table, provenance_notes
from grokstore.paper.runs import MAIN, PaperRuns
from grokstore.report.render.document import Record, ShellCommand, Table
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import paper
from grokstore.text import counted

NAMES = dict(zip(MAIN, ("Baseline", "Sphere+Fourier"), strict=True))
_HEADER = ("Crossings", "Conditional epoch", "RMST-50K")


def _cells(outcome: RowSummary) -> list[str]:
    return [outcome.crossings(), outcome.conditional(), outcome.rmst()]


def _listed(
    results: PaperRuns,
    name: str,
    title: str,
    stub: str,
    rows: Mapping[str, Row],
    best: bool = False,
    notes: Sequence[str] = (),
) -> Table:
    outcomes = {label: results.outcome(row) for label, row in rows.items()}
    table = Table(
        name,
        title,
        [stub, *_HEADER, *(["Best test accuracy"] if best else [])],
        [[label, *_cells(outcome), *[outcome.best()] * best] for label, outcome in outcomes.items()],
        notes,
        records=[outcome.record() for outcome in outcomes.values()],
    )
    return paper_table(results, table, {outcome.row.config: outcome for outcome in outcomes.values()})


def _swept(group: str, setting: str) -> dict[str, Row]:
    configs = paper().groups[group].configs
    return {f"{getattr(config, setting):g}": Row(group, label) for label, config in configs.items()}


def _labelled(group: str, *labels: str) -> dict[str, Row]:
    """A label for each of a group's configs, in order."""
    return {
        text: Row(group, config) for text, config in zip(labels, paper().groups[group].configs, strict=True)
    }


def depth(results: PaperRuns) -> Table:
    depths = paper().groups["depth"].depths
    pairs = {layers: [results.outcome(Row("depth", config, layers)) for config in MAIN] for layers in depths}
    outcomes = {
        f"{outcome.row.config}, {layers}L": outcome for layers, pair in pairs.items() for outcome in pair
    }
    columns = ("crossings", "conditional epoch", "RMST")
    table = Table(
        "S11",
        "Table S11. Depth",
        ["Depth", *(f"{name} {column}" for name in NAMES.values() for column in columns)],
        [[str(layers), *_cells(first), *_cells(second)] for layers, (first, second) in pairs.items()],
        spans=list(NAMES.values()),
        records=[outcome.record() for outcome in outcomes.values()],
    )
    return paper_table(results, table, outcomes)


def inventory(results: PaperRuns) -> Table:
    rows = []
    records: list[Record] = []
    everything = []
    for name, group in paper().groups.items():
        outcomes = [results.outcome(Row(name, *row)) for row in product(group.configs, group.depths)]
        axes = {"config": group.configs, "depth": group.depths, "partition": group.partitions}
        design = [counted(len(axis), noun) for noun, axis in axes.items() if len(axis) > 1]
        unfinished = int(sum(outcome["unfinished"] for outcome in outcomes))
        counts = {
            "planned": sum(outcome.planned for outcome in outcomes),
            "done": sum(len(outcome.runs) for outcome in outcomes) - unfinished,
            "unfinished": unfinished,
        }
        rows.append([name, ", ".join([*design, f"{len(group.seeds)} seeds"]), *map(str, counts.values())])
        records.append({"group": name, **counts})
        everything += outcomes
    rows.append(["Total", "", *(str(sum(int(row[column]) for row in rows)) for column in (2, 3, 4))])
    notes = list(provenance_notes(results, everything))
    if not any(outcome.runs for outcome in everything):
        rows = []
        notes = ["Not run.", *notes, ShellCommand("grokstore train --all")]
    header = ["Group", "Design", "Runs", "Done", "Unfinished"]
    return Table("S1", "Table S1. Experimental groups", header, rows, notes, labels=2, records=records)


def ablation(results: PaperRuns) -> Table:
    rows = {
        "Baseline + decay": Row("factorial", "N0C0T0W1"),
        **_labelled("ablation", "Fourier, no decay", "Fourier + decay", "Sphere, no Fourier"),
        "Sphere + Fourier": Row("frequencies", "sphere-fourier"),
    }
    note = "The first row is N0C0T0W1 of the group factorial, and the last is from the group frequencies."
    return _listed(results, "S2", "Table S2. Component ablation", "Condition", rows, True, [note])


def factorial(results: PaperRuns) -> Table:
    outcomes = {
        label: results.outcome(Row("factorial", label)) for label in paper().groups["factorial"].configs
    }
    table = Table(
        "S3",
        "Table S3. Full factorial",
        [*"NCTW", *_HEADER],
        [[*label[1::2], *_cells(outcome)] for label, outcome in outcomes.items()],
        ["N: projection. C: unit readout rows. T: logit scale 10. W: weight decay 1."],
        labels=4,
        records=[outcome.record() for outcome in outcomes.values()],
    )
    return paper_table(results, table, outcomes)


def normalization(results: PaperRuns) -> Table:
    rows = _labelled("normalization", "Sphere", "LayerNorm", "RMSNorm", "None")
    return _listed(results, "S4", "Table S4. Normalization", "Normalization", rows, best=True)


def logit_scale(results: PaperRuns) -> Table:
    return _listed(
        results, "S5", "Table S5. Logit scale", "Logit scale τ", _swept("logit-scale", "logit_scale")
    )


def frequencies(results: PaperRuns) -> Table:
    random = (f"Random set {i}" for i in range(5))
    rows = _labelled("frequencies", "No Fourier features", "Reference frequency set", *random)
    note = "The paper does not give its random sets, so these are others."
    return _listed(results, "S6", "Table S6. Fourier frequencies", "Initialization", rows, notes=[note])


def transfer(results: PaperRuns) -> Table:
    tasks = ("Z113 addition", "Z113 multiplication", "Z113 subtraction", "Z97 addition", "Z59 addition")
    rows = {
        **_labelled("transfer", *(f"Sphere+Fourier, {task}" for task in tasks)),
        "Baseline + uniform attention": Row("attention", "baseline-uniform"),
        "Sphere+Fourier + uniform attention": Row("attention", "sphere-fourier-uniform"),
    }
    return _listed(results, "S10", "Table S10. Task and attention", "Condition", rows, best=True)


def soft(results: PaperRuns) -> Table:
    note = (
        "The paper does not give the form of its penalty, so this is one reading of it. "
        "These runs lack Sphere+Fourier's unit readout as well as its projection."
    )
    return _listed(
        results, "soft", "Soft-penalty sweep", "Penalty λ", _swept("soft", "penalty"), True, [note]
    )
