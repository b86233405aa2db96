"""Random chains of xarray operations on a cube with every kind of run: the right value, or a refusal.

The right value is that of a cube built anew from what the chain should have kept: the runs still present,
each watched to the last epoch that still shows a real measurement.
"""

import inspect
import io
import random
from math import inf, nan

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import grokstore
from grokstore import stats

HORIZON = 2000
RUNS = [  # crossing, relapse, last epoch, options
    (600, None, HORIZON, {}),
    (400, (800, 1000), HORIZON, {}),
    (1200, (1800, HORIZON), HORIZON, {}),
    (inf, None, HORIZON, {}),
    (1000, None, 1000, {"status": "stopped"}),
    (1400, None, 1600, {"status": "stopped"}),
    (inf, None, 200, {}),
    (600, None, 1200, {}),
    (inf, None, 600, {"status": "diverged"}),
    (400, None, 1400, {"status": "diverged"}),
]
PAIR = ("N0", "N1")
STATISTICS = {
    "summary": stats.summary,
    "to 800": lambda c: stats.summary(c, horizon=800),
    "loss": lambda c: stats.summary(c, variable="test_loss", threshold=0.1),
    "first_crossing": stats.first_crossing,
    "accuracy": stats.accuracy,
    "grokking_delay": stats.grokking_delay,
    "fourier_timing": stats.fourier_timing,
    "persistence": stats.persistence,
    "relapse_episodes": lambda c: stats.relapse_episodes(c).to_dataframe()[
        ["config", "seed", "start", "end", "lowest"]
    ],
    "phase": lambda c: stats.phase(c).to_dataset(),
    "outcomes": lambda c: stats.outcomes(c)[
        ["config", "seed", "time", "time_min", "delay", "phase", "final"]
    ],
    "align": lambda c: stats.align(c)[["test_acc", "fve_top5"]],
    "rmst": lambda c: stats.rmst(stats.first_crossing(c)),
    "kaplan_meier": stats.kaplan_meier,
    "compare": lambda c: stats.compare(c, *PAIR),
    "logrank": lambda c: stats.logrank(c, *PAIR),
    "rmst_contrast": lambda c: stats.rmst_contrast(c, *PAIR, horizon=200, threshold=0.1),
    "conditional_ratio": lambda c: stats.conditional_ratio(c, *PAIR),
    "paired_advantage": lambda c: stats.paired_advantage(c, *PAIR, replicates=9)[
        ["estimate_min", "lo", "pairs"]
    ],
    "matched_endpoints": lambda c: stats.matched_endpoints(c, *PAIR, horizon=200),
    "matched_difference": lambda c: stats.matched_difference(c, *PAIR, threshold=0.1),
    "factorial_effects": lambda c: stats.factorial_effects(c, "N", replicates=9),
    "crossed_bootstrap": lambda c: stats.crossed_bootstrap(stats.fourier_timing(c).fve_peak)[
        ["estimate", "n"]
    ],
    "scaling_law": lambda c: stats.scaling_law(c, "rate"),
    "seeds_needed": lambda c: stats.seeds_needed(c.sel(config="N0"), 20, power=0.1),
    "by_settings": lambda c: stats.summary(stats.by_settings(c, "rate")),
    "geometry": lambda c: stats.geometry(with_tables(c), 200)[["test_acc", "norm_cv"]],
}


def with_tables(cube):
    table = np.random.default_rng(0).normal(size=(1, 5, 3))
    table = xr.DataArray(table, {"checkpoint": [200]}, ("checkpoint", "token", "feature"))
    return cube.assign(token_embedding=table.where(cube.seed >= 0))


def test_every_public_statistic_of_histories_is_tried():
    takes_a_cube = {
        name
        for name in stats.__all__
        if inspect.isfunction(function := getattr(stats, name))
        and next(iter(inspect.signature(function).parameters)) in ("cube", "time", "values", "pilot", "x")
    }
    assert takes_a_cube <= STATISTICS.keys()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = grokstore.open(tmp_path_factory.mktemp("chains") / "runs.h5", "a")
    grids = {"N0": (0, 200), "N1": (0, 200), "other": (1, 100)}
    with store.transaction():
        for config, (first, step) in grids.items():
            runs = RUNS[::-1] if config == "N1" else RUNS[: 6 if config == "other" else None]
            for seed, (crossing, relapse, last, options) in enumerate(runs):
                epochs = np.array([first, *range(step, last + 1, step)])
                low, high = relapse or (inf, inf)
                above = (epochs >= crossing) & ~((low <= epochs) & (epochs <= high))
                test_acc = (
                    np.where(above, 0.96, 0.05) + np.minimum(epochs / 1e5, 0.02) + 0.1 * (epochs > 1) * ~above
                )
                history = {
                    "epoch": epochs,
                    "test_acc": np.where(epochs % 200 > 1, nan, test_acc) if seed == 0 else test_acc,
                    "train_acc": np.where(epochs >= 200, 1, 0.1),
                    "test_loss": 1 - test_acc,
                    "fve_top5": 0.1 + epochs / (4030 + 100 * seed),
                }
                labels = {"group": "g", "config": config, "seed": seed, "partition": 0, "depth": 1}
                store.add_history(
                    history, **labels, horizon=HORIZON, params={"rate": step + ord(config[1])}, **options
                )
    return store


def metrics(cube, change):
    return cube.assign(
        {name: change(cube[name]) for name in ("test_acc", "train_acc", "test_loss", "fve_top5")}
    )


def some(rng, cube, dim):
    return rng.sample(range(cube.sizes[dim]), max(1, cube.sizes[dim] - rng.randint(1, 3)))


def halves(cube, dim):
    return xr.concat(
        [cube.isel({dim: slice(1, None)}), cube.isel({dim: slice(1)})], dim, data_vars="minimal", join="exact"
    )


def netcdf(cube):
    file = io.BytesIO()
    text = {name: array.astype(str) for name, array in cube.items() if array.dtype == object}
    real = cube.status.copy(data=np.vectorize(lambda status: isinstance(status, str))(cube.status))
    cube.assign(text).assign(present=(cube.present == 1) & real).to_netcdf(file, engine="h5netcdf")
    return xr.load_dataset(io.BytesIO(file.getvalue()), engine="h5netcdf")


# Each takes a cube, a source of chance and an epoch.
HARMLESS = {
    "load": lambda c, rng, e: c.compute(),
    "netcdf": lambda c, rng, e: netcdf(c),
    "copy": lambda c, rng, e: c.copy(deep=True),
    "transpose": lambda c, rng, e: c.transpose(*rng.sample(list(c.dims), len(c.dims))),
    "squeeze": lambda c, rng, e: c.squeeze({"group", "depth"} & set(c.dims)),
    "reverse": lambda c, rng, e: c.isel(epoch=slice(None, None, -1)),
    "concat": lambda c, rng, e: halves(c, rng.choice(["seed", "epoch"])),
    "widen": lambda c, rng, e: c.reindex(epoch=np.union1d(c.epoch, [e + 50])),
    "float32": lambda c, rng, e: metrics(c, lambda x: x.astype("float32")),
    "fill": lambda c, rng, e: metrics(c, lambda x: x.fillna(rng.choice([0, 1, -1]))),
    "fill all": lambda c, rng, e: c.fillna(rng.choice([0, 1])),
}
SELECTING = {
    "seeds": lambda c, rng, e: c.isel(seed=some(rng, c, "seed")),
    "configs": lambda c, rng, e: c.sel(config=["N1", "N0"]),
    "mask seed": lambda c, rng, e: c.where(c.seed != rng.randrange(10)),
    "more seeds": lambda c, rng, e: c.reindex(seed=np.union1d(c.seed, [77])),
    "end": lambda c, rng, e: c.isel(epoch=(c.epoch <= e).values),
    "mask end": lambda c, rng, e: c.where(c.epoch <= e),
    "mask metrics": lambda c, rng, e: metrics(c, lambda x: x.where(c.epoch <= e)),
}
HARMFUL = {
    "start": lambda c, rng, e: c.isel(epoch=(c.epoch >= e).values),
    "thin": lambda c, rng, e: c.thin(epoch=rng.randint(2, 5)),
    "drop epochs": lambda c, rng, e: c.isel(epoch=some(rng, c, "epoch")),
    "repeat": lambda c, rng, e: c.isel(epoch=[0, *range(c.sizes["epoch"])]),
    "dropna": lambda c, rng, e: c.dropna("epoch", subset=["test_acc"], thresh=rng.randint(1, 12)),
    "mask values": lambda c, rng, e: c.where(c.test_acc < 0.9),
    "rescale": lambda c, rng, e: c.assign_coords(epoch=c.epoch * rng.choice([0.5, 2, 10])),
    "offset": lambda c, rng, e: c.assign_coords(epoch=c.epoch + rng.choice([-200, 1, 200])),
    "shift": lambda c, rng, e: c.shift(epoch=rng.choice([-1, 1])),
    "resample": lambda c, rng, e: c.sortby("epoch").reindex(epoch=range(0, HORIZON + 1, 50), method="ffill"),
    "shift metrics": lambda c, rng, e: metrics(c, lambda x: x.shift(epoch=rng.choice([-1, 1]))),
    "percent": lambda c, rng, e: metrics(c, lambda x: x * 100),
}
OPERATIONS = HARMLESS | SELECTING | HARMFUL


def outcome(statistic, cube):
    """The result, or None if it is refused. A warning fails the test."""
    try:
        return statistic(cube)
    except ValueError as error:
        assert "; " in str(error), "a refusal gives its way out"
        return None


def rebuilt(whole, changed):
    """The cubes that a changed one may stand for, made by plain selection."""
    whole = whole.sel(config=changed.config.values).reindex(seed=changed.seed.values)
    changed = changed.drop_vars(["group", "depth"]).squeeze({"group", "depth"} & set(changed.dims))
    kept = (changed.present == 1) & (whole.present == 1)
    kept = kept.any(set(kept.dims) - {"config", "seed"})
    real = abs(changed.test_acc.reindex(epoch=whole.epoch) - whole.test_acc) < 1e-6
    last = int(whole.epoch.where(real).fillna(-1).max())
    # Between two evaluations of the runs that are left, a cut may lie anywhere.
    later = whole.epoch.where(whole.test_acc.where(kept).notnull() & (whole.epoch > last)).fillna(inf).min()
    ends = whole.epoch.values[(whole.epoch >= last) & (whole.epoch < later)].tolist() or [last]
    for end in ends[::-1]:
        yield whole.assign(present=kept & (whole.present == 1)).sel(epoch=slice(None, end))


def same(got, want):
    if isinstance(got, pd.DataFrame):
        got, want = (table.sort_values(list(table)[:3], ignore_index=True) for table in (got, want))
        got, want = got.to_xarray(), want.to_xarray()
    for name, array in want.data_vars.items():
        ours, theirs = (values.squeeze(drop=True) for values in (got[name], array))
        ours = ours.transpose(*theirs.dims)
        if ours.shape != theirs.shape or not (
            np.allclose(ours, theirs, atol=1e-6, equal_nan=True)
            if ours.dtype.kind == "f"
            else (ours == theirs).all()
        ):
            return False
    return True


def chain(store, seed, operations):
    rng, cube, names = random.Random(seed), store.cube(), []
    for _ in range(rng.randint(1, 4)):
        names.append(rng.choice(list(operations)))
        if cube.sizes["epoch"] > 1 and cube.indexes["epoch"].is_unique:
            cube = operations[names[-1]](cube, rng, rng.randrange(300, HORIZON, 100))
    return cube, names, rng


def check(store, seed):
    """How many of a chain's statistics were not refused. Each of those must be right."""
    cube, names, _ = chain(store, seed, OPERATIONS if seed % 2 else HARMLESS | SELECTING)
    answered = 0
    for turn in range(2):  # so that each statistic meets both kinds of chain
        name = list(STATISTICS)[(2 * seed + turn) % len(STATISTICS)]
        if (got := outcome(STATISTICS[name], cube)) is not None:
            answered += 1
            truths = (outcome(STATISTICS[name], truth) for truth in rebuilt(store.cube(), cube))
            assert any(want is not None and same(got, want) for want in truths), (
                f"{name} after {names}, seed {seed}"
            )
    return answered


def test_any_chain_gives_the_right_value_or_a_refusal(store):
    answered = sum(check(store, seed) for seed in range(54))
    assert 54 < answered < 100  # of 108: neither everything nor nothing is refused


@pytest.mark.parametrize(("move", "change"), [("netcdf", "thin"), ("concat", "start"), ("load", "rescale")])
def test_every_statistic_refuses_changed_epochs(store, move, change):
    rng = random.Random(0)
    cube = HARMFUL[change](HARMLESS[move](store.cube(), rng, 600), rng, 600)
    assert [name for name, statistic in STATISTICS.items() if outcome(statistic, cube) is not None] == []


@pytest.mark.parametrize("name", STATISTICS)
def test_an_untouched_or_merely_rearranged_cube_is_answered_in_silence(store, name):
    truth = STATISTICS[name](store.cube())
    cube, names, _ = chain(store, name, HARMLESS)
    got = STATISTICS[name](cube)
    assert same(got.sortby("seed") if "seed" in getattr(got, "dims", ()) else got, truth), names
