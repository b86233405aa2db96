import math
import re
import statistics
from dataclasses import replace

import pytest

import grokstore
from grokstore.cli.report import choose_tables
from grokstore.errors import GrokstoreError
from grokstore.paper.quantities import PaperQuantities
from grokstore.paper.tables import TABLES
from grokstore.report.render.document import ShellCommand
from grokstore.report.results import Results
from grokstore.study import paper, read_study

GROUPS = paper().groups
MAIN = ("baseline", "sphere-fourier")


def build_tables(store, study=None, names=None):
    """What `report tables` prints."""
    return choose_tables(PaperQuantities(Results(store, study)), names)


def cells(group, config, depth=1):
    return [c for c in GROUPS[group].cells() if (c.labels.config, c.labels.depth) == (config, depth)]


def one(store, name, study=None):
    (table,) = build_tables(store, study, [name])
    return table


def row(table, label):
    (found,) = (list(each[1:]) for each in table.rows if each[0] == label)
    return found


def notes(table):
    return " ".join(table.notes)


def spread(values, digits=0):
    sd = f" ± {statistics.stdev(values):,.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):,.{digits}f}{sd}"


def log(store, points, group="mine", config="c", seed=1, partition=0, depth=1, **options):
    frame = {"epoch": list(points), "test_acc": list(points.values())}
    labels = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
    store.add_history(frame, **labels, **options)


@pytest.fixture(scope="module")
def full(full_store):
    return {table.name: table for table in build_tables(full_store)}


@pytest.fixture(scope="module")
def partial(partial_store):
    return {table.name: table for table in build_tables(partial_store)}


@pytest.fixture
def times(invented):
    """min(T, 50,000) of each run of a row, from the plans and without the code under test."""
    return lambda *labels: [invented.plan(cell).crossing or 50_000 for cell in cells(*labels)]


@pytest.fixture
def expected(times):
    def columns(*labels):
        restricted = times(*labels)
        crossed = [time for time in restricted if time < 50_000]
        conditional = spread(crossed) if crossed else ">50K"
        return [f"{len(crossed)}/{len(restricted)}", conditional, f"{statistics.mean(restricted):,.0f}"]

    return columns


@pytest.fixture
def put(empty_store, invented):
    def put(cell, crossing, **cut):
        empty_store.records.put_run(invented.invent(cell, invented.Plan(crossing), **cut))

    return put


def test_depth_comes_first_and_every_table_of_the_paper_follows(full):
    assert list(full)[:13] == ["S11", "1", "2", *(f"S{i}" for i in range(1, 11))]
    assert all(table.rows and table.records for table in full.values())
    assert all(len(each) == len(table.header) for table in full.values() for each in table.rows)
    assert not any(isinstance(note, ShellCommand) for table in full.values() for note in table.notes)


def test_depth(full, expected):
    assert row(full["S11"], "1")[:3] == ["2/10", "44,100 ± 6,081", "48,820"]
    assert row(full["S11"], "16")[3:] == ["0/10", ">50K", "50,000"]
    for depth in GROUPS["depth"].depths:
        assert row(full["S11"], str(depth)) == [
            x for config in MAIN for x in expected("depth", config, depth)
        ]


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("S3", "factorial"),
        ("S4", "normalization"),
        ("S5", "logit-scale"),
        ("S6", "frequencies"),
        ("soft", "soft"),
    ],
)
def test_a_row_for_each_config(full, expected, name, group):
    table = full[name]
    found = [list(each[table.labels : table.labels + 3]) for each in table.rows]
    assert found == [expected(group, config) for config in GROUPS[group].configs]


def test_rows_from_several_groups(full, expected):
    assert row(full["S2"], "Baseline + decay")[:3] == expected("factorial", "N0C0T0W1")
    assert row(full["S2"], "Fourier + decay")[:3] == expected("ablation", "fourier-decay")
    assert row(full["S2"], "Sphere + Fourier") == [*expected("frequencies", "sphere-fourier"), "99.6 ± 0.1%"]
    assert row(full["S10"], "Sphere+Fourier, Z113 subtraction")[:3] == ["1/10", "7,200", "45,720"]
    assert row(full["S10"], "Sphere+Fourier, Z59 addition")[3] == "30.0 ± 1.8%"
    assert row(full["S10"], "Baseline + uniform attention")[:3] == expected("attention", "baseline-uniform")
    assert row(full["S1"], "Total") == ["", "960", "960", "0"]


def test_ratios_and_effects(full, expected, times):
    first = full["1"].rows[0]
    assert list(first) == ["0", "0", "2/10", "44,100 ± 6,081", *expected("factorial", "N1C0T0W1")[:2], "9.8×"]
    assert full["1"].rows[2][-1] == "37.4×"
    for term, positions in (("N", [1]), ("C:W", [3, 7])):
        signed = [
            [
                math.prod(2 * int(label[i]) - 1 for i in positions) * time / 8
                for time in times("factorial", label)
            ]
            for label in GROUPS["factorial"].configs
        ]
        assert row(full["effects"], term)[0] == spread([sum(seed) for seed in zip(*signed, strict=True)])


def test_partitions(full, expected, times):
    assert full["2"].rows == full["S7"].rows
    assert row(full["2"], "Sphere+Fourier, 2L") == [
        *expected("partitions", MAIN[1], 2),
        "92.0 ± 16.3%",
        "20/25",
    ]
    assert row(full["S8"], "Baseline, 2L") == ["25/25", "3/25", "22/25", "23/25"]
    assert row(full["S8"], "Sphere+Fourier, 1L") == ["25/25", "24/25", "1/25", "25/25"]
    assert row(full["relapses"], "Sphere+Fourier, 2L") == ["25/25", "1/7", "6/7", "5/25"]
    assert row(full["matched-endpoints"], "2") == ["25", "19", "4", "1", "1"]
    gains = [a - b for a, b in zip(*(times("partitions", config, 2) for config in MAIN), strict=True)]
    assert row(full["advantage"], "2")[0] == spread(gains)
    assert row(full["by-partition"], "43")[1] == f"{statistics.mean(gains[5:10]):,.0f}"
    record = full["advantage"].records[1]
    assert record["lo"] < statistics.mean(gains) < record["hi"]
    assert "At depth 1, too few runs cross" in notes(full["advantage"])
    assert all(math.isnan(each["rmst_se"]) for each in full["2"].records)  # these runs are not independent


def test_geometry(full):
    assert row(full["S9"], "Effective dimensionality") == ["22.0 ± 2.1", "80.0 ± 0.0"]
    assert row(full["S9"], "Rank explaining 99% variance") == ["22.0 ± 2.1", "80.0 ± 0.0"]
    assert row(full["S9"], "Fourier FVE, reference set") == [
        "0.0 ± 0.0%",
        "5.0 ± 0.0%",
    ]  # 14 and 35 of 40 waves
    assert row(full["S9"], "Attention entropy") == ["0.823 ± 0.000", "0.975 ± 0.000"]
    assert row(full["dimension"], "1,000") == ["72.0 ± 0.0", "72.0 ± 0.0", "0.0 ± 0.0"]
    assert row(full["dimension"], "50,000")[2] == "58.0 ± 2.1"
    assert row(full["endpoint"], "Last epoch")[1] == "900 ± 216"
    assert row(full["endpoint"], "Effective dimensionality")[1] == "73.6 ± 3.4"  # two stop after epoch 1,000
    lead = row(full["fourier-timing"], "Lead of the rise over the crossing")
    assert lead == ["42,900 ± 6,081 (2 of 10 runs)", "not seen"]


def test_a_slim_store_gives_what_it_can(full_store, full, tmp_path):
    full_store.export_slim(tmp_path / "slim.h5")
    representation, endpoint = build_tables(grokstore.open(tmp_path / "slim.h5"), names=["S9", "endpoint"])
    assert representation.rows == full["S9"].rows
    assert row(endpoint, "Effective dimensionality") == row(full["endpoint"], "Effective dimensionality")
    assert row(endpoint, "Rank explaining 90% variance") == ["unknown", "unknown"]
    assert "lacks the token tables" in notes(endpoint)


def test_representation_is_only_from_epoch_50000(empty_store, put):
    put(cells("representation", "sphere-fourier")[0], 600, until=40_000)
    assert {each[2] for each in one(empty_store, "S9").rows[1:]} == {"unknown"}
    assert row(one(empty_store, "dimension"), "40,000")[:2] == ["not run", "80.0 (1 of 10 runs)"]


def test_partial_rows_say_what_they_lack(partial):
    assert row(partial["S5"], "20")[0] == "7/7 (7 of 10 runs)"
    assert row(partial["S5"], "100")[:2] == ["0/1 (1 of 10 runs, 1 diverged)", "diverged"]
    assert row(partial["S11"], "1")[:3] == [
        "0/2 (2 of 10 runs, 2 unfinished)",
        "none yet",
        "unknown (1,200 to 50,000)",
    ]
    assert row(partial["S11"], "3") == ["not run", "", ""] * 2
    assert "baseline, 1L (seeds 42, 137 at epoch 1,200)" in notes(partial["S11"])
    assert re.search("baseline, 1L: 2 of 2 runs .* 1,200 of 50,000", notes(partial["S11"]))
    assert partial["S11"].notes[-1] == "grokstore train --group depth"
    assert "grokstore train --group factorial --config N0C0T0W1" in partial["S2"].notes
    assert row(partial["S8"], "Sphere+Fourier, 1L")[3] == "2/2 (4 unknown)"
    assert row(partial["advantage"], "1")[0].endswith("(2 of 25 pairs)")
    assert row(partial["S9"], "Effective dimensionality")[1] == "80.0 (1 of 10 runs)"
    assert not partial["effects"].rows
    assert not any(
        ">50K" in each or "nan" in " ".join(each).split() for t in partial.values() for each in t.rows
    )


def test_an_empty_store(empty_store):
    tables = build_tables(empty_store)
    assert [table.name for table in tables] == list(TABLES)
    for table in tables:
        assert not table.rows
        assert [table.notes[0], type(table.notes[1]), len(table.notes)] == ["Not run.", ShellCommand, 2]


@pytest.mark.parametrize("group", GROUPS)
def test_one_run(empty_store, put, group):
    put(GROUPS[group].cells()[0], 600)
    text = " ".join(cell for table in build_tables(empty_store) for each in table.rows for cell in each)
    assert "1/1 (1 of" in text
    assert "nan" not in text.split()


def test_a_run_censored_early_leaves_the_means_unknown(empty_store, put):
    first, second, third = cells("logit-scale", "scale-1")[:3]
    put(first, 2_000)
    put(second, None, until=1_000)
    put(third, None)
    # The short run may cross at any time yet, so neither mean is known.
    assert row(one(empty_store, "S5"), "1") == [
        "1/3 (3 of 10 runs, 1 unfinished)",
        "unknown (1,500 to 26,000)",
        "unknown (17,667 to 34,000)",
    ]


def test_other_runs_under_the_papers_labels_stay_out(empty_store, put):
    first, second, third, fourth = cells("depth", "sphere-fourier")[:4]
    other = cells("depth", "baseline")[0]
    put(first, 600)
    put(replace(second, labels=second.labels._replace(seed=5)), 5_000)
    put(replace(third, protocol=replace(third.protocol, eval_every=1_000)), 5_000)
    put(replace(fourth, protocol=replace(fourth.protocol, early_stop=False)), 5_000)
    put(replace(other, config=other.config.model_copy(update={"learning_rate": 0.01})), 5_000)
    tables = build_tables(empty_store)
    assert row(tables[0], "1") == ["not run", "", "", "1/1 (1 of 10 runs)", "600", "600"]
    for reason in ("4 runs of depth", "learning_rate (0.01 against 0.0006)", "another seed", "other epochs"):
        assert reason in notes(tables[0])
    assert tables[-1].rows == one(empty_store, "group-depth").rows
    assert list(tables[-1].rows[1][:3]) == ["sphere-fourier", "1", "4/4 (4 of 11 runs)"]
    assert "baseline is stored with other settings" in notes(tables[-1])


def test_another_horizon_is_cut_at_the_papers(empty_store, put):
    short, long = cells("normalization", "layernorm")[0], cells("normalization", "rmsnorm")[0]
    put(replace(short, protocol=replace(short.protocol, horizon=1_000)), None)
    put(replace(long, protocol=replace(long.protocol, horizon=60_000)), 55_000)
    table = one(empty_store, "S4")
    assert row(table, "LayerNorm")[:3] == [
        "0/1 (1 of 10 runs, 1 unfinished)",
        "none yet",
        "unknown (1,000 to 50,000)",
    ]
    assert row(table, "RMSNorm")[:3] == ["0/1 (1 of 10 runs)", ">50K", "50,000"]
    assert "another horizon (1,000; 60,000)" in notes(table)


def test_logs_in_a_group_of_the_paper_are_marked(empty_store):
    log(empty_store, {1: 0.0, 900: 0.2}, "depth", "baseline", 42, 42)
    table = one(empty_store, "S11")
    assert row(table, "1")[:3] == [
        "0/1 (1 of 10 runs, 1 unfinished, 1 imported)",
        "none yet",
        "unknown (900 to 50,000)",
    ]
    assert "inferred from a log's last step" in notes(table)


def test_a_users_logs(empty_store):
    log(empty_store, {0: 0.1, 100: 0.95, 200: 0.96, 1_000: 1.0})
    log(empty_store, {0: 0.1, 1_000: 0.5, 2_000: 1.0}, seed=2, partition=7)
    log(empty_store, {0: 0.1, 1_500: 0.2}, depth=2, horizon=1_500)
    table = build_tables(empty_store)[0]
    assert table.name == "mine"
    assert table.header[4] == "RMST-2K"  # the longest log sets the one horizon
    assert table.rows[0] == [
        "c",
        "1",
        "2/2",
        "1,100 (range 200 to 2,000)",
        "1,100 [100, 1,977]",
        "100.0 ± 0.0%",
    ]
    assert table.rows[1][2:5] == ["0/1 (1 unfinished)", ">1,500", "unknown (1,500 to 2,000)"]
    assert "partitions 0, 7" in notes(table) and "inferred from the longest log" in notes(table)


def test_a_users_study(empty_store, put, tmp_path):
    study = tmp_path / "study.toml"
    text = '[groups."my rates"]\nconfigs = ["baseline", "sphere"]\nseeds = [1, 2]\n'
    text += "partitions = [1, 2]\nhorizon = {}"
    study.write_text(text.format(2_000))
    assert one(empty_store, "my rates", study).notes == ["Not run.", "grokstore train --group 'my rates'"]
    group = read_study(study).groups["my rates"]
    empty_store.records.put_groups({group.name: group.model_dump_json()})
    for cell in group.cells()[:3]:
        put(cell, None)
    table = one(empty_store, "my rates")
    assert table.header[3] == "RMST-2K"
    assert [list(each[:4]) for each in table.rows] == [
        ["baseline", "0/3 (3 of 4 runs)", ">2K", "2,000"],
        ["sphere", "not run", "", ""],
    ]
    study.write_text(text.format(4_000))
    raised = row(one(empty_store, "my rates", study), "baseline")
    assert raised[:3] == ["0/3 (3 of 4 runs, 3 unfinished)", ">2,000", "unknown (2,000 to 4,000)"]


def test_names(empty_store):
    log(empty_store, {1: 0.5}, group="S3")
    assert [table.name for table in build_tables(empty_store, names=["s3", "group-S3", "S3"])] == [
        "S3",
        "group-S3",
    ]
    with pytest.raises(GrokstoreError, match=r"unknown table 'S12'.*Choose from: S11, 1, 2"):
        build_tables(empty_store, names=["S12"])
