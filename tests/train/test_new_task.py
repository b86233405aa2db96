"""The recipe of docs/layout.md: a new task is one entry in `TASKS`."""

import numpy as np

from grokstore.study import tasks
from grokstore.train import load_model

STUDY = """
[configs.xor]
operation = "xor"
width = 16
mlp_width = 16

[configs.xor-mlp]
base = "xor"
model = "mlp"

[groups.xor]
configs = ["xor", "xor-mlp"]
seeds = [1]
horizon = 2
"""


def test_a_table_added_to_the_tasks_sizes_its_models_and_measures(lab, pool, monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "xor", lambda modulus: np.bitwise_xor.outer(range(8), range(8)))
    lab.groups(STUDY)
    assert lab.train().done == 2
    store = lab.open()
    for run_id in store.runs().run_id:
        assert load_model(store, run_id).readout.weight.shape == (8, 16)
    cube = store.cube(embeddings=True)
    assert cube.sizes["token"] == 8
    assert cube.effective_dim.notnull().all() and cube.fve_top5.isnull().all()
