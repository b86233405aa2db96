"""Settings as axes, phases, scaling laws, alignment and power."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr

import grokstore
from grokstore import stats
from grokstore.errors import SelectionError
from grokstore.stats._power import detections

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


def test_a_u_shape_has_no_exponent():
    law = stats.scaling_law(grokstore.example().cube(group="logit-scale"), "logit_scale")
    assert law[["exponent", "se", "lo", "hi", "intercept"]].to_dataarray().isnull().all()
    assert "turn along logit_scale" in law.note.item()


def sweep(times):
    """Bare histories from {decay: crossings}."""
    epochs = np.arange(0, 20_001, 20)
    curves = 1.0 * (epochs >= np.array(list(times.values()))[..., None])
    labels = {"config": list(map(str, times)), "epoch": epochs, "decay": ("config", list(times))}
    return xr.Dataset({"test_acc": (("config", "seed", "epoch"), curves)}, labels)


def test_a_law_that_is_rejected_has_no_interval():
    plateau = sweep({1: [8000, 9000, 8500], 2: [1000, 1100, 900], 4: [950, 1000, 1050], 8: [1000, 1050, 900]})
    law = stats.scaling_law(plateau, "decay")
    assert law.exponent < 0 and law.lo.isnull() and law.se.isnull() and "no interval" in law.note.item()


def test_a_turn_is_seen_with_one_run_for_each_value_and_with_an_end_that_never_crosses():
    single = sweep({1: [9000], 2: [3100], 4: [1400], 8: [1000], 16: [1500], 32: [2900], 64: [9500]})
    cliff = sweep({1: [8000, 9000, 8500], 2: [4000, 4400, 3800], 4: [2000, 2300, 1900], 8: [np.inf] * 3})
    single_cliff = sweep({0.1: [6000], 0.3: [3100], 1: [1400], 3: [800], 10: [np.inf]})
    for cube in (single, cliff, single_cliff):
        assert stats.scaling_law(cube, "decay").exponent.isnull()


def test_a_setting_that_follows_another_is_refused_until_it_is_dropped():
    cube = sweep({1: [8000, 9000], 2: [4000, 4400]}).assign_coords(width=("config", [8, 16]))
    with pytest.raises(ValueError, match=r"also differ in 'width'.*drop_vars"):
        stats.scaling_law(cube, "decay")
    assert stats.scaling_law(cube.drop_vars("width"), "decay").exponent == pytest.approx(-1, abs=0.05)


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
    with pytest.warns(stats.ConfoundingWarning, match="also differ in 'width'"):
        stats.by_settings(cube.isel(config=[0, 1]), "weight_decay")


def test_each_phase_and_the_table_of_outcomes(store):
    runs = [
        ("grokking", {"crossing": 1400}),
        ("comprehension", {"crossing": 600}),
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
    expected = [[0, 0.1, 1400, 1400, 1, 200, 1200, 1], [5, 0.1, np.nan, np.nan, np.nan, 200, np.nan, np.nan]]
    np.testing.assert_equal(table.loc[[0, 5], columns].to_numpy(float), expected)
    add(store, 1400, group="again", lr=0.1)
    assert table.loc[5, ["time_min", "time_max"]].tolist() == [2000, 6000]
    assert stats.outcomes(store.cube())["repeat"].tolist().count(True) == 1
    assert len(stats.outcomes(store.cube(), unique=True)) == 7


def test_grokking_is_a_crossing_later_than_three_times_the_memorisation(store):
    for seed, crossing in enumerate([725, 150, 175]):
        add(store, crossing, seed, memorised=50, step=25)
    cube = store.cube().squeeze()
    assert stats.phase(cube).values.tolist() == ["grokking", "comprehension", "grokking"]
    assert stats.phase(cube, delay=1000).values.tolist() == ["comprehension"] * 3
    assert stats.phase(cube, horizon=500).values.tolist() == ["memorization", "comprehension", "grokking"]


def test_alignment_leaves_out_and_counts_the_runs_that_did_not_cross(store):
    for seed, crossing in enumerate([400, 1000, np.inf]):
        add(store, crossing, seed)
    aligned = stats.align(store.cube()).squeeze()
    np.testing.assert_equal(aligned.gap.sel(lag=[-600, 0]).values, [[np.nan, 200], [200, 500], [np.nan] * 2])
    assert (aligned.runs, aligned.left_out) == (2, 1)


def test_the_simulated_test_is_that_of_compare():
    rng = np.random.default_rng(0)
    times = np.ceil(rng.lognormal(1, 0.4, (150, 2, 6)) * [[1], [1.7]])
    times[times > 7] = np.inf
    labels = {"config": ["a", "b"], "epoch": np.arange(8)}
    curves = 1.0 * (labels["epoch"] >= times[..., None])
    result = stats.compare(
        xr.Dataset({"test_acc": (("trial", "config", "seed", "epoch"), curves)}, labels), "a", "b"
    )
    expected = np.where(result.p <= 0.05, np.sign(result.a_faster - 0.5), 0)
    assert 0.2 < expected.mean() < 0.8 and (detections(times.reshape(150, 12), 0.05) == expected).all()


def test_one_stuck_run_does_not_pass_for_a_wide_spread(store):
    with store.transaction():
        for seed, crossing in enumerate([400, 600, 600, 600, 800, 800, 800, 1000, 1200, np.inf]):
            add(store, crossing, seed, watched=50_000, horizon=50_000)
    result = stats.seeds_needed(store.cube(), ratio=2).squeeze()
    assert result.stuck == 0.1 and result.sigma < 0.4 and 6 <= result.seeds <= 14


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
    too_few = stats.seeds_needed(store.cube(group="g", seed=[0, 1]))
    assert too_few.seeds.isnull() and "three crossings" in too_few.note.item()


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
    assert stats.phase(cube).values.tolist() == ["undecided", "memorization", "grokking"]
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
    assert (row.horizon, row.undecided, row.unfinished) == (99, 0, 0)
    assert (row.rmst, row.final_mean) == pytest.approx(((99 + 50 + 30) / 3, 2 / 3))
    assert stats.phase(cube).values.tolist() == ["memorization", "grokking", "grokking"]
    assert stats.summary(cube.sel(epoch=slice(None, 75))).rmst_note == "watched only to epoch 70 of 99"


def test_outcomes_keep_settings_that_diverge_alike_and_drop_those_that_no_run_has(store):
    for lr in (10, 100):
        with store.log_run(group="g", config=f"lr={lr}", seed=0, horizon=100, params={"lr": lr}) as run:
            run.log(0, test_acc=0.01)
            run.log(1, train_loss=np.nan)
    table = stats.outcomes(store.cube(), unique=True)
    assert table.lr.tolist() == [10, 100] and "weight_decay" not in table
