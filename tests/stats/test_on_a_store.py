"""The statistics on a store's lazy cube."""

import numpy as np
import pytest
import xarray as xr
from pytest import approx
from xarray.testing import assert_equal

import grokstore
from grokstore import stats
from grokstore.runs import METRICS, History, Run
from grokstore.study import Config, Labels, Status

SHAPES = {"large": (11, 8), "small": (7, 4)}


def token_table(config, seed, epoch):
    """With the separator's row, which no measure may see."""
    p, width = SHAPES[config]
    return np.random.default_rng([p, seed, epoch]).normal(size=(p + 1, width)).astype(np.float32)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = grokstore.open(tmp_path_factory.mktemp("stats") / "runs.h5", "a")
    with store.transaction():
        for config, (p, width) in SHAPES.items():
            for seed in range(3):
                epochs = np.array([1, *range(200, 401 + 200 * seed, 200)])
                values = np.tile(epochs[:, None] / 1000, len(METRICS))
                values[-2:, :2] = 1
                run = Run(
                    Labels("tables", config, seed, 0, 1),
                    f"{config}-{seed}",
                    Config(modulus=p, width=width).model_dump(mode="json"),
                    {"horizon": 2000, "early_stop": True},
                    Status.STOPPED,
                    History(epochs, values),
                    {e: {"token.weight": token_table(config, seed, e)} for e in (1, int(epochs[-1]))},
                )
                store.records.put_run(run)
        for depth in range(2, 30):
            history = {"epoch": [0, depth, 90, 100], "test_acc": [0, 1, 0.5, 1]}
            store.add_history(history, group="logs", config="log", seed=depth, partition=0, depth=depth)
    return store


@pytest.mark.parametrize(
    "select",
    [
        lambda c: c,
        lambda c: c.transpose(),
        lambda c: c.sel(config=["small", "log"], epoch=slice(None, 300)),
        lambda c: c.sel(group="tables", config="small", seed=1, partition=0, depth=1),
        lambda c: c.isel(seed=slice(0, 0)),
    ],
)
def test_lazy_and_loaded_cubes_agree(store, select):
    loaded = store.cube()[["test_acc", "train_acc", *store.cube().drop_dims("epoch")]].load()
    for statistic in (stats.summary, stats.first_crossing, stats.persistence, stats.relapse_episodes):
        assert_equal(statistic(select(store.cube())), statistic(select(loaded)))


def test_the_dense_cube_is_never_built(store, monkeypatch):
    cube = store.cube(embeddings=True)
    monkeypatch.setenv("GROKSTORE_MAX_GB", str(cube.test_acc.nbytes / 20 / 1e9))
    assert cube.grok.summary().rmst.sel(group="tables", config="small", depth=1) == approx(400)
    assert cube.grok.persistence().relapsed.sum() == 28
    assert cube.grok.paired_advantage("large", "small").pairs.sum() == 3
    assert cube.grok.geometry("last").effective_dim.count() == 6


def test_tables_of_two_moduli_share_a_cube(store):
    cube = store.cube(group="tables", embeddings=True).squeeze()
    every, last = cube.grok.geometry(frequencies=[2]), cube.grok.geometry("last")
    assert_equal(every.effective_dim, cube.grok.effective_dim())
    assert_equal(every.sel(checkpoint=400, drop=True), cube.grok.geometry(400, frequencies=[2]))
    assert_equal(cube.sel(checkpoint=1).grok.geometry().norm_cv.variable, every.norm_cv[..., 0].variable)
    assert every.norm_cv.count() == 12
    assert cube.grok.fourier_spectrum().sel(checkpoint=1, seed=0).count("frequency").values.tolist() == [5, 3]
    for config in SHAPES:
        for seed, epoch in enumerate((400, 600, 800)):
            e = xr.DataArray(token_table(config, seed, epoch)[:-1], dims=("token", "feature"))
            got = last.sel(config=config, seed=seed)
            assert (got.checkpoint_epoch, got.attention_entropy, got.test_acc) == (epoch, epoch / 1000, 1)
            assert (got.norm_cv, got.rank_90) == (stats.norm_cv(e), stats.variance_rank(e))
            assert every.fve_given.sel(config=config, seed=seed, checkpoint=epoch) == stats.fourier_fve(
                e, [2]
            )
    with pytest.raises(ValueError, match="choose 'last' or among 1, 400, 600, 800"):
        cube.grok.geometry(5)


def test_runs_without_checkpoints_have_no_geometry(store):
    cube = store.cube(group="logs", embeddings=True)
    assert cube.grok.geometry("last").effective_dim.count() == cube.grok.effective_dim().count() == 0


def put(store, label, config, seed, history, protocol=None, checkpoints=None):
    protocol = {"horizon": int(history.epochs[-1])} | (protocol or {})
    settings = config.model_dump(mode="json")
    labels = Labels("g", label, seed, 0, 1)
    store.records.put_run(
        Run(labels, f"{label}{seed}", settings, protocol, Status.COMPLETE, history, checkpoints or {})
    )


def rising(crossing, top=1.0):
    return History.of({epoch: {"test_acc": top * (epoch >= crossing)} for epoch in range(0, 1001, 100)})


def test_fourier_measures_follow_the_task(tmp_path):
    store = grokstore.open(tmp_path / "runs.h5", "a")
    powers = [pow(2, exponent, 29) for exponent in range(28)]
    table = np.ones((30, 2), np.float32)
    table[powers] = np.transpose([wave(2 * np.pi * 3 * np.arange(28) / 28) for wave in (np.cos, np.sin)])
    rows = {
        "mul": {"fve_top5_dlog": 0.9},
        "div": {},
        "add": {},
        "a*a + a*b + b*b*b": {},
    }  # "div" is an old run
    for number, (operation, more) in enumerate(rows.items()):
        history = History.of({1: {"test_acc": 1.0, "fve_top5": 0.25, **more}})
        config = Config(modulus=29, operation=operation, width=2, heads=1)
        put(store, f"c{number}", config, 0, history, checkpoints={1: {"token.weight": table}})
    with store.log_run(group="g", config="logged", seed=0, partition=0, depth=1) as run:
        run.log(1, test_acc=1.0)
        run.checkpoint(1, {"embed": table}, token_table="embed")
    cube = store.cube(embeddings=True).squeeze()
    natural = stats.fourier_fve(xr.DataArray(table[:29], dims=("token", "feature"))).item()
    assert natural < 0.7 and "fve_top5_dlog" not in cube
    for measured in (
        cube.grok.fourier_fve(),
        cube.grok.fourier_fve().compute(),
        cube.grok.geometry().fve_top5,
    ):
        np.testing.assert_allclose(measured, [1, 1, natural, np.nan, np.nan])
    assert cube.grok.fourier_spectrum().sel(config="c0", frequency=3) == approx(1)
    assert cube.grok.effective_dim().notnull().all()
    np.testing.assert_equal(cube.fve_top5.values, [0.9, np.nan, 0.25, np.nan, np.nan])
    np.testing.assert_equal(cube.fve_top5_natural.values, [0.25, 0.25, np.nan, 0.25, np.nan])
    with pytest.raises(ValueError, match="do not select on token"):
        stats.fourier_fve(cube.token_embedding.isel(token=slice(20)))


def test_a_groups_threshold_is_the_default(tmp_path):
    store = grokstore.open(tmp_path / "runs.h5", "a")
    put(store, "c", Config(), 0, rising(300, top=0.93), {"threshold": 0.9})
    cube = store.cube()
    assert stats.summary(cube).crossings == 1 and stats.summary(cube).threshold == 0.9
    assert (
        stats.first_crossing(cube).time == stats.outcomes(cube).time[0] == stats.align(cube).crossing == 300
    )
    assert stats.summary(cube, threshold=0.95).crossings == 0


def test_branch_arms_and_free_params_are_axes(tmp_path):
    store = grokstore.open(tmp_path / "runs.h5", "a")
    parent = Config(weight_decay=0)
    for seed in range(2):
        put(store, "parent", parent, seed, rising(np.inf))
        for epoch in (100, 400):
            arm = Config(parent=parent, branch_epoch=epoch)
            put(store, f"on,branch_epoch={epoch}", arm, seed, rising(2 * epoch))
    cube = store.cube().squeeze()
    assert stats.by_settings(stats.summary(cube), "branch_epoch")["median"].to_series().to_dict() == {
        100: 200,
        400: 800,
    }
    assert stats.compare(cube, 400, 100, along="branch_epoch").ratio == 4
    assert stats.compare(cube, "parent", "on,branch_epoch=100").ratio_min == 5
    with pytest.raises(ValueError, match="differ in 'branch_epoch'"):
        stats.compare(cube, "parent", "on")
    for rate in (1, 3):
        put(store, f"own{rate}", Config(model="mine:build", params={"rate": rate}), 0, rising(100 * rate))
    assert stats.compare(store.cube(), 3, 1, along="rate").ratio == 3
    assert stats.by_settings(store.cube(), "rate").rate.values.tolist() == [1, 3]
