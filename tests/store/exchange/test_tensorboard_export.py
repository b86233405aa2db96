"""What `export --tensorboard` writes, as TensorBoard's own loader reads it."""

from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

from grokstore.exchange.exporting import tensorboard
from grokstore.runs import History
from grokstore.study import Labels

RUN = "g/c/seed=1,partition=0,depth=1"


class Viewer:
    """Stays open while the folder changes, as a running TensorBoard does."""

    def __init__(self):
        self.runs = EventMultiplexer(size_guidance={"tensors": 0})

    def curve(self, tag="test_acc", run=RUN):
        self.runs.AddRunsFromDirectory("tb").Reload()
        return [
            (event.step, make_ndarray(event.tensor_proto).item()) for event in self.runs.Tensors(run, tag)
        ]

    def hparams(self):
        content = self.runs.PluginRunToTagToContent("hparams")[RUN][metadata.SESSION_START_INFO_TAG]
        values = metadata.parse_session_start_info_plugin_data(content).hparams
        return {name: getattr(value, value.WhichOneof("kind")) for name, value in values.items()}


def add(store, config="c", params=None, **metrics):
    log = {"epoch": [10 * i for i in range(len(metrics["test_acc"]))], **metrics}
    store.add_history(log, group="g", config=config, seed=1, partition=0, depth=1, params=params)


def test_curves_and_settings_reach_tensorboard(cli, store):
    params = {"lr": 0.5, "betas": [0.9, 0.98], "tied": True, "note": None}
    add(store, params=params, test_acc=[0.25, float("nan"), 1], rank=[3, 2, float("inf")])
    add(store, config="other", test_acc=[0.5])
    cli("export --tensorboard tb --where lr=0.5")
    viewer = Viewer()
    assert viewer.curve() == [(0, 0.25), (20, 1)]
    assert viewer.curve("rank") == [(0, 3), (10, 2), (20, float("inf"))]
    assert list(viewer.runs.Runs()) == [RUN]
    labels = {"group": "g", "config": "c", "seed": 1, "partition": 0, "depth": 1}
    assert viewer.hparams() == labels | {"lr": 0.5, "betas": "[0.9, 0.98]", "tied": True}


def test_exporting_again_adds_only_what_is_new_and_leaves_other_files(cli, store, save):
    mine = save(f"tb/{RUN}/notes.txt", "mine")
    add(store, test_acc=[0.1, 0.5])
    cli("export --tensorboard tb")
    (file,) = Path("tb").rglob("*tfevents*")
    first = file.read_bytes()
    cli("export --tensorboard tb")
    assert file.read_bytes() == first
    add(store, test_acc=[0.1, 0.5, 1], rank=[3, 2, 1])
    cli("export --tensorboard tb")
    assert file.read_bytes().startswith(first) and file.read_bytes().count(b"test_acc") == 3
    file.write_bytes(file.read_bytes()[:-3])  # as an export that was killed leaves it
    cli("export --tensorboard tb")
    assert Viewer().curve("rank") == [(0, 3), (10, 2), (20, 1)]
    assert mine.read_text() == "mine"


def test_follow_waits_for_a_run_and_shows_it_grow_and_start_again(cli, store, monkeypatch):
    viewer = Viewer()

    def session():
        add(store, test_acc=[0.25])
        yield
        assert viewer.curve() == [(0, 0.25)]
        add(store, test_acc=[0.25, 0.5, 1])
        yield
        assert viewer.curve() == [(0, 0.25), (10, 0.5), (20, 1)]
        store.drop(group="g")
        add(store, test_acc=[0.125, 0.75])
        yield
        assert viewer.curve() == [(0, 0.125), (10, 0.75)]
        raise KeyboardInterrupt

    steps = session()
    monkeypatch.setattr(tensorboard, "sleep", lambda seconds: next(steps))
    cli("export --tensorboard tb --group g --follow")


def test_a_run_in_training_shows_its_snapshot_up_to_its_horizon(cli, store, monkeypatch):
    labels = Labels("g", "c", 1, 0, 1)
    store.add_history({"epoch": [0], "test_acc": [0.25]}, **labels._asdict(), horizon=20)
    snapshot = History.of({epoch: {"test_acc": 0.5} for epoch in (10, 20, 30)})
    monkeypatch.setattr(tensorboard, "trained_so_far", lambda path: {labels: snapshot})
    cli("export --tensorboard tb")
    assert Viewer().curve() == [(0, 0.25), (10, 0.5), (20, 0.5)]


@pytest.mark.parametrize(
    "labels", [["../up", "..", "/root"], ["a/b", "a%2Fb", "a b"], ["é" * 400, "é" * 401]]
)
def test_every_label_gets_a_folder_of_its_own_inside_the_target(cli, store, labels):
    for label in labels:
        add(store, config=label, test_acc=[0.5])
    cli("export --tensorboard tb")
    assert len(list(Path("tb/g").glob("*/*/*tfevents*"))) == len(list(Path("tb/g").iterdir())) == len(labels)
