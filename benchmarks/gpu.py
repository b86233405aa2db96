"""Time an epoch on a CUDA card, alone and with the card shared, beside the plain module. Prints Markdown."""

import os
import time

import torch

from grokstore.study import Trajectory, paper
from grokstore.train import devices
from grokstore.train.engines import choose
from grokstore.train.model import Transformer
from grokstore.train.probe import shared_epoch_seconds
from grokstore.train.task import split

DEVICE = "cuda:0"
CASES = [("sphere-fourier", 1), ("sphere-fourier", 2), ("sphere-fourier", 8), ("layernorm", 1)]
SECONDS = 0.5


def plain_seconds(trajectory):
    """The module with torch.optim.AdamW on the whole batch, never waiting for the card in between."""
    config = trajectory.config
    model = Transformer.seeded(config, trajectory.depth, trajectory.seed).to(DEVICE)
    examples = split(config, trajectory.partition)[0].to(DEVICE)
    optimiser = torch.optim.AdamW(
        model.parameters(), config.learning_rate, config.betas, weight_decay=config.weight_decay
    )
    for epochs in 5, 50:  # the first round warms up
        start = time.perf_counter()
        for _ in range(epochs):
            optimiser.zero_grad()
            model.loss(examples.tokens, examples.targets).backward()
            optimiser.step()
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / epochs


def main():
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # as in a worker
    devices.configure(DEVICE)
    runs = devices.runs_at_once(DEVICE)
    print(f"{devices.describe(DEVICE)}, PyTorch {torch.__version__}\n")
    print(f"| Config | Layers | Engine | Plain, ms | One run, ms | {runs} runs, ms for each | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name, depth in CASES:
        trajectory = Trajectory(paper().configs[name], 42, 42, depth)
        plain = plain_seconds(trajectory)
        alone, shared = (shared_epoch_seconds(trajectory, "auto", DEVICE, n, SECONDS) / n for n in (1, runs))
        times = " | ".join(f"{1e3 * seconds:.2f}" for seconds in (plain, alone, shared))
        engine = choose("auto", trajectory.config, depth, DEVICE)
        print(f"| {name} | {depth} | {engine} | {times} | {plain / shared:.1f} |", flush=True)


if __name__ == "__main__":
    main()
