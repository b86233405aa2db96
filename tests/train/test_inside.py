import numpy as np
import pytest
import torch
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.train import activations, load_model, progress_measures


def trained(lab, settings, group=""):
    lab.groups(
        f"[configs.c]\nmodulus = 11\nwidth = 16\nmlp_width = 12\n{settings}\n"
        f'[groups.g]\nconfigs = ["c"]\nseeds = [1]\nhorizon = 30\n{group}'
    )
    lab.train()
    return lab.open(), lab.open().runs().run_id[0]


@pytest.mark.parametrize("settings", ["causal = true", 'model = "mlp"'])
def test_activations_are_those_of_the_stored_model(lab, pool, settings):
    store, run_id = trained(lab, f'operation = "div"\n{settings}', "depths = [2]")
    found, model = activations(store, run_id), load_model(store, run_id)
    right = found.logits.argmax("answer") == found.target
    assert right.where(found.trained).mean().item() == pytest.approx(
        store.manifest(run_id)["final"]["train_acc"]
    )
    assert (found.target.sel(b=0) == -1).all() and found.trained.sum() == 33 and found.sizes["layer"] == 2
    if "attention" in found:
        assert (found.attention.sel(query="a", key="a") == 1).all()
        np.testing.assert_allclose(found.attention.sum("key"), 1, rtol=1e-6)
    else:
        logits = found.mlp.sel(layer=1).values @ model.readout.weight.detach().numpy().T
        np.testing.assert_allclose(logits, found.logits, atol=1e-5)


@pytest.mark.parametrize("operation", ["add", "sub", "mul", "div"])
def test_progress_measures_are_a_least_squares_projection(lab, pool, operation):
    store, run_id = trained(lab, f'operation = "{operation}"', "checkpoint_every = 10")
    found, inside = progress_measures(store, run_id, [2, 3]), activations(store, run_id, 20)
    places = (
        {x: x for x in range(11)} if operation in ("add", "sub") else {pow(2, k, 11): k for k in range(10)}
    )
    a, b = np.array([(a, b) for a in places for b in places]).T
    sums = np.array(
        [
            places[x] + places[y] * (1 if operation in ("add", "mul") else -1)
            for x, y in zip(a, b, strict=True)
        ]
    )
    basis = np.column_stack(
        [wave(2 * np.pi * k * sums / len(places)) for k in (2, 3) for wave in (np.cos, np.sin)]
    )
    logits, targets, seen = (inside[name].values[a, b] for name in ("logits", "target", "trained"))
    key = basis @ np.linalg.lstsq(basis, logits)[0]
    for name, table, rows in (
        ("excluded_loss", logits - key, seen),
        ("restricted_loss", key + logits.mean(0), ~seen),
    ):
        expected = F.cross_entropy(torch.tensor(table[rows]), torch.tensor(targets[rows])).item()
        assert found[name].sel(checkpoint=20).item() == pytest.approx(expected)
    assert (
        found.checkpoint.values.tolist() == [10, 20, 30]
        and progress_measures(store, run_id).sizes["frequency"] == 5
    )


def test_a_task_without_a_cycle_has_no_progress_measures(lab, pool):
    with pytest.raises(GrokstoreError, match="need add or sub"):
        progress_measures(*trained(lab, 'operation = "a*a + b"'))


def test_a_logarithmic_grid_and_the_duration(lab, pool):
    store, _ = trained(lab, "", "evals_per_decade = 3\neval_every = 25")
    assert store.cube().epoch.values.tolist() == [1, 2, 5, 10, 22, 25, 30] and store.runs().seconds[0] > 0


def test_one_seed_of_every_selected_config_goes_first(lab, pool):
    lab.groups('[groups.g]\nconfigs = ["slow"]\nhorizon = 10\nsweep = { weight_decay = [0, 1, 2] }')
    started = []
    pool.before_slice = lambda work: started.append(
        (work.trajectory.seed, work.trajectory.config.weight_decay)
    )
    lab.train(where={"weight_decay": [0, 2]})
    assert started == [(1, 0), (1, 2), (2, 0), (2, 2)]
