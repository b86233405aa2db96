"""Runs on data sets and on one-hot inputs, from the study file to the store."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import grokstore
from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.study import datasets, own_code
from grokstore.train import activations, load_model, progress_measures, train
from grokstore.train.replay import replay

RANDOM = np.random.default_rng(0)
IMAGES, CLASSES = RANDOM.integers(0, 256, (40, 4, 4), np.uint8), RANDOM.integers(0, 3, 40)
FOUR = {"x_train": IMAGES[:30], "y_train": CLASSES[:30], "x_test": IMAGES[30:], "y_test": CLASSES[30:]}
SEQUENCES = RANDOM.integers(0, 5, (40, 7), np.int16)
GROUP = '[groups.g]\nconfigs = ["c"]\nseeds = [1]\nhorizon = 20\nearly_stop = false\n'
MLP = 'model = "mlp"\nmlp_width = 8\nlearning_rate = 1e-2\n'
MODULE = """
import numpy as np
from pathlib import Path
from torch import nn

def from_file(config):
    return np.load(Path(__file__).with_name("images.npz"))

def unseeded(config):
    return {"x": np.random.default_rng().normal(size=(9, 2)), "y": np.arange(9) % 2}

class Convolution(nn.Module):
    def __init__(self, config, depth):
        super().__init__()
        self.filters = nn.Conv2d(1, config.shape.classes, config.shape.inputs)

    def forward(self, images):
        return self.filters(images[:, None] / 255).flatten(1)
"""


@pytest.fixture
def study(lab, pool):
    """Writes a study of one config. Each slice starts as a new worker does, with no data and no path."""
    np.savez(lab.folder / "images.npz", **FOUR)
    np.savez(lab.folder / "tokens.npz", x=SEQUENCES, y=SEQUENCES[:, 0] % 2)
    (lab.folder / "own_data.py").write_text(MODULE)
    pool.before_slice = lambda work: (datasets._cache.clear(), own_code._data_files.clear())
    return lambda settings: lab.groups(f"[configs.c]\n{settings}\n{GROUP}")


def test_the_mlp_on_images_is_a_plain_loop(lab, study):
    study(
        f'dataset = "images.npz"\n{MLP}biases = "all"\ntrain_examples = 12\nbatch_size = 5\ninit_scale = 2.0'
    )
    lab.train()
    rows = list(range(30))
    random.Random(42).shuffle(rows)
    x, y = torch.tensor(IMAGES).flatten(1) / 255, torch.tensor(CLASSES)
    torch.manual_seed(1)
    plain = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3))
    for weight in plain.parameters():
        weight.data *= 2
    optimizer = torch.optim.AdamW(plain.parameters(), lr=1e-2, weight_decay=1.0)
    for update in range(20):
        shuffled = rows[:12]
        random.Random(f"1/{update // 3}").shuffle(shuffled)
        batch = shuffled[5 * (update % 3) :][:5]
        optimizer.zero_grad()
        F.cross_entropy(plain(x[batch]), y[batch]).backward()
        optimizer.step()

    (lab.folder / "images.npz").unlink()  # a stored model needs no data
    store = lab.open()
    model = load_model(store, store.runs().run_id[0])
    torch.testing.assert_close(model(torch.tensor(IMAGES)), plain(x), rtol=0, atol=1e-5)
    last = store.cube().sel(epoch=20).squeeze()
    assert last.test_loss.item() == pytest.approx(F.cross_entropy(plain(x[30:]), y[30:]).item(), rel=1e-5)
    assert last.effective_dim.isnull() and "data_sha256" not in last.coords


def test_the_transformer_on_sequences_is_a_plain_loop(lab, study):
    study('dataset = "tokens.npz"\nwidth = 8\nheads = 1\nmlp_width = 8\ncausal = true\ntrain_fraction = 0.5')
    lab.train()
    rows = list(range(40))
    random.Random(42).shuffle(rows)
    x = torch.tensor(SEQUENCES).long()
    torch.manual_seed(1)
    token, position = nn.Embedding(5, 8), nn.Embedding(7, 8)
    query, key, value, output = (nn.Linear(8, 8, bias=False) for _ in range(4))
    mlp = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    readout = nn.Linear(8, 2, bias=False)

    def plain(tokens):
        h = token(tokens) + position.weight
        h = h + output(F.scaled_dot_product_attention(query(h), key(h), value(h), is_causal=True))
        return readout((h + mlp(h))[:, -1])

    weights = nn.ModuleList([token, position, query, key, value, output, mlp, readout]).parameters()
    optimizer = torch.optim.AdamW(weights, lr=6e-4, weight_decay=1.0)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(plain(x[rows[:20]]), x[rows[:20], 0] % 2).backward()
        optimizer.step()
    store = lab.open()
    run_id = store.runs().run_id[0]
    torch.testing.assert_close(load_model(store, run_id)(x), plain(x), rtol=0, atol=1e-5)
    cube = store.cube(embeddings=True).squeeze()
    np.testing.assert_allclose(cube.token_embedding, token.weight.detach(), atol=1e-5)
    assert cube.fve_top5.isnull().all() and cube.attention_entropy.sel(epoch=20) > 0
    for look_inside in (activations, progress_measures):
        with pytest.raises(GrokstoreError, match=r"has no pairs|need add or sub"):
            look_inside(store, run_id)


@pytest.mark.parametrize(
    "settings",
    [
        f'dataset = "images.npz"\n{MLP}batch_size = 7\ndropout = 0.2\nlabel_noise = 0.2',
        'dataset = "tokens.npz"\nwidth = 8\nmlp_width = 8\ndropout = 0.1\ninit = "normal"',
        f'dataset = "parity"\nbits = 6\n{MLP}',
        'dataset = "own_data:from_file"\nmodel = "own_data:Convolution"',
    ],
    ids=["images", "tokens", "parity", "own"],
)
def test_a_pause_and_a_replay_change_no_bit(lab, pool, study, settings):
    study(settings)
    lab.train("whole.h5")
    pool.epochs = 3
    lab.train(max_epochs=10)
    lab.train()
    assert lab.results() == lab.results("whole.h5")
    store = lab.open()
    assert replay(store, store.runs().run_id[0], lab.study).repeats


@pytest.mark.parametrize("dataset", ["images.npz", "own_data:from_file"])
def test_changed_data_is_never_taken_for_the_old(lab, pool, study, dataset):
    study(f'dataset = "{dataset}"\n{MLP}')
    lab.train(max_epochs=10)
    store = lab.open()
    run_id = store.runs().run_id[0]
    assert b"images.npz" not in (lab.folder / "runs.h5").read_bytes()
    with pytest.raises(GrokstoreError, match="give its study file with --study"):
        train(lab.folder / "runs.h5", group="g")
    with pytest.raises(GrokstoreError, match="with --study"):
        replay(store, run_id)

    np.savez(lab.folder / "images.npz", **FOUR | {"y_test": (CLASSES[30:] + 1) % 3})
    with pytest.raises(GrokstoreError, match=r"config 'c' with other settings.*data_sha256"):
        lab.train()
    with pytest.raises(GrokstoreError, match="names that data, unchanged"):
        replay(store, run_id, lab.study)
    lab.groups(f'[configs.new]\ndataset = "{dataset}"\n{MLP}' + GROUP.replace('"c"', '"new"'))
    before = pool.updates
    lab.train()
    assert pool.updates - before == 20


def test_a_file_that_changes_under_a_worker_is_refused(lab, pool, study):
    study(f'dataset = "images.npz"\n{MLP}')
    pool.before_slice = lambda work: (
        datasets._cache.clear(),
        np.savez(lab.folder / "images.npz", **FOUR | {"x_test": IMAGES[:10]}),
    )
    with pytest.raises(GrokstoreError, match="is not the one that this command read"):
        lab.train()


def test_a_function_must_give_the_same_data_each_time(lab, study):
    study(f'dataset = "own_data:unseeded"\n{MLP}')
    with pytest.raises(GrokstoreError, match="seed any random numbers"):
        lab.train()


def test_the_geometry_of_a_one_hot_mlp_is_that_of_its_first_columns(lab, study):
    study(f'{MLP}modulus = 7\nembedding = "one-hot"')
    lab.train()
    store = lab.open()
    run_id = store.runs().run_id[0]
    columns = store.checkpoint(run_id)["hidden.0.weight"][:, :7].T
    store.export_slim(lab.folder / "slim.h5", token_tables="g")
    for opened in (store, grokstore.open(lab.folder / "slim.h5")):
        cube = opened.cube(embeddings=True).squeeze()
        np.testing.assert_array_equal(cube.token_embedding, columns)
        assert opened.verify() == []
    assert cube.fve_top5.sel(epoch=20) == pytest.approx(stats.fourier_fve(cube.token_embedding).item())
    assert cube.effective_dim.sel(epoch=20) == pytest.approx(stats.effective_dim(cube.token_embedding).item())
    assert progress_measures(store, run_id).checkpoint.values.tolist() == [20]


def test_a_level_for_early_stopping(lab, pool):
    lab.groups('[groups.g]\nconfigs = ["quick"]\nseeds = [1]\nearly_stop = 0.4\nthreshold = 0.3')
    lab.train()
    cube = lab.open().cube().squeeze()
    solved = ((cube.train_acc > 0.4) & (cube.test_acc > 0.4)).values
    assert cube.status == "stopped" and solved[-1] and not solved[:-1].any() and cube.test_acc[-1] < 0.99


def test_another_threshold_needs_a_new_name_and_no_training(lab, pool):
    group = '[groups.g]\nconfigs = ["slow"]\nseeds = [1]\nhorizon = 20\n'
    lab.groups(group)
    lab.train()
    lab.groups(group + "threshold = 0.5")
    with pytest.raises(GrokstoreError, match=r"0\.95 there and 0\.5 here\. .* a new name, which reuses them"):
        lab.train()
    lab.groups(group.replace("groups.g", "groups.h") + "threshold = 0.5")
    assert (lab.train().done, pool.updates) == (1, 20)


def test_the_example_of_parity_memorises_and_then_generalises(lab, pool):
    pool.epochs = 3_000
    lab.study = Path(__file__).parents[2] / "examples" / "parity.toml"
    lab.train(seed=42)
    cube = lab.open().cube().squeeze()
    assert cube.test_acc.where(cube.train_acc == 1).dropna("epoch")[0] < 0.6
    assert cube.status == "stopped"


def test_shards_merge_and_drop_need_no_data(lab, study):
    study(f'dataset = "images.npz"\n{MLP}')
    lab.study.write_text(lab.study.read_text().replace("seeds = [1]", "seeds = [1, 2]"))
    lab.train("whole.h5")
    for shard in (1, 2):
        assert lab.train(f"{shard}.h5", shard=f"{shard}/2").done == 1
    (lab.folder / "images.npz").unlink()
    merged = lab.open("1.h5", "a")
    merged.merge(lab.folder / "2.h5")
    assert lab.results("1.h5") == lab.results("whole.h5")
    merged.drop(seed=1)
    assert merged.runs().seed.tolist() == [2] and merged.verify() == []
