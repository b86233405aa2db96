"""How much of a run's test accuracy comes from knowing only that a + b = b + a.

    grokstore train --study examples/frequencies-59.toml --all
    python benchmarks/mirrored.py runs.h5 frequency-choice frequency-count

For each finished trajectory, the last checkpoint's accuracy on the test pairs (a, b) whose mirror (b, a) is a
training pair, and on the others. The store needs its full weights.
"""

import argparse

import pandas as pd
import torch

import grokstore
from grokstore.nn.data import split
from grokstore.study import Config


def accuracies(store: grokstore.Store, run_id: str) -> dict[str, float]:
    run = store.records.get_run(run_id)
    train, test = split(Config(**run.settings), run.labels.partition)
    seen = {(a, b) for a, b, _ in train.tokens.tolist()}
    mirrored = torch.tensor([(b, a) in seen for a, b, _ in test.tokens.tolist()])
    with torch.no_grad():
        right = grokstore.train.load_model(store, run_id)(test.tokens).argmax(-1) == test.targets
    shares = {
        "share mirrored": mirrored,
        "test": right,
        "mirrored": right[mirrored],
        "others": right[~mirrored],
    }
    return {name: 100 * share.float().mean().item() for name, share in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("groups", nargs="+")
    options = parser.parse_args()
    store = grokstore.open(options.store)
    runs = store.runs(group=options.groups).query("status != 'unfinished'").drop_duplicates("trajectory_id")
    rows = {(run.config, run.seed): accuracies(store, run.run_id) for run in runs.itertuples()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(1).to_string())


if __name__ == "__main__":
    main()
