import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.report import figures
from grokstore.train import ablate, activations, load_model, progress_measures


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
    assert found.checkpoint.values.tolist() == [10, 20, 30]
    last = found.sel(checkpoint=30)
    assert ablate(store, run_id, frequencies=[2, 3]).train_loss == last.excluded_loss
    assert ablate(store, run_id, frequencies=[2, 3], only=True).test_loss == last.restricted_loss


@pytest.mark.parametrize("replace_with", ["mean", "zero"])
@pytest.mark.parametrize("model", ["transformer", "mlp"])
def test_removing_neurons_is_editing_the_weights_that_read_them(lab, pool, model, replace_with):
    store, run_id = trained(lab, f'model = "{model}"\ncausal = {str(model != "mlp").lower()}', "depths = [2]")
    inside = activations(store, run_id)
    edited = load_model(store, run_id)
    reader = edited.hidden[1] if model == "mlp" else edited.blocks[0].mlp_out
    removed = [1, 5, 6]
    means = torch.tensor(inside.mlp.sel(layer=0, neuron=removed).mean(["a", "b"]).values)
    shift = means @ reader.weight.data[:, removed].T * (replace_with == "mean")
    reader.weight.data[:, removed] = 0
    reader.register_forward_hook(lambda _module, _input, output: output + shift)
    expected = held_out_loss(edited, inside)
    assert expected != pytest.approx(ablate(store, run_id).test_loss.item(), rel=1e-5)
    others = {0: sorted(set(range(12)) - set(removed))}
    for options in ({"neurons": {0: removed}}, {"neurons": others, "only": True}):
        found = ablate(store, run_id, replace_with=replace_with, **options)
        assert found.test_loss.item() == pytest.approx(expected, rel=1e-6)


def held_out_loss(model, inside):
    a, b = np.nonzero(~inside.trained.values)
    logits = model(torch.tensor(np.column_stack([a, b, np.full_like(a, 11)])))
    return F.cross_entropy(logits, torch.tensor(inside.target.values[a, b])).item()


def test_removing_a_head_is_zeroing_its_values_and_removing_nothing_gives_the_stored_scores(lab, pool):
    store, run_id = trained(lab, "label_noise = 0.3")
    edited = load_model(store, run_id)
    edited.blocks[0].output.weight.data[:, 4:8] = 0
    found = ablate(store, run_id, heads=[1], replace_with="zero")
    assert found.test_loss.item() == pytest.approx(
        held_out_loss(edited, activations(store, run_id)), rel=1e-6
    )
    final = store.manifest(run_id)["final"]
    for name, value in ablate(store, run_id).items():
        assert value.item() == pytest.approx(final[name], rel=1e-5)
    for options, message in [
        ({"heads": [4]}, "0 to 3, not 4"),
        ({"neurons": {1: [0]}}, "layers are 0 to 0"),
        ({"neurons": [True, False]}, "whole numbers"),
        ({"frequencies": [1.5]}, "whole numbers"),
        ({"only": True}, "Name some"),
    ]:
        with pytest.raises(GrokstoreError, match=message):
            ablate(store, run_id, **options)


@pytest.mark.parametrize("operation", ["mul", "a*a + b"])
def test_the_figures_show_the_values_over_all_pairs(lab, pool, operation):
    inside = activations(*trained(lab, f'operation = "{operation}"'))
    order = [pow(2, k, 11) for k in range(10)] if operation == "mul" else list(range(11))
    shown = inside.sel(layer=0, a=order, b=order)
    head = figures.attention(inside, key="b").child_axes[2]
    np.testing.assert_array_equal(head.images[0].get_array(), shown.attention.sel(head=2, query="=", key="b"))
    neuron = figures.neurons(inside, neurons=[7]).child_axes[0]
    np.testing.assert_array_equal(neuron.images[0].get_array(), shown.mlp.sel(neuron=7, position="="))
    assert neuron.get_xlabel() == ("log b" if operation == "mul" else "b")
    assert len(figures.neurons(inside).child_axes) == 6 + 1  # and the colour bar
    plt.close("all")


@pytest.mark.filterwarnings("ignore")  # those of the other library
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (0, ""),
        (0, 'norm = "layernorm"\nnorm_position = "pre"\ncausal = true\nactivation = "gelu"'),
        (0, 'norm = "rmsnorm"\nnorm_position = "pre"\nbiases = "all"\nunit_readout = true\nlogit_scale = 5'),
        (1, 'norm = "sphere"'),
        (1, 'model = "mlp"'),
    ],
)
def test_the_manuals_recipes_for_transformer_lens_give_equal_logits(lab, pool, recipe, settings):
    pytest.importorskip("transformer_lens")
    store, run_id = trained(lab, settings, "depths = [2]")
    page = (Path(__file__).parents[2] / "docs" / "inside.md").read_text("utf-8")
    code = re.findall(r"```py\n(.*?)```", page.partition("## TransformerLens")[2], re.S)
    namespace = {"store": store, "run_id": run_id}
    exec(code[0] + code[1 + recipe], namespace)
    expected = activations(store, run_id).logits.values.reshape(-1, 11)
    logits = namespace["logits"].detach()
    np.testing.assert_allclose(logits[:, -1] if logits.ndim == 3 else logits, expected, atol=1e-5)
    assert len(namespace["cache"]) > 2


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
