"""The work folder comes and goes while other processes look into it."""

import os

import pytest

from grokstore.store.disk.transaction import snapshots, work_folder
from grokstore.store.in_flight import runs_in_flight


@pytest.mark.parametrize("listing", [snapshots, runs_in_flight])
def test_a_folder_that_goes_as_it_is_listed_has_nothing(listing, tmp_path, monkeypatch):
    store = tmp_path / "runs.h5"
    folder = work_folder(store)
    folder.mkdir()
    scandir = os.scandir

    def after_the_last_run_ended(path):
        folder.rmdir()
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", after_the_last_run_ended)
        assert not listing(store)
