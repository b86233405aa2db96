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
