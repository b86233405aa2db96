"""What only a CUDA card can show. test_engines.py and test_triton.py have more, under the same mark."""

import contextlib
import os
import signal

import pytest
import torch

from grokstore.nn import lanes
from grokstore.nn.engines import choose
from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory
from grokstore.train.replay import replay

pytestmark = pytest.mark.cuda

STUDY = """
[configs.paper]
base = "sphere-fourier"

[groups.g]
configs = ["paper", "quick", "wild"]
depths = [1, 2]
eval_every = 70
"""


def test_runs_repeat_whatever_shares_the_card_and_wherever_they_paused(lab):
    lab.groups(STUDY)
    lab.train("alone.h5", device="cuda", jobs=1)
    lab.train(device="cuda", jobs=5, max_epochs=70)
    lab.train(device="cuda")
    assert lab.results() == lab.results("alone.h5")
    store = lab.open()
    assert set(store.runs(config="wild").status) == {"diverged"}
    manifests = [store.manifest(run_id) for run_id in store.runs().run_id]
    assert {(manifest["engine"], manifest["route"]) for manifest in manifests} == {
        (choose("auto", Config(), 1, "cuda:0"), "graph")
    }


def test_an_interrupted_run_goes_on_and_replays(lab):
    lab.groups(STUDY)
    (lab.folder / "crawl").touch()
    command = lab.command("--device", "cuda", "--config", "paper", "--depth", "2")
    lab.wait_for(lambda: len(lab.snapshots()) == 2 or command.poll() is not None)
    command.send_signal(signal.SIGINT)
    out, err = command.communicate()
    assert (command.returncode, "Stopped by SIGINT" in out) == (130, True), err
    assert lab.train(device="cuda", config="paper", depth=2).done == 2
    assert replay(lab.open(), lab.open().runs().run_id[0]).repeats


def test_a_full_card_takes_fewer_runs_at_once(lab, monkeypatch, capsys):
    lab.groups(STUDY + "seeds = [1, 2, 3, 4, 5, 6]\nhorizon = 140")
    lab.train("roomy.h5", device="cuda:0", config="paper", depth=2)
    share = 1.5 * 2**30 / torch.cuda.get_device_properties(0).total_memory
    monkeypatch.setitem(os.environ, "PYTORCH_CUDA_ALLOC_CONF", f"per_process_memory_fraction:{share:.4f}")
    lab.train(device="cuda:0", config="paper", depth=2, jobs=6)
    assert "fewer runs at once" in capsys.readouterr().err
    assert lab.results() == lab.results("roomy.h5")


@pytest.mark.parametrize("engine", ["triton", "tiled"])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_graph_gives_the_eager_bits(engine, depth, monkeypatch):
    def train():
        with contextlib.closing(Learner(Trajectory(Config(), 1, 1, depth), engine, "cuda:0")) as learner:
            while learner.epoch < 30:
                learner.step(min(7, 30 - learner.epoch), 1.0)
                learner.evaluate()
            return learner.route, {name: array.tobytes() for name, array in learner.state().items()}

    route, bits = train()
    monkeypatch.setattr(lanes.CudaLane, "captures", False)
    assert route == "graph"
    assert train() == ("eager", bits)


FAILING_CAPTURE = """
import torch
from grokstore.nn import lanes

capture = lanes.CudaLane.capture
lanes.CudaLane.capture = lambda lane, work: capture(lane, lambda: work().item())
"""


def test_after_a_real_capture_fails_a_fresh_worker_trains_eagerly(lab, monkeypatch):
    lab.groups(STUDY)
    options = {"device": "cuda:0", "config": "paper", "depth": 1}
    lab.train("graph.h5", **options)
    (lab.folder / "sitecustomize.py").write_text(FAILING_CAPTURE)
    monkeypatch.setenv("PYTHONPATH", str(lab.folder), prepend=os.pathsep)
    assert lab.train(**options).done == 2
    assert {lab.open().manifest(run_id)["route"] for run_id in lab.open().runs().run_id} == {"eager"}
    assert lab.open().cube().test_loss.equals(lab.open("graph.h5").cube().test_loss)
