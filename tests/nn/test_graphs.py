"""The graph route without a card: stand-ins for CUDA's streams and graphs, and the real update on the CPU."""

import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from grokstore.errors import GrokstoreError
from grokstore.nn import devices, lanes, learner
from grokstore.nn.engines.tiled import Tiled
from grokstore.nn.faults import CaptureError
from grokstore.nn.learner import Learner
from grokstore.study import Config, Protocol, Trajectory
from grokstore.train.trajectory import loop
from grokstore.train.trajectory.trace import new_trace, next_work
from grokstore.train.trajectory.work import Setup

SMALL = {"modulus": 11, "width": 16, "heads": 2, "mlp_width": 16}
RUN = Trajectory(Config(**SMALL, norm="layernorm", penalty=0.1), 1, 1, 2)
WILD = Trajectory(Config(**SMALL, learning_rate=1e3), 1, 1, 1)


class Recording(TorchDispatchMode):
    """What a CUDA graph is: fixed operations on fixed memory. It refuses what a capture refuses."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default):
            raise RuntimeError(f"{func} moves data to or from the host\nand more")
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            args, kwargs = tree_map(lambda x: x.data if torch.is_tensor(x) else x, (args, kwargs))
            again = func(*args, **kwargs)
            if not func._schema.is_mutable:
                tree_map(lambda old, new: old is None or old.data.copy_(new), result, again)


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class EagerLane(lanes.Lane):
    def active(self):
        return Watching()  # under any mode, PyTorch takes other paths that round differently


class RecordingLane(EagerLane):
    captures = True

    def capture(self, work):
        with Recording() as self.graph:
            work()

    def replay(self):
        self.graph.replay()


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setattr(learner, "take_lane", lambda device: RecordingLane())


def bits(one, epochs):
    while one.epoch < epochs and not one.diverged():
        one.step(epochs - one.epoch, 60.0)
    return {name: array.tobytes() for name, array in one.state().items()}


def eager_bits(trajectory, epochs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learner, "take_lane", lambda device: EagerLane())
        one = Learner(trajectory, "tiled")
    while one.epoch < epochs and not one.diverged():
        one.step()
    return bits(one, 0)


def test_a_recorded_update_reads_nothing_back_keeps_its_memory_and_gives_the_eager_bits(graphs):
    one = Learner(RUN, "tiled")
    assert (one.route, one.notices) == ("graph", [])
    assert bits(one, 4) == eager_bits(RUN, 4)
    one.evaluate()
    assert bits(Learner(RUN, "tiled", state=one.state()), 9) == bits(one, 9) == eager_bits(RUN, 9)
    plain = Learner(RUN, "plain")
    bits(plain, 9)
    torch.testing.assert_close(one.model.state_dict(), plain.model.state_dict())


def test_a_stride_ends_at_the_very_update_that_diverged(graphs):
    one = Learner(WILD, "tiled")
    assert bits(one, 500) == eager_bits(WILD, 500)
    assert one.route == "graph" and one.diverged() and 2 < one.epoch < 499


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize(
    "settings", [{"warmup": 6}, {"schedule": "cosine", "schedule_epochs": 7, "freeze": ["token.*"]}], ids=str
)
def test_a_graph_follows_a_rate_that_varies(graphs, optimizer, settings):
    run = Trajectory(Config(**SMALL, learning_rate=1e-2, optimizer=optimizer, **settings), 1, 1, 1)
    one = Learner(run, "tiled")
    assert (one.route, one.notices) == ("graph", [])
    bits(one, 4)
    resumed = Learner(run, "tiled", state=one.state())
    assert bits(one, 9) == bits(resumed, 9) == bits(Learner(run, "tiled", graphs=False), 9)
    plain = Learner(run, "plain")
    bits(plain, 9)
    torch.testing.assert_close(one.model.state_dict(), plain.model.state_dict())


def test_a_failed_capture_is_no_error_that_a_worker_outlives(graphs, monkeypatch):
    backward = Tiled.backward
    monkeypatch.setattr(Tiled, "backward", lambda self: torch.tensor(backward(self).item()))
    with pytest.raises(CaptureError, match=r"from the host$") as raised:
        Learner(RUN, "tiled")
    assert not isinstance(raised.value, GrokstoreError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert bits(Learner(RUN, "tiled", graphs=False), 5) == eager_bits(RUN, 5)


def test_a_learner_sets_up_its_own_process(monkeypatch):
    configured = []
    monkeypatch.setattr(devices, "configure", configured.append)
    Learner(RUN, "plain", "meta")
    assert configured == ["meta"]


def test_a_graph_with_other_bits_falls_back_and_the_manifest_names_the_route(graphs, monkeypatch):
    def train():
        goal = (Protocol(horizon=5),)
        return loop.advance(next_work(new_trace(RUN), RUN, goal, goal, Setup("tiled")))

    sound = train()
    monkeypatch.setattr(RecordingLane, "replay", lambda lane: None)
    faulty = train()
    assert (sound.environment["route"], faulty.environment["route"]) == ("graph", "eager")
    assert "its updates are not the eager ones" in faulty.notices[0]
    assert all(array.tobytes() == faulty.state[name].tobytes() for name, array in sound.state.items())


@pytest.fixture
def card(monkeypatch):
    """CUDA's streams and graphs, reduced to a log of what broke its rules."""
    card, current = SimpleNamespace(capturing=0, live=[], faults=[]), threading.local()

    def require(condition, rule):
        if not condition:
            card.faults.append(rule)

    class Stream:
        def __init__(self, device):
            self.card = device

    def set_device(device):
        current.card = device

    class Graph:
        def capture_begin(self, capture_error_mode):
            self.stream = current.stream
            require(not card.capturing, "one capture at a time")
            require(self.stream not in card.live, "one live graph on a stream")
            card.capturing += 1
            card.live.append(self.stream)

        def capture_end(self):
            card.capturing -= 1

        def replay(self):
            require(not card.capturing, "no replay during a capture")

        def __del__(self):
            require(not card.capturing, "no graph dies during a capture")
            card.live.remove(self.stream)

    @contextlib.contextmanager
    def on(stream):
        require(getattr(current, "card", "cuda:0") == stream.card, "a thread's own card is its stream's")
        current.stream = stream
        yield

    event = SimpleNamespace(record=lambda stream: None, synchronize=lambda: None)
    stand_ins = {"CUDAGraph": Graph, "Stream": Stream, "stream": on, "set_device": set_device}
    for name, value in (
        stand_ins | {"Event": lambda blocking: event, "mem_get_info": lambda: (1, 1)}
    ).items():
        monkeypatch.setattr(torch.cuda, name, value)
    yield card
    lanes._cuda_lanes.cache_clear()


def test_runs_that_come_and_go_keep_cudas_rules_for_graphs(card):
    def live(_):
        lane = lanes.take_lane("cuda:1")
        with lane.active():
            lane.capture(lambda: threading.Event().wait(0.002))
            for _ in range(20):
                lane.replay()
        lane.release()
        return threading.get_ident(), lane.stream

    with ThreadPoolExecutor(8) as threads:
        pairs = set(threads.map(live, range(80)))
    assert (card.faults, card.live) == ([], [])
    assert len(pairs) == len({thread for thread, _ in pairs})


def test_no_more_runs_share_a_card_than_it_has_streams(card):
    assert len({lanes.take_lane("cuda:0").stream for _ in range(32)}) == 32
    with pytest.raises(GrokstoreError, match="at most 32 runs can share cuda:0"):
        lanes.take_lane("cuda:0")
