"""A trained group that is asked to record more is trained again, under the same labels."""

import shutil

import pytest

from grokstore.errors import GrokstoreError
from grokstore.report.results import Results
from grokstore.report.status import count_runs

SLOW = '[groups.g]\nconfigs = ["slow"]\nseeds = [1]\nhorizon = 20\n'
QUICK = '[groups.g]\nconfigs = ["quick"]\nseeds = [1]\n'


@pytest.mark.parametrize("more", ['metrics = ["grad_norm"]', "eval_every = 5", "checkpoints = [10]"])
def test_the_stored_run_stays_until_its_replacement_is_whole(lab, pool, more):
    lab.groups(SLOW)
    lab.train()
    before = lab.results()
    shutil.copy(lab.folder / "runs.h5", lab.folder / "backup.h5")
    lab.groups(SLOW + more)
    assert lab.train(max_epochs=10).done == 0 and lab.results() == before
    assert count_runs(Results(lab.open()), "g")["unfinished"] == 1
    assert lab.train().done == 1 and pool.updates == 40

    lab.train("fresh.h5")
    assert lab.results() == lab.results("fresh.h5") != before and lab.open().attempts().empty
    lab.open(mode="a").merge(lab.folder / "backup.h5")
    lab.open("backup.h5", "a").merge(lab.folder / "runs.h5")
    assert lab.results() == lab.results("backup.h5") == lab.results("fresh.h5")
    lab.groups(SLOW)
    with pytest.raises(GrokstoreError, match="other settings"):
        lab.train()


def test_without_early_stopping_a_stopped_run_goes_on_and_its_last_weights_are_kept(lab, pool):
    lab.groups(QUICK)
    lab.train()
    store = lab.open()
    (stopped,) = store.runs().itertuples()
    weights = store.manifest(stopped.run_id)["checkpoint_sha256"]
    lab.groups(QUICK + "early_stop = false")
    lab.train()
    assert (stopped.status, store.runs().status[0], store.runs().last_epoch[0]) == (
        "stopped",
        "complete",
        200,
    )
    (attempt,) = store.attempts().attempt_id
    assert store.manifest(attempt)["checkpoint_sha256"] == weights and store.verify() == []
