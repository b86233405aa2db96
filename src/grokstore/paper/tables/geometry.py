"""The shape of the token table: at matched ages, where runs stop, and around the crossing."""

from collections.abc import Callable, Mapping
from functools import partial

import xarray as xr

from grokstore import stats
from grokstore.paper.notes import paper_table
from grokstore.paper.quantities import PaperQuantities, Sample
from grokstore.paper.runs import CROSSING, HORIZON, MAIN
from grokstore.paper.tables.crossings import NAMES
from grokstore.report.render import notation
from grokstore.report.render.document import Record, Table
from grokstore.report.rows.notes import Named
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import paper

Notation = Callable[[float, float], str]
Metrics = Mapping[str, tuple[str, Notation]]

tenths: Notation = partial(notation.spread, digits=1)
_thousandths: Notation = partial(notation.spread, digits=3)

GEOMETRY: Metrics = {
    "test_acc": ("Test accuracy", notation.percent),
    "effective_dim": ("Effective dimensionality", tenths),
    "rank_90": ("Rank explaining 90% variance", tenths),
    "rank_99": ("Rank explaining 99% variance", tenths),
    "attention_entropy": ("Attention entropy", _thousandths),
    "fve_top5": ("Fourier FVE, top five", notation.percent),
    "fve_given": ("Fourier FVE, reference set", notation.percent),
    "norm_cv": ("Token-embedding norm CV", _thousandths),
}
_TIMING: Metrics = {
    "crossing": ("Crossing epoch", notation.spread),
    "rise": ("Epoch at which FVE rises", notation.spread),
    "lead": ("Lead of the rise over the crossing", notation.spread),
    "fve_initial": ("FVE at the start", notation.percent),
    "fve_at_crossing": ("FVE at the crossing", notation.percent),
    "fve_peak": ("Highest FVE", notation.percent),
}


def _outcomes(results: PaperQuantities, group: str) -> Named:
    return {config: results.outcome(Row(group, config)) for config in MAIN}


def _shown(
    sample: Sample, write: Notation, planned: int, absent: str = notation.UNKNOWN, noun: str = "runs"
) -> str:
    if not sample.count:
        return absent
    return notation.remarked(write(sample.mean, sample.sd), notation.share(sample.count, planned, noun))


def _record(outcome: RowSummary, metric: str, sample: Sample) -> Record:
    return {**outcome.identity(), "metric": metric, "n": sample.count, "mean": sample.mean, "sd": sample.sd}


def _by_metric(
    results: PaperQuantities,
    group: str,
    name: str,
    title: str,
    values: xr.Dataset | None,
    metrics: Metrics,
    note: str,
    absent: str = notation.UNKNOWN,
) -> Table:
    outcomes = _outcomes(results, group)
    rows = [["First-crossing success by 50K", *(outcome.crossings() for outcome in outcomes.values())]]
    records: list[Record] = [
        {**outcome.identity(), "metric": "crossings", "crossings": outcome["crossings"]}
        for outcome in outcomes.values()
    ]
    for metric, (label, write) in metrics.items():
        rows.append([label])
        for outcome in outcomes.values():
            sample = results.sample(values, metric, outcome.row)
            rows[-1].append(_shown(sample, write, outcome.planned, absent) if outcome.runs else "")
            records.append(_record(outcome, metric, sample))
    notes = [note]
    if any(notation.UNKNOWN in row for row in rows):
        notes.append(
            "A measure is unknown where no run has got that far, or the store lacks the token tables."
        )
    table = Table(name, title, ["Metric", *NAMES.values()], rows, notes, records=records)
    return paper_table(results, table, outcomes)


def representation(results: PaperQuantities) -> Table:
    title = "Table S9. Representation"
    note = "Mean ± SD at epoch 50,000."
    return _by_metric(results, "representation", "S9", title, results.representation, GEOMETRY, note)


def endpoint(results: PaperQuantities) -> Table:
    metrics = {"end": ("Last epoch", notation.spread), **GEOMETRY}
    note = "Mean ± SD where each run ended. Ages differ; Table S9 matches them."
    return _by_metric(results, "endpoint", "endpoint", "Endpoint geometry", results.endpoint, metrics, note)


def fourier_timing(results: PaperQuantities) -> Table:
    cube = results.cube("fourier-timing")
    values = None if cube is None else stats.fourier_timing(cube.sel(epoch=slice(None, HORIZON)), **CROSSING)
    note = (
        "Mean ± SD over the runs in which each was seen. FVE is that of the top five frequencies. It rises "
        "when it is 5 points above its start, which a run that has stopped early cannot show."
    )
    name = "fourier-timing"
    return _by_metric(results, name, name, "Fourier timing", values, _TIMING, note, "not seen")


def dimension(results: PaperQuantities) -> Table:
    group = paper().groups["representation"]
    outcomes = _outcomes(results, "representation")
    rows = []
    records: list[Record] = []
    planned = len(group.seeds)
    for epoch in group.protocol.checkpoints:
        difference = results.dimension_difference(epoch)
        cells = []
        for outcome in outcomes.values():
            sample = results.dimension(outcome.row, epoch)
            cells.append(_shown(sample, tenths, planned) if outcome.runs else notation.NOT_RUN)
            records.append({**_record(outcome, "effective_dim", sample), "epoch": epoch})
        rows.append([f"{epoch:,}", *cells, _shown(difference, tenths, planned, "", "pairs")])
        labels: Record = {
            "group": group.name,
            "depth": 1,
            "planned": planned,
            "metric": "effective_dim_difference",
        }
        records.append(
            {**labels, "n": difference.count, "mean": difference.mean, "sd": difference.sd, "epoch": epoch}
        )
    header = ["Epoch", *NAMES.values(), "Matched difference"]
    table = Table("dimension", "Effective dimensionality", header, rows, records=records)
    return paper_table(results, table, outcomes)
