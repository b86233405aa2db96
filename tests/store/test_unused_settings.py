"""A run does not show, and is not selected by, the default of a setting that it does not use."""

import numpy as np
import pytest

import grokstore
from grokstore import stats
from grokstore.errors import SelectionError
from grokstore.report import design, figures
from grokstore.runs import History, Run
from grokstore.store.schema.settings import described
from grokstore.study import Config, Labels, Protocol, Status, Trajectory
from grokstore.study.tasks import Shape
from grokstore.study.unused_settings import SOMETIMES_UNUSED

FILE = {"dataset": "data-0", "data_sha256": "0", "model": "mlp"}
PARITY = {"dataset": "parity", "bits": 8, "model": "mlp"}
SPLIT = Shape(examples=30, held_out=0, inputs=(4,), tokens=5, classes=2)
WITH_TEST_SET = Shape(examples=30, held_out=10, inputs=(4,), tokens=5, classes=2)


def store_of(folder, configs):
    store = grokstore.open(folder / "runs.h5", "a")
    protocol = Protocol(horizon=30, eval_every=10, early_stop=False).settings()
    for label, config in configs.items():
        for seed in (1, 2):
            rows = {e: {"test_acc": float(e > 10 * seed), "train_loss": 1.0} for e in (1, 10, 20, 30)}
            labels = Labels("g", label, seed, 42, 1)
            settings = config.model_dump(mode="json")
            name = Trajectory(config, seed, 42, 1).id
            store.records.put_run(
                Run(labels, name, settings, protocol, Status.COMPLETE, History.of(rows), {}, {})
            )
    return store


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ({}, []),
        ({"operation": "a*b + 1", "model": "mlp"}, []),
        ({"operation": "mine:table"}, []),
        ({"operation": "S3"}, ["modulus"]),
        ({"train_examples": 100}, ["train_fraction"]),
        ({"model": "mlp", "embedding": "one-hot"}, ["width"]),
        ({"model": "mlp", "embedding": "one-hot", "init": "normal"}, []),
        (PARITY, ["operation", "modulus", "width"]),
        (FILE | {"data_shape": SPLIT, "model": "transformer"}, ["operation", "modulus"]),
        (FILE | {"data_shape": WITH_TEST_SET}, ["operation", "modulus", "train_fraction", "width"]),
        ({"dataset": "mine:data", "data_shape": SPLIT}, ["operation"]),
    ],
)
def test_what_a_config_refuses_as_meaningless_is_not_shown(settings, unused):
    config = Config(**settings)
    refused = {key for _, keys in config.ignored_settings() for key in keys}
    assert [name for name in SOMETIMES_UNUSED if name in refused] == unused
    for mode in ("json", "python"):
        shown = described(config.model_dump(mode=mode), {})
        assert [name for name in SOMETIMES_UNUSED if shown[name] is None] == unused


def test_an_unused_setting_selects_nothing_and_confounds_nothing(tmp_path):
    configs = {"add": Config(), "parity": Config(**PARITY), "s3": Config(operation="S3")}
    store = store_of(tmp_path, configs)
    assert set(store.runs(operation="add").config) == set(store.runs(modulus=113).config) == {"add"}
    assert store.cube().operation.values.tolist() == ["add", "", "S3"]
    np.testing.assert_array_equal(store.cube().modulus, [113, np.nan, np.nan])
    with pytest.raises(SelectionError, match="has operation 'add'"):
        store.cube(config="parity", operation="add")

    tables = store.cube(config=["add", "s3"])  # a ConfoundingWarning would be an error
    assert stats.by_settings(tables, "operation").operation.values.tolist() == ["S3", "add"]
    assert stats.compare(tables, "add", "S3", along="operation").runs_a.item() == 2
    points = [design.Point.of(name, 1, described(configs[name].model_dump(), {})) for name in ("add", "s3")]
    assert design.sweep_axes(points) == ["operation"]


def test_the_parent_of_a_branch_on_a_data_set_is_drawn(tmp_path):
    parent = Config(**PARITY)
    store = store_of(tmp_path, {"stem": parent, "arm": Config(**PARITY, parent=parent, branch_epoch=10)})
    ax = figures.branches(store.cube())
    legend = ax.get_legend() or ax.figure.legends[0]
    assert any("stem" in text.get_text() for text in legend.get_texts())
