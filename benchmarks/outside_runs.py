"""The cost of a logger's call, and of importing a thousand logs: python benchmarks/outside_runs.py"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import grokstore

CALLS, LOGS, ROWS = 200_000, 1_000, 500

with tempfile.TemporaryDirectory() as folder:
    store = grokstore.open(Path(folder, "runs.h5"), "a")
    for kind, value in (("floats", 0.5), ("tensors", torch.tensor(0.5))):
        started = time.perf_counter()
        with store.log_run(group="logged", config=kind, seed=1) as run:
            for epoch in range(CALLS):
                run.log(epoch, test_acc=value, grad_norm=value)
        print(f"A call with two {kind}, with commits: {(time.perf_counter() - started) / CALLS * 1e6:.1f} µs")

    rng, logs = np.random.default_rng(0), Path(folder, "logs")
    logs.mkdir()
    for seed in range(LOGS):
        columns = ["train_acc", "val_acc", "train_loss", "val_loss", "grad_norm"]
        frame = pd.DataFrame(rng.random((ROWS, 5)), pd.RangeIndex(0, 100 * ROWS, 100, name="step"), columns)
        frame.to_csv(logs / f"seed{seed}.csv")
    started = time.perf_counter()
    grokstore.import_logs(store, logs, group="imported", config="c")
    print(f"{LOGS:,} logs of {ROWS} rows and 5 metrics: {time.perf_counter() - started:.1f} s")
