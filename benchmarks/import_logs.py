"""The cost of importing a thousand logs: python benchmarks/import_logs.py"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import grokstore

LOGS = 1_000
ROWS = 500
COLUMNS = ["train_acc", "val_acc", "train_loss", "val_loss", "grad_norm"]

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    logs = Path(folder, "logs")
    logs.mkdir()
    steps = pd.RangeIndex(0, 100 * ROWS, 100, name="step")
    for seed in range(LOGS):
        pd.DataFrame(rng.random((ROWS, len(COLUMNS))), steps, COLUMNS).to_csv(logs / f"seed{seed}.csv")
    started = time.process_time()
    grokstore.import_logs(Path(folder, "runs.h5"), logs, group="imported", config="c")
    seconds = time.process_time() - started
    print(f"{LOGS:,} logs of {ROWS} rows and {len(COLUMNS)} metrics: {seconds:.1f} s of CPU time")
