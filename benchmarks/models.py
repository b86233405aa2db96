"""What the settings of data and models cost on one core: python benchmarks/models.py

The cases take turns. Each figure is a median over the rounds, of CPU time or of its ratio within a round,
so that other load matters least.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory, own_code, read_study

ROUNDS = 40
SHARED = [
    {"label_noise": 0.1},
    {"train_examples": 3830},
    {"init": "normal"},
    {"biases": "none"},
    {"biases": "all"},
]
MODELS = {
    "Transformer, 1 layer": ({}, 1, SHARED),
    "Transformer, 2 layers": ({}, 2, SHARED),
    "MLP, 2 layers of 200": ({"model": "mlp", "mlp_width": 200}, 2, [*SHARED, {"embedding": "one-hot"}]),
}
MNIST = """
[configs.mnist]
dataset = "shapes.npz"
model = "mlp"
mlp_width = 200
biases = "all"

[groups.mnist]
configs = ["mnist"]
depths = [2]
seeds = [1]
sweep = { train_examples = [1000, 10000], batch_size = [200, 0] }
"""


def milliseconds(updates, repeats=1):
    """The time of each of these functions in each round."""
    times = [[] for _ in updates]
    for _ in range(ROUNDS):
        for update, measured in zip(updates, times, strict=True):
            started = time.thread_time()
            for _ in range(repeats):
                update()
            measured.append(1e3 * (time.thread_time() - started) / repeats)
    return np.array(times)


def on_tables():
    print("| Model | Setting | Engine | Update, ms | Against the default |\n|---|---|---|---|---|")
    for name, (model, depth, settings) in MODELS.items():
        cases = [{}, *settings]
        runs = [Trajectory(Config(**model, **case), 42, 42, depth) for case in cases]
        learners = [Learner(run, "auto", "cpu") for run in runs]
        times = milliseconds([learner.step for learner in learners])
        for case, learner, ms in zip(cases, learners, times, strict=True):
            setting = "".join(f"`{key} = {value}`" for key, value in case.items()) or "default"
            ratio = np.median(ms / times[0])
            print(f"| {name} | {setting} | {learner.engine} | {np.median(ms):.1f} | {ratio:.2f} |")


def plain_loop(images, classes, batch_size):
    """The usual PyTorch loop, with its inputs converted once and no DataLoader. Each `next` is an update."""
    inputs = torch.tensor(images).flatten(1) / 255
    targets = torch.tensor(classes)
    model = nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, weight_decay=1.0)
    while True:
        for batch in torch.randperm(len(inputs)).split(batch_size) if batch_size else [slice(None)]:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs[batch]), targets[batch]).backward()
            optimizer.step()
            yield


def on_mnists_shapes():
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (11_000, 28, 28), np.uint8)
    classes = generator.integers(0, 10, len(images))
    print("\n| Images | Batch | Plain loop, ms | grokstore, ms | Speed-up |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "shapes.npz"), x=images, y=classes)
        Path(folder, "mnist.toml").write_text(MNIST)
        study = read_study(Path(folder, "mnist.toml"))
        own_code.adopt(own_code.Sources(data_files=study.data_files))
        for cell in study.groups["mnist"].cells():
            count = cell.config.train_examples
            batch = cell.config.batch_size
            learner = Learner(cell.trajectory, "auto", "cpu")
            loop = plain_loop(images[:count], classes[:count], batch)
            a_pass = count // batch if batch else 1  # so that each round pays for one shuffle
            plain, ours = milliseconds([loop.__next__, learner.step], a_pass)
            figures = " | ".join(f"{np.median(values):.2f}" for values in (plain, ours, plain / ours))
            print(f"| {count:,} | {batch or 'all'} | {figures} |")


if __name__ == "__main__":
    on_tables()
    on_mnists_shapes()
