import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

import grokstore
from grokstore.paper.compare.published import published
from grokstore.paper.compare.significance import DOUBT, count_p, mean_p, ratio_p, restricted
from grokstore.paper.compare.tables import compare_tables
from grokstore.paper.quantities import Sample
from grokstore.report.render import hypertext
from grokstore.report.render.markup import render
from grokstore.report.results import Results
from grokstore.report.rows.baseline import holm
from grokstore.study import paper

PUBLISHED_LIKE = [400, 600, 600, 600, 600, 800, 800, 800, 1_000, 1_000]  # Sphere+Fourier's is 720 ± 215


def records(store):
    return [record for table in compare_tables(Results(store)) for record in table.records]


def verdicts(found, config, depth=1):
    return {r["statistic"]: r["verdict"] for r in found if (r["config"], r["depth"]) == (config, depth)}


def sample(values):
    return Sample(len(values), np.mean(values), np.std(values, ddof=1))


@pytest.fixture(scope="module")
def full(full_store):
    return records(full_store)


@pytest.fixture
def train(empty_store, invented):
    def train(group, config, crossings, change=lambda cell: cell, **cut):
        cells = [cell for cell in paper().groups[group].cells() if cell.labels.config == config]
        with empty_store.transaction():
            for cell, crossing in zip(cells, crossings, strict=False):
                empty_store.records.put_run(invented.invent(change(cell), invented.Plan(crossing), **cut))
        return [record for record in records(empty_store) if record["group"] == group]

    return train


def test_counts_take_fishers_test():
    for a, n, b, m in [(10, 10, 2, 10), (0, 10, 0, 10), (3, 7, 19, 22), (8, 25, 16, 25)]:
        assert count_p(a, n, b, m) == pytest.approx(scipy.stats.fisher_exact([[a, n - a], [b, m - b]]).pvalue)
    assert count_p(8, 25, 20, 25, effect=2) > 10 * count_p(8, 25, 20, 25)


def test_means_take_students_test_beyond_the_allowance():
    ours, theirs = Sample(10, 1_100, 300), Sample(8, 720, 215)
    expected = scipy.stats.ttest_ind_from_stats(1_000, 300, 10, 720, 215, 8).pvalue
    assert mean_p(ours, theirs, allowance=100) == pytest.approx(expected)
    assert mean_p(Sample(10, 0.9996, 0), Sample(10, 1, 0), allowance=0.0005) == 1
    assert mean_p(Sample(10, 800, 200), Sample(2, 44_100, 6_081), allowance=100) < 1e-9
    assert math.isnan(mean_p(Sample(2, 800, 200), Sample(2, 44_100, 6_081), allowance=100))


def test_ratios():
    theirs = [Sample(10, 9_420, 1_656), Sample(10, 820, 175)]
    assert ratio_p([Sample(10, 18_840, 3_000), Sample(10, 1_640, 350)], theirs, 100) == 1
    assert ratio_p([Sample(10, 9_420, 1_656), Sample(10, 3_000, 500)], theirs, 100) < 1e-6


@pytest.mark.parametrize("allowance", [0, 20])
def test_the_p_of_a_ratio_worked_by_hand(allowance):
    ours = [Sample(10, 11_000, 2_000), Sample(6, 700, 100)]
    theirs = [Sample(5, 9_000, 1_000), Sample(6, 900, 200)]
    numerators = (9 * 2_000**2 + 4 * 1_000**2) / 13 * (1 / 10 + 1 / 5) / 10_000**2
    denominators = (5 * 100**2 + 5 * 200**2) / 10 * (1 / 6 + 1 / 6) / 800**2
    excess = math.log(11 / 9 * 9 / 7) - allowance / 10_000 - allowance / 800
    expected = 2 * scipy.stats.t.sf(excess / math.sqrt(numerators + denominators), df=10)
    assert ratio_p(ours, theirs, allowance) == pytest.approx(expected)
    assert ratio_p(theirs, ours, allowance) == pytest.approx(expected)


def test_two_ratios_from_one_distribution_give_a_p_below_5_percent_about_that_often():
    """The test is a little cautious, since it takes the degrees of freedom of one mean."""
    draws = np.random.default_rng(0).normal([[9_400], [820]], [[1_650], [175]], (2_000, 2, 2, 10))
    p = np.array([ratio_p([*map(sample, ours)], [*map(sample, theirs)], 0) for ours, theirs in draws])
    assert 0.03 < np.mean(p < 0.05) <= 0.055


def test_the_sd_behind_an_rmst():
    times = [800, 3_000, 21_000, 50_000, 50_000]
    assert restricted(sample(times[:3]), 5, np.mean(times), 50_000).sd == pytest.approx(np.std(times, ddof=1))


def test_holm():
    assert holm({"a": 0.01, "b": 0.04, "c": 0.03}) == pytest.approx({"a": 0.03, "b": 0.06, "c": 0.06})


@pytest.mark.parametrize(("median", "sigma"), [(700, 0.3), (2_000, 0.7), (14_000, 0.8), (60_000, 0.3)])
def test_two_samples_of_one_skewed_and_censored_distribution_seldom_fail_to_agree(median, sigma):
    draws = np.random.default_rng(0).lognormal(math.log(median), sigma, (2_000, 2, 10))
    times = np.minimum(np.ceil(draws / 200) * 200, 50_000)
    assert np.mean([mean_p(sample(a), sample(b), 100.5) < DOUBT for a, b in times]) <= DOUBT


def test_every_published_number_has_one_verdict(full):
    assert len(full) == len({number.key for number in published()}) == 287
    assert sum(len(record["printed_in"].split()) for record in full) == len(published()) == 369
    shared = [r for r in full if (r["paper"], r["statistic"]) == (720, "conditional_epoch")]
    assert [r["printed_in"] for r in shared] == ["S11 S6 S4 S2 S10 text"]


def test_runs_like_the_papers_agree_and_the_rest_differ(full):
    """The invented crossings and relapses follow the paper. The invented token tables do not."""
    assert all(record["complete"] for record in full)
    for record in full:
        if record["statistic"] in ("crossings", "rmst", "persistent", "ever_relapsed", "paired_advantage"):
            assert record["verdict"] == "agrees"
    assert verdicts(full, "sphere-fourier")["rank99"] == "differs"
    assert verdicts(full, "baseline", 2)["conditional_epoch"] == "agrees"
    assert verdicts(full, "sphere-fourier", 16)["conditional_epoch"] == "agrees"  # >50K on both sides
    assert verdicts(full, "sub-113")["conditional_epoch"] == "inconclusive"  # one crossing on each side
    assert "not enough runs" not in {record["verdict"] for record in full}


def test_nothing_published_appears_as_ours(empty_store):
    tables = compare_tables(Results(empty_store))
    assert list(tables[0].rows[-1]) == ["Total", "287", "0", "0", "0", "287"]
    assert not any(table.rows for table in tables[1:])
    assert all(math.isnan(record["ours"]) for table in tables for record in table.records)


def test_a_partial_row_never_agrees(partial_store):
    found = records(partial_store)
    assert all(record["complete"] for record in found if record["verdict"] == "agrees")
    for config in ("scale-20", "N1C1T0W0"):  # three runs absent, and one still open
        assert set(verdicts(found, config).values()) == {"not enough runs"}
    assert set(verdicts(found, "scale-2").values()) == {"agrees"}


def test_a_number_is_taken_from_any_group_that_has_its_runs(train, empty_store):
    found = train("normalization", "sphere-fourier", PUBLISHED_LIKE)
    assert list(verdicts(found, "sphere-fourier").values()) == ["agrees"] * 4
    assert [r["ours"] for r in found if r["config"] == "sphere-fourier"][:3] == [10, 720, 720]
    assert "correction for 3 tests" in " ".join(compare_tables(Results(empty_store))[0].notes)


def test_slower_runs_differ(train):
    found = verdicts(
        train("depth", "sphere-fourier", [3 * time for time in PUBLISHED_LIKE]), "sphere-fourier"
    )
    assert found == {"crossings": "agrees", "conditional_epoch": "differs", "rmst": "differs"}


def test_a_narrow_agreement_shows_its_p(train, empty_store):
    train("depth", "sphere-fourier", PUBLISHED_LIKE)
    train("depth", "baseline", [44_000] * 8 + [None] * 2)  # against 2 of 10
    assert compare_tables(Results(empty_store))[1].rows[0][2:] == ["8/10", "2/10", "agrees (p = 0.0230)"]


def test_a_doubtful_difference_is_no_agreement(train):
    for i in range(5):
        train("frequencies", f"random-{i}", PUBLISHED_LIKE)
    found = train("depth", "sphere-fourier", [time + 400 for time in PUBLISHED_LIKE[:-1]] + [1_000])
    (record,) = (
        r for r in found if (r["config"], r["depth"], r["statistic"]) == ("sphere-fourier", 1, "rmst")
    )
    assert record["p"] < DOUBT
    assert record["verdict"] == "inconclusive"


def test_an_epoch_that_one_side_lacks_is_inconclusive_once_every_run_is_in(train):
    def epoch(crossings):  # against none of ten
        return verdicts(train("transfer", "add-59", crossings), "add-59")["conditional_epoch"]

    assert epoch([30_000] + [None] * 8) == "not enough runs"
    assert epoch([30_000] + [None] * 9) == "inconclusive"


def test_every_output_has_the_inconclusive_verdict(train, empty_store):
    train("transfer", "add-59", [30_000] + [None] * 9)
    tables = compare_tables(Results(empty_store))
    total = dict(zip(tables[0].header, tables[0].rows[-1], strict=True))
    assert total["Inconclusive"] == "1"
    for name in "terminal", "markdown", "latex", "csv":
        (line,) = (line for line in render(tables, name).splitlines() if "inconclusive" in line)
        assert "30000" in line.replace(",", "").replace("{}", "")
    assert hypertext.tables(tables, "compare").count('<span class="inconclusive">') == 1


def test_a_partial_count_differs_only_if_it_must(train):
    assert verdicts(train("transfer", "add-59", [1_000] * 2), "add-59")["crossings"] == "not enough runs"
    found = verdicts(train("transfer", "add-59", [1_000] * 9), "add-59")
    assert (found["crossings"], found["rmst"]) == ("differs", "not enough runs")


def test_runs_that_were_not_watched_to_the_horizon_do_not_agree_with_none_crossing(train):
    found = train("normalization", "layernorm", [None] * 10, until=49_800)
    assert set(verdicts(found, "layernorm").values()) == {"not enough runs"}


def test_other_settings_are_not_compared(train, empty_store):
    def faster(cell):
        return replace(cell, config=cell.config.model_copy(update={"learning_rate": 0.001}))

    found = train("depth", "sphere-fourier", PUBLISHED_LIKE, faster)
    assert {record["verdict"] for record in found} == {"not enough runs"}
    assert "Left out: 10 runs of depth" in " ".join(compare_tables(Results(empty_store))[0].notes)


def test_unlike_copies_of_a_row_are_each_compared(train, empty_store):
    train("depth", "sphere-fourier", PUBLISHED_LIKE)
    for seed in paper().groups["frequencies"].seeds:
        frame = {"epoch": [1, 9_000 + seed % 3 * 200], "test_acc": [0.0, 1.0]}
        labels = {"group": "frequencies", "config": "sphere-fourier", "partition": 42, "depth": 1}
        empty_store.add_history(frame, **labels, seed=seed)
    found = [r for r in records(empty_store) if (r["paper"], r["statistic"]) == (720, "rmst")]
    assert [(r["group"], r["imported"], r["verdict"]) for r in found] == [
        ("depth", 0, "agrees"),
        ("frequencies", 10, "differs"),
    ]


def test_only_the_shipped_second_try_is_called_one(empty_store, full_store):
    def noted(store):
        return [table.name for table in compare_tables(Results(store)) if "second try" in str(table.notes)]

    empty_store.merge(grokstore.example().path)
    assert noted(empty_store) == ["compare-S11"]
    assert noted(full_store) == []


def test_the_comparison_says_how_it_reads_the_unlabelled_partitions():
    tables = compare_tables(Results(grokstore.example()))
    assert [table.name for table in tables if "read them as 42 to 46" in str(table.notes)] == ["compare-text"]
