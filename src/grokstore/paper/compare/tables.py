"""Our results beside the published ones, as tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from grokstore.paper.compare.finding import Finding
from grokstore.paper.compare.published import published
from grokstore.paper.compare.significance import DOUBT, LEVEL
from grokstore.paper.compare.verdicts import ORDER, Judged, Verdict, judge
from grokstore.paper.notes import provenance_notes
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.render import notation
from grokstore.report.render.document import Record, Table, split_remark
from grokstore.report.results import Results
from grokstore.report.rows.runs import reporting
from grokstore.report.rows.summary import RowSummary
from grokstore.store.store import Store
from grokstore.study import Labels, paper
from grokstore.text import counted, listing

_TITLES = {
    "S11": "Table S11, depth",
    "S3": "Table S3, factorial",
    "1": "Table 1, ratios",
    "2": "Tables 2 and S7, partitions",
    "S8": "Table S8, persistence",
    "S6": "Table S6, frequencies",
    "S5": "Table S5, logit scale",
    "S4": "Table S4, normalization",
    "S2": "Table S2, ablation",
    "S9": "Table S9, representation",
    "S10": "Table S10, task and attention",
    "text": "The text",
}
_CAVEATS = {
    "soft": "Our soft penalty was chosen with the published accuracy in view, so agreement is weak evidence.",
    "frequencies": "Our random frequency sets are not the paper's, which it does not give.",
}
# Caveats on single shipped runs, by their labels and the hash of their history: a user's own run has none.
_RUN_CAVEATS = {
    Labels("depth", "sphere-fourier", 1024, 42, 2): (
        "dd7927a2e155d203d89e807d3199492687bba58c8202d5b890a15fc93e559868",
        "Seed 1024 of sphere-fourier 2L is the shipped second try of a run that was lost at 55% near epoch "
        "19,000. Keeping the first would raise the row's RMST, unless it had crossed and relapsed.",
    ),
}


def _label(finding: Finding) -> str:
    group, config, depth = finding.published.row
    return (finding.label or config) + (f" {depth}L" if len(paper().groups[group].depths) > 1 else "")


def _ours(finding: Finding, follows: bool) -> str:
    """Our value as text, marked if it is partial, unless it `follows` a line of its row that says so."""
    value, remark = split_remark(finding.ours)
    if finding.whole or all(outcome.decided for outcome in finding.outcomes):
        return finding.ours
    return value if follows else f"{value} {remark or '(partial)'}"


def _shown(item: Judged) -> bool:
    """Whether our runs say anything yet of a number."""
    finding = item.finding
    blank = split_remark(finding.ours)[0] in ("", "none yet", notation.UNKNOWN)
    waiting = any(outcome["undecided"] == len(outcome.runs) for outcome in finding.outcomes)
    return item.verdict != Verdict.NOT_ENOUGH or not (blank or waiting)


def _verdict(item: Judged) -> str:
    p = item.finding.p
    if p < 0.0001:
        evidence = "p < 0.0001"
    elif p < LEVEL:
        evidence = f"p = {p:.4f}"
    else:
        evidence = ""
    return notation.remarked(item.verdict.value, evidence)


def _record(item: Judged) -> Record:
    finding = item.finding
    number = item.finding.published
    ours = finding.sample
    return {
        "printed_in": " ".join(item.printed_in),
        **number.row._asdict(),
        "statistic": number.statistic,
        "ours": ours.mean,
        "ours_sd": ours.sd,
        "ours_n": ours.count,
        "complete": finding.whole,
        "imported": sum(outcome.imported for outcome in finding.outcomes),
        "logged": sum(outcome.logged for outcome in finding.outcomes),
        "paper": number.value,
        "paper_sd": number.sd,
        "paper_n": number.n,
        "ours_lo": finding.ends[0],
        "ours_hi": finding.ends[1],
        "paper_lo": number.lo,
        "paper_hi": number.hi,
        "p": finding.p,
        "adjusted_p": item.adjusted_p,
        "verdict": item.verdict.value,
    }


def _rows(shown: Sequence[Judged]) -> list[list[str]]:
    """A row's label, and that its runs are partial, are said once for its consecutive numbers."""
    rows = []
    previous: Finding | None = None
    for item in shown:
        finding = item.finding
        continues = previous is not None and _label(previous) == _label(finding)
        already_said = continues and previous is not None and not previous.whole
        label = "" if continues else _label(finding)
        rows.append([label, finding.measure, _ours(finding, already_said), finding.theirs, _verdict(item)])
        previous = finding
    return rows


def _run_caveats(store: Store, outcomes: Iterable[RowSummary]) -> Iterator[str]:
    used = {run.labels for outcome in outcomes for run in outcome.runs}
    for labels, (history_sha256, caveat) in _RUN_CAVEATS.items():
        if labels in used and store.manifest(labels.run_id)["history_sha256"] == history_sha256:
            yield caveat


def _section(store: Store, name: str, judged: Sequence[Judged]) -> Table:
    """The numbers of one table that we have anything on. The rest are counted."""
    order = {number: position for position, number in enumerate(published())}
    by_label = defaultdict(list)
    for item in sorted(judged, key=lambda item: order[item.finding.published]):
        by_label[_label(item.finding)].append(item)
    judged = [item for members in by_label.values() for item in members]
    shown = list(filter(_shown, judged))
    rows = _rows(shown)
    notes = []
    if rest := len(judged) - len(shown):
        count = counted(rest, "more number" if shown else "number")
        notes.append(f"Not enough runs to give {count}.")
    outcomes = {outcome.row: outcome for item in shown for outcome in item.finding.outcomes}
    outside = [row for row, outcome in outcomes.items() if outcome.imported or outcome.logged]
    if outside:
        names = listing((f"{row.config}, {row.depth}L" for row in outside), "; ")
        notes.append(f"From imported or logged runs: {names}.")
    notes += dict.fromkeys(
        _CAVEATS[row.group] for row in outcomes if row.config.startswith(("soft-", "random-"))
    )
    notes += _run_caveats(store, outcomes.values())
    if any(item.finding.published.statistic == "paired_advantage" and item.finding.whole for item in shown):
        notes.append("The range after an advantage is its crossed bootstrap 95% interval.")
    if any(item.finding.published.statistic == "partition_advantage" for item in shown):
        notes.append("The paper lists its partitions' advantages without labels. We read them as 42 to 46.")
    header = ["Row", "Measure", "Ours", "Paper", "Verdict"]
    records = [_record(item) for item in judged]
    return Table(
        f"compare-{name}",
        _TITLES[name],
        header,
        rows,
        notes,
        labels=2,
        records=records,
        caption=f"Our runs beside the published numbers. {_TITLES[name]}.",
        styles={verdict.value: verdict.name.lower() for verdict in Verdict},
    )


def _overview(results: PaperQuantities, sections: dict[str, list[Judged]], tests: int) -> Table:
    counts = {_TITLES[name]: Counter(item.verdict for item in judged) for name, judged in sections.items()}
    counts["Total"] = sum(counts.values(), Counter())
    rows = [
        [title, str(count.total()), *(str(count[verdict]) for verdict in Verdict)]
        for title, count in counts.items()
    ]
    outcomes = {
        outcome.row: outcome
        for judged in sections.values()
        for item in judged
        for outcome in item.finding.outcomes
    }
    notes = [
        "A number that the paper prints twice, or takes from the same trajectories, is listed once. "
        "Epoch is the conditional epoch.",
        "Counts take Fisher's exact test. Means take Student's t test, beyond the printed rounding and half "
        "the 200-epoch grid. Runs that share seeds and partitions count half.",
        f"Differs: significant at {LEVEL:.0%} after Holm's correction for {counted(tests, 'test')}. "
        f"Agrees: all the row's runs are in and p is at least {DOUBT}. That does not show equality. "
        "Inconclusive: all the runs are in, and the number neither agrees nor differs. "
        f"A p below {LEVEL} is shown, before the correction.",
        *provenance_notes(results, [*outcomes.values()]),
    ]
    header = ["Published in", "Numbers", *(verdict.value.capitalize() for verdict in Verdict)]
    return Table("compare", "Comparison with the paper", header, rows, notes)


def compare_tables(source: Results) -> list[Table]:
    """A count of the verdicts, then our numbers beside those of each table of the paper."""
    results = PaperQuantities(source)
    with reporting():
        judged, tests = judge(results)
    sections = {name: [item for item in judged if item.finding.published.table == name] for name in ORDER}
    sections = {name: members for name, members in sections.items() if members}
    tables = [_overview(results, sections, tests)]
    tables += [_section(source.store, *section) for section in sections.items()]
    return list(map(source.signed, tables))
