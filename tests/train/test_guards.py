"""What `train` says of a doubtful study, and what it does when two commands disagree."""

import pytest

from grokstore.errors import GrokstoreError
from grokstore.store import in_flight
from grokstore.train import train

GROUP = '[groups.g]\nconfigs = ["slow"]\nseeds = [{seed}]\nhorizon = {horizon}\neval_every = {every}\n'


def meanwhile(lab, pool, text, **options):
    """Have another command run, with its own study, once this one has made its plan."""

    def other(work):
        pool.before_slice = lambda work: None
        lab.groups(text)
        lab.train(**options)

    pool.before_slice = other


def test_the_second_protocol_to_reach_a_group_is_refused_at_its_commit(lab, pool):
    lab.groups(GROUP.format(seed=1, horizon=40, every=20))
    meanwhile(lab, pool, GROUP.format(seed=2, horizon=40, every=10))
    with pytest.raises(GrokstoreError, match="eval_every is 10 there and 20 here"):
        lab.train()
    assert lab.open().runs().seed.tolist() == [2]
    assert train(lab.folder / "runs.h5", group="g").done == 1

    pool.updates = 0  # what the refused command trained is kept, for a group of another name
    lab.groups(GROUP.format(seed=1, horizon=40, every=20).replace("groups.g", "groups.h"))
    assert (lab.train().done, pool.updates) == (1, 0)


def test_the_store_remembers_the_protocol_that_its_runs_have(lab, pool):
    lab.groups(GROUP.format(seed=1, horizon=40, every=10))
    meanwhile(lab, pool, GROUP.format(seed="1, 2", horizon=40, every=20), reuse_only=True)
    lab.train()
    assert train(lab.folder / "runs.h5", group="g").done == 2
    assert lab.open().cube().epoch.values.tolist() == [1, 10, 20, 30, 40]


def test_a_horizon_raised_by_another_command_is_no_conflict(lab, pool):
    lab.groups(GROUP.format(seed=1, horizon=40, every=10))
    meanwhile(lab, pool, GROUP.format(seed=2, horizon=60, every=10))
    lab.train()
    lab.groups(GROUP.format(seed="1, 2", horizon=60, every=10))
    assert lab.train().done == 2


def test_a_run_in_training_can_be_watched(lab, pool, monkeypatch):
    monkeypatch.setattr(in_flight, "INTERVAL", 0)
    path = lab.folder / "runs.h5"
    seen = []
    pool.before_slice = lambda work: seen.append(
        (in_flight.runs_in_flight(path), in_flight.trained_so_far(path))
    )
    lab.groups(GROUP.format(seed=1, horizon=80, every=10))
    lab.train()
    (last,), histories = seen[-1]
    assert (last.epoch, last.horizon, last.curve[-1][0]) == (74, 80, 70) and last.seconds_left > 0
    assert last.test_acc == lab.open().cube().test_acc.sel(epoch=70) and not in_flight.runs_in_flight(path)
    assert histories[last.labels].last_epoch >= 30
