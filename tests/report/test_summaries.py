"""A user's own table: its medians, its reasons, its baseline, and what counts as a crossing."""

import csv
import io

import numpy as np
import pytest
from typer.testing import CliRunner

import grokstore
from grokstore.cli.report import app
from grokstore.errors import GrokstoreError
from grokstore.report.render.markup import render
from grokstore.report.results import Results
from grokstore.report.tables import TableCatalogue, build_tables

EPOCHS = np.arange(0, 5001, 100)


def add(store, config, crossings, params=None, depth=1, top=1.0, epochs=EPOCHS, partition=0):
    label = ",".join([config, *(f"{name}={value}" for name, value in (params or {}).items())])
    with store.transaction():
        for seed, crossing in enumerate(crossings):
            accuracy = np.where(epochs >= crossing, top, 0.1)
            frame = {"epoch": epochs, "test_acc": accuracy, "test_loss": 1 - accuracy}
            labels = {"group": "g", "config": label, "seed": seed, "partition": partition, "depth": depth}
            store.add_history(frame, **labels, horizon=5000, params=params)


def table(store, baseline=None, **options):
    return TableCatalogue(Results(store, **options), baseline=baseline).named(["g"])[0]


def tables(store, line):
    words = ["tables", *line.split(), "--store", str(store.path)]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """At each rate sgd takes exactly twice as long as adam, and the high rate is three times as fast."""
    store = grokstore.open(tmp_path_factory.mktemp("sweep") / "runs.h5", "a")
    for config, rate, time in [("adam", 0.1, 900), ("adam", 0.3, 300), ("sgd", 0.1, 1800), ("sgd", 0.3, 600)]:
        add(store, config, [time] * 6, {"rate": rate})
    add(store, "sgd", [500] * 6, {"rate": 0.9})
    return store


def test_a_row_leads_with_crossings_and_the_median_with_its_interval_or_range(empty_store):
    add(empty_store, "few", [300, 500, np.inf])
    add(empty_store, "never", [np.inf] * 3)
    add(empty_store, "ten", range(100, 1001, 100))
    built = table(empty_store)
    assert built.header[:4] == ["Config", "Crossings", "Median epoch", "RMST-5K"]
    assert [row[:3] for row in built.rows] == [
        ["few", "2/3", "500 (range 300 to ∞)"],
        ["never", "0/3", ">5K"],
        ["ten", "10/10", "550 [100, 900]"],  # from the evaluation before the second crossing to the ninth
    ]
    assert built.rows[2][3].startswith("550 [")


def test_logs_that_start_above_the_threshold_get_no_time_and_the_reason(empty_store):
    add(empty_store, "late", [0] * 5, epochs=np.arange(4000, 5001, 100))
    add(empty_store, "whole", [300] * 5)
    built = table(empty_store)
    late, whole = built.records
    assert built.rows[0][2].startswith("at most 4,000") and built.rows[0][3].startswith("unknown")
    assert late["note"] and not whole["note"]
    assert f"late: {late['note']}." in built.notes


def test_logs_that_are_past_the_threshold_one_step_in_say_so(empty_store):
    add(empty_store, "coarse", [0] * 5, epochs=np.array([2500, 5000]))
    add(empty_store, "seen", [2500] * 5, epochs=np.array([0, 2500, 5000]))
    coarse, seen = table(empty_store).records
    assert "5 of 5 runs were past the threshold at their first evaluation" in coarse["note"]
    assert not seen["note"]


def test_crossed_partitions_have_no_p_and_one_can_be_taken(empty_store):
    for partition in (0, 1):
        add(empty_store, "a", [300] * 4, partition=partition)
        add(empty_store, "b", [600] * 4, partition=partition)
    pooled = table(empty_store, "a")
    assert pooled.rows[1][-2:] == ["2.00×", "unknown"]
    assert "--partition N" in " ".join(pooled.notes) and "dim=" not in " ".join(pooled.notes)
    assert "0.029" in tables(empty_store, "--baseline a --partition 1")


def test_logged_runs_are_not_called_imported(empty_store):
    with empty_store.log_run(group="g", config="loop", seed=0, horizon=5000) as run:
        run.log(0, test_acc=0.1)
        run.log(5000, test_acc=1.0)
    assert "All runs were logged." in table(empty_store).notes
    add(empty_store, "file", [300])
    assert [row[1] for row in table(empty_store).rows] == ["1/1 (1 imported)", "1/1 (1 logged)"]


def test_a_sweep_has_a_column_for_each_setting_and_latex_a_caption_and_label(sweep):
    built = table(sweep)
    assert built.header[:3] == ["Config", "rate", "Crossings"]
    latex = render([built], "latex")
    assert "adam & 0.1 & 6/6" in latex and "rate=" not in latex
    assert r"\label{tab:g}" in latex
    assert r"\caption{The first epoch with test accuracy above 95\%, in the group g" in latex


@pytest.mark.parametrize(
    ("baseline", "ratios"),
    [
        ("adam", ["baseline", "baseline", "2.00×", "2.00×", "no match"]),
        ("rate=.3", ["3.00×", "baseline", "3.00×", "baseline", "0.833×"]),
        ("adam,rate=0.3", ["3.00×", "baseline", "6.00×", "2.00×", "1.67×"]),
    ],
)
def test_a_baseline_compares_like_with_like(sweep, baseline, ratios):
    assert [row[-2].partition(" [")[0] for row in table(sweep, baseline).rows] == ratios


def test_p_is_exact_and_corrected_for_the_rows_of_the_table(sweep):
    rows = list(csv.DictReader(io.StringIO(tables(sweep, "--baseline adam --format csv"))))
    row = rows[2]
    assert (row["config"], row["baseline"]) == ("sgd,rate=0.1", "adam,rate=0.1")
    assert float(row["p"]) == pytest.approx(2 / 924)  # two of the ways to choose 6 of 12
    assert float(row["p_holm"]) == pytest.approx(2 * 2 / 924)
    assert [float(row[end]) for end in ("ratio_lo", "ratio_hi")] == pytest.approx([1700 / 900, 1800 / 800])


def test_a_note_compares_over_the_whole_sweep_within_each_value(empty_store):
    for rate, time in [(1, 200), (2, 1000), (3, 2000)]:
        add(empty_store, "adam", [time] * 3, {"rate": rate})
        add(empty_store, "sgd", [2 * time] * 3, {"rate": rate})
    built = table(empty_store, "adam")
    assert [row[-1] for row in built.rows[3:]] == ["0.30"] * 3
    assert "sgd: 2.00× [" in built.notes[0] and built.notes[0].endswith("p 0.00025.")  # 2 / 20³


def test_a_note_says_when_the_correction_leaves_no_row_a_chance(empty_store):
    add(empty_store, "adam", [100, 200, 300, 400])
    add(empty_store, "sgd", [1100, 1200, 1300, 1400])
    assert "no row's p could" not in " ".join(table(empty_store, "adam").notes)  # 2 / 70
    add(empty_store, "lion", [2100, 2200, 2300, 2400])
    assert "no row's p could be below 0.05" in " ".join(table(empty_store, "adam").notes)


def test_a_baseline_may_be_a_depth_and_a_row_that_never_crosses_gets_a_bound(empty_store):
    add(empty_store, "c", [500] * 4)
    add(empty_store, "c", [np.inf] * 4, depth=2)
    assert table(empty_store, "depth=1").rows[1][-2:] == ["more than 10×", "0.029"]


def test_a_setting_that_no_label_spells_out_can_be_the_baseline(empty_store):
    for config, decay, time in [("none", 0, 800), ("some", 1, 200)]:
        frame = {"epoch": EPOCHS, "test_acc": 1.0 * (time <= EPOCHS)}
        labels = {"group": "g", "config": config, "seed": 0, "partition": 0, "depth": 1}
        empty_store.add_history(frame, **labels, params={"decay": decay})
    assert [row[-2] for row in table(empty_store, "decay=0").rows] == ["baseline", "0.250×"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--baseline adamw", "Did you mean 'adam'.*sgd, rate=0.1"),
        ("--baseline adam --table S3", "takes no --baseline"),
        ("--threshold 0.9 --table S3", "takes no --where"),
        ("--threshold 90", "give 0.9"),
        ("--threshold nan", "finite"),
        ("--variable test_loss", "needs --threshold"),
        ("--variable weight_norm --threshold 3", "--direction"),
        ("--variable val_acc", "unknown variable"),
    ],
)
def test_a_slip_is_refused(sweep, line, message):
    with pytest.raises(GrokstoreError, match=message):
        tables(sweep, line)


def test_another_threshold_or_variable_redefines_the_crossing(empty_store):
    add(empty_store, "c", [300, 500], top=0.93)
    assert table(empty_store).rows[0][1] == "0/2"
    assert table(empty_store, threshold=0.9).rows[0][1:3] == ["2/2", "400 (range 300 to 500)"]
    by_loss = table(empty_store, threshold=0.1, variable="test_loss")
    assert by_loss.rows[0][1] == "2/2" and by_loss.rows[0][-1].startswith("0.07")
    assert "test loss below 0.1" in by_loss.caption


def test_the_groups_own_threshold_is_the_default(empty_store, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('[groups.g]\nconfigs = ["baseline"]\nseeds = [0]\npartitions = [0]\nthreshold = 0.9\n')
    add(empty_store, "baseline", [300], top=0.93)
    (built,) = build_tables(empty_store, study)
    assert built.rows[0][1:3] == ["1/1", "300"] and "above 90%" in built.caption


def test_a_group_without_the_metric_says_so(empty_store):
    labels = {"group": "g", "config": "c", "seed": 0, "partition": 0, "depth": 1}
    empty_store.add_history({"epoch": [0, 5], "gap": [3, 1]}, **labels)
    assert table(empty_store).notes == ["No run has measured test_acc. --variable names another metric."]
    assert table(empty_store, variable="gap", threshold=2, direction="below").rows[0][1] == "1/1"
