"""Random chains of xarray operations on a cube with every kind of run: the right value, or a warning.

The right value is that of a cube built anew from what the chain should have kept: the runs still present,
each watched to the last epoch that still shows a real measurement.
"""

import random
import warnings
from math import inf, nan

import numpy as np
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
STATISTICS = {
    "summary": stats.summary,
    "to 800": lambda c: stats.summary(c, horizon=800, interval="bounded"),
    "loss": lambda c: stats.summary(c, variable="test_loss", threshold=0.1),
    "first_crossing": stats.first_crossing,
    "accuracy": stats.accuracy,
    "grokking_delay": stats.grokking_delay,
    "fourier_timing": stats.fourier_timing,
    "persistence": stats.persistence,
    "relapse_episodes": stats.relapse_episodes,
    "rmst": lambda c: c.grok.rmst(),
    "kaplan_meier": lambda c: c.grok.kaplan_meier(),
    "logrank": lambda c: c.grok.logrank("a", "b"),
    "rmst_contrast": lambda c: c.grok.rmst_contrast("a", "b"),
    "conditional_ratio": lambda c: stats.conditional_ratio(c, "a", "b"),
    "paired_advantage": lambda c: stats.paired_advantage(
        c, "a", "b", horizon=200, threshold=0.1, replicates=9
    ),
    "matched_endpoints": lambda c: stats.matched_endpoints(c, "a", "b", horizon=200),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = grokstore.open(tmp_path_factory.mktemp("chains") / "runs.h5", "a")
    grids = {"a": (0, 200), "b": (0, 200), "other": (1, 100)}
    with store.transaction():
        for config, (first, step) in grids.items():
            runs = RUNS[::-1] if config == "b" else RUNS[: 6 if config == "other" else None]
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
                store.add_history(history, **labels, horizon=HORIZON, **options)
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


# Each takes a cube, a source of chance and an epoch.
HARMLESS = {
    "load": lambda c, rng, e: c.compute(),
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
    "configs": lambda c, rng, e: c.sel(config=["b", "a"]),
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
    "smooth": lambda c, rng, e: metrics(c, lambda x: x.rolling(epoch=2, min_periods=1).mean()),
    "percent": lambda c, rng, e: metrics(c, lambda x: x * 100),
}
OPERATIONS = HARMLESS | SELECTING | HARMFUL


def outcome(statistic, cube):
    """The result, or None if it comes with a warning or is refused."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", stats.StatsWarning)
        try:
            result = statistic(cube)
        except ValueError as error:
            assert "; " in str(error), "a refusal gives its way out"
            return None
    return None if caught else result


def rebuilt(whole, changed):
    """The cubes that a changed one may stand for, made by plain selection, with no link to histories."""
    whole = whole.drop_vars("run_id").sel(config=changed.config.values).reindex(seed=changed.seed.values)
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
    if "episode" in got.dims:
        got, want = (
            each.to_dataframe()
            .set_index(["config", "seed", "start"])[["end", "recovery", "lowest"]]
            .sort_index()
            for each in (got, want)
        )
        return got.index.equals(want.index) and np.allclose(got, want, equal_nan=True)
    for name, array in want.data_vars.items():
        ours, theirs = (each.squeeze(drop=True) for each in (got[name], array))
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
    """How many of a chain's statistics came in silence. Each of those must be right."""
    cube, names, rng = chain(store, seed, OPERATIONS if seed % 2 else HARMLESS | SELECTING)
    silent = 0
    for name in rng.sample(list(STATISTICS), 3):
        if (got := outcome(STATISTICS[name], cube)) is not None:
            silent += 1
            with warnings.catch_warnings(action="ignore", category=stats.StatsWarning):
                truths = map(STATISTICS[name], rebuilt(store.cube(), cube))
                assert any(same(got, want) for want in truths), f"{name} after {names}, seed {seed}"
    return silent


def test_any_chain_gives_the_right_value_or_a_warning(store):
    silent = sum(check(store, seed) for seed in range(40))
    assert 60 < silent < 110  # of 120: neither everything nor nothing is warned of


@pytest.mark.parametrize("name", STATISTICS)
def test_an_untouched_or_merely_rearranged_cube_draws_no_warning(store, name):
    truth = STATISTICS[name](store.cube())
    cube, names, _ = chain(store, name, HARMLESS)
    got = STATISTICS[name](cube)
    assert same(got.sortby("seed") if "seed" in got.dims else got, truth), names
