"""Settings as axes, phases, scaling laws, alignment and power."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import grokstore
from grokstore import stats
from grokstore.errors import SelectionError
from grokstore.stats._power import logrank_z

R = Path(__file__).parent / "r"


@pytest.fixture
def store(tmp_path):
    return grokstore.open(tmp_path / "runs.h5", "a")


def add(store, crossing, seed=0, memorised=200, watched=6000, horizon=6000, step=200, group="g", **params):
    epochs = np.arange(0, watched + 1, step)
    frame = {"epoch": epochs, "test_acc": 1.0 * (epochs >= crossing), "gap": epochs / 2}
    frame["weight_norm"] = sum(params.values())  # or equal curves would pass for one trajectory
    frame |= {"train_acc": 1.0 * (epochs >= memorised)} if memorised else {}
    label = ",".join(f"{name}={value}" for name, value in params.items()) or "c"
    store.add_history(
        frame, group=group, config=label, seed=seed, partition=0, depth=1, horizon=horizon, params=params
    )


def test_the_scaling_law_is_survregs(store):
    with store.transaction():
        for run in pd.read_csv(R / "sweep.csv").itertuples():
            add(
                store,
                run.crossing,
                run.seed,
                watched=run.watched,
                weight_decay=run.weight_decay,
                width=run.width,
            )
    law, expected = stats.scaling_law(store.cube(), ["weight_decay", "width"]), pd.read_csv(R / "law.csv")
    assert [law.intercept.item(), *law.exponent.values, law.sigma.item()] == pytest.approx(
        expected.estimate.tolist(), rel=1e-6
    )
    assert law.se.values == pytest.approx(expected.se[1:3].tolist(), rel=1e-5)
    assert law.lo[0] < -1.2 < law.hi[0] and law.setting.values.tolist() == ["weight_decay", "width"]
    with pytest.raises(ValueError, match="differ in 'width'"):
        stats.scaling_law(store.cube(), "weight_decay")
    one = stats.by_settings(store.cube(), "weight_decay", "width").sel(width=32)
    assert stats.scaling_law(one, "weight_decay").exponent.item() == pytest.approx(
        stats.scaling_law(store.cube(width=32.0), "weight_decay").exponent.item()
    )


@pytest.mark.parametrize(
    ("crossings", "message"),
    [
        ({0: [400, 800], 1: [400, 1000]}, "no logarithm"),
        ({1: [400, 800, 1200], 2: [np.inf] * 3}, "cannot identify an exponent"),
        ({1: [800] * 3, 2: [400] * 3}, "cannot identify the spread"),
        ({1: [800, 1000, 800], 2: [400, 600, 600]}, "cannot identify the spread"),
    ],
)
def test_a_law_that_the_runs_cannot_give_is_refused(store, crossings, message):
    for decay, times in crossings.items():
        for seed, time in enumerate(times):
            add(store, time, seed, weight_decay=decay)
    with pytest.raises(ValueError, match=message):
        stats.scaling_law(store.cube(), "weight_decay")


def test_a_u_shape_is_no_power_law():
    with pytest.warns(stats.StatsWarning, match="do not follow a power law"):
        stats.scaling_law(grokstore.example().cube(group="logit-scale"), "logit_scale")


def test_settings_select_and_become_sorted_axes_with_empty_gaps(store):
    for decay, width, crossing in [(10, 8, 200), (2, 8, 400), (2, 16, 600)]:
        add(store, crossing, weight_decay=decay, width=width)
    assert (
        store.runs(weight_decay=2.0).width.tolist() == [16, 8]
        and store.cube(width=[8, 16]).sizes["config"] == 3
    )
    for selection, message in ({"widht": 8}, "Did you mean 'width'"), ({"width": 9}, "Choose from: 8, 16"):
        with pytest.raises(SelectionError, match=message):
            store.cube(**selection)
    cube, names = store.cube(), ("weight_decay", "width")
    for summary in (
        stats.by_settings(stats.summary(cube), *names),
        stats.summary(stats.by_settings(cube, *names)),
    ):
        np.testing.assert_equal(summary.rmst.squeeze().transpose(*names).values, [[400, 600], [200, np.nan]])
        assert (
            summary.weight_decay.values.tolist() == [2, 10]
            and summary.config.sel(weight_decay=10, width=16) == ""
        )
    with pytest.raises(ValueError, match="differ in 'width'"):
        stats.by_settings(cube, "weight_decay")
    with pytest.warns(stats.StatsWarning, match="also differ in 'width'"):
        stats.by_settings(cube.isel(config=[0, 1]), "weight_decay")


def test_each_phase_and_the_table_of_outcomes(store):
    runs = [
        ("grokking", {"crossing": 1400}),
        ("comprehension", {"crossing": 1200}),
        ("comprehension", {"crossing": 3000, "memorised": np.inf}),
        ("memorization", {"crossing": np.inf}),
        ("confusion", {"crossing": np.inf, "memorised": np.inf}),
        ("undecided", {"crossing": np.inf, "watched": 2000}),
        ("undecided", {"crossing": 3000, "memorised": None}),
    ]
    for seed, (_, run) in enumerate(runs):
        add(store, seed=seed, lr=0.1, **run)
    table = stats.outcomes(store.cube())
    assert (
        table.phase.tolist()
        == stats.phase(store.cube()).values.ravel().tolist()
        == [phase for phase, _ in runs]
    )
    columns = ["seed", "lr", "crossing", "time", "event", "memorization", "delay", "final"]
    expected = [[0, 0.1, 1400, 1400, 1, 200, 1200, 1], [5, 0.1, np.nan, 2000, 0, 200, 1800, np.nan]]
    np.testing.assert_equal(table.loc[[0, 5], columns].to_numpy(float), expected)
    add(store, 1400, group="again", lr=0.1)
    with pytest.warns(stats.StatsWarning, match="1 rows repeat"):
        assert len(stats.outcomes(store.cube())) == 8
    assert len(stats.outcomes(store.cube(), unique=True)) == 7


def test_alignment_leaves_out_and_counts_the_runs_that_did_not_cross(store):
    for seed, crossing in enumerate([400, 1000, np.inf]):
        add(store, crossing, seed)
    aligned = stats.align(store.cube()).squeeze()
    np.testing.assert_equal(aligned.gap.sel(lag=[-600, 0]).values, [[np.nan, 200], [200, 500], [np.nan] * 2])
    assert (aligned.runs, aligned.left_out) == (2, 1)


def test_the_simulated_test_is_scipys_logrank():
    rng = np.random.default_rng(0)
    time, event = rng.integers(1, 6, (5, 16)).astype(float), rng.random((5, 16)) < 0.7
    for z, times, events in zip(logrank_z(time, event), time, event, strict=True):
        sides = (
            scipy.stats.CensoredData.right_censored(times[at], ~events[at])
            for at in (slice(8), slice(8, None))
        )
        assert z == pytest.approx(scipy.stats.logrank(*sides).statistic)


def test_seeds_needed_is_near_the_t_tests_and_grows_with_censoring(store):
    times = 2000 * np.exp(0.3 * scipy.stats.norm.ppf((np.arange(20) + 0.5) / 20))
    with store.transaction():
        for seed, time in enumerate(times):
            add(store, time, seed, step=20)
            add(store, time, seed, step=20, watched=1700, horizon=1700, group="short")
    whole, short = (
        stats.seeds_needed(store.cube(group=group), ratio=1.4).squeeze() for group in ("g", "short")
    )
    t_test = 2 * (2.8 * 0.3 / np.log(1.4)) ** 2 + 1
    assert (
        t_test <= whole.seeds <= 1.3 * t_test
        and 0.8 <= whole.power < 0.86
        and short.seeds > 1.5 * whole.seeds
    )
    with pytest.warns(stats.StatsWarning, match="three crossings"):
        assert stats.seeds_needed(store.cube(group="g", seed=[0, 1])).seeds.isnull()


def test_logs_that_end_at_their_crossing_need_as_many_seeds_as_whole_ones(store):
    with store.transaction():
        for seed, crossing in enumerate([1400, 1800, 2000, 2600, 3200]):
            add(store, crossing, seed, watched=60_000, horizon=60_000, group="whole")
            add(store, crossing, seed, watched=crossing, horizon=None, group="short")
    whole, short = (stats.seeds_needed(store.cube(group=g), 1.5).seeds.item() for g in ("whole", "short"))
    assert short == whole


def test_a_log_that_was_cut_short_is_no_failure(store):
    add(store, np.inf, 0, watched=600, horizon=None)
    add(store, np.inf, 1, watched=6000, horizon=None)
    add(store, 3000, 2, watched=3000, horizon=None)
    cube = store.cube().squeeze()
    with pytest.warns(stats.StatsWarning, match="as early as 600, while others cross as late as 3,000"):
        assert stats.phase(cube).values.tolist() == ["undecided", "memorization", "grokking"]
    with pytest.warns(stats.StatsWarning, match="as early as 600"):
        np.testing.assert_equal(stats.persistence(cube).crossed.values, [np.nan, 0, 1])
    assert stats.persistence(cube, horizon=600).crossed.values.tolist() == [0, 0, 0]


def test_a_loss_that_is_logged_after_the_last_test_leaves_no_run_undecided(store):
    for seed, crossing in enumerate([np.inf, 50, 30]):
        with store.log_run(group="g", config="c", seed=seed) as run:
            for epoch in range(100):
                run.log(epoch, train_loss=1 / (epoch + 1))
                if epoch % 10 == 0:
                    run.log(epoch, train_acc=1.0, test_acc=float(epoch >= crossing))
            if seed == 2:
                run.stop()
    cube = store.cube().squeeze()
    row = stats.summary(cube)
    assert (row.horizon, row.undecided, row.unfinished) == (90, 0, 0)
    assert (row.rmst, row.final_mean) == pytest.approx(((90 + 50 + 30) / 3, 2 / 3))
    assert stats.phase(cube).values.tolist() == ["memorization", "comprehension", "comprehension"]
    assert stats.summary(cube.sel(epoch=slice(None, 75))).rmst_note == "watched only to epoch 70 of 99"


def test_outcomes_keep_settings_that_diverge_alike_and_drop_those_that_no_run_has(store):
    for lr in (10, 100):
        with store.log_run(group="g", config=f"lr={lr}", seed=0, horizon=100, params={"lr": lr}) as run:
            run.log(0, test_acc=0.01)
            run.log(1, train_loss=np.nan)
    table = stats.outcomes(store.cube(), unique=True)
    assert table.lr.tolist() == [10, 100] and "weight_decay" not in table
