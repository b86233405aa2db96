"""Ask where the baseline's loss spikes come from, by training one run on by another route.

    python benchmarks/spikes.py --seed 256 --fork 20414 --until 21400 --engine plain
    python benchmarks/spikes.py --seed 42 --loss float64

The run trains as `grokstore train` would up to the fork, and from there with the chosen engine and way of
rounding the cross-entropy. All else stays in float32. It prints CSV, and stores no run.
"""

import argparse
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
import torch
import xarray as xr
from torch.nn import functional as F

from grokstore import stats
from grokstore.nn.devices import configure
from grokstore.nn.learner import Learner
from grokstore.study import Config, Trajectory

TORCH_LOSS = F.cross_entropy


def state_at(trajectory, epoch, cache):
    if cache and cache.exists():
        state = safetensors.numpy.load_file(cache)
        held, wanted = (state["seed"].item(), state["adam.step"].item()), (trajectory.seed, epoch)
        if held != wanted:
            raise SystemExit(f"{cache} holds the seed and epoch {held}, not {wanted}.")
        return state
    learner = Learner(trajectory)
    while learner.epoch < epoch:
        learner.step()
    if cache:
        safetensors.numpy.save_file(learner.state() | {"seed": np.array([trajectory.seed])}, cache)
    return learner.state()


def in_float64(logits, targets, reduction):
    return TORCH_LOSS(logits.double(), targets, reduction=reduction).float()


class WarpLogSoftmax(torch.autograd.Function):
    """Float32, summed as a CUDA warp would: 32 lanes, then pairs of lanes. exp and log are the CPU's."""

    @staticmethod
    def forward(ctx, logits):
        shifted = logits - logits.amax(1, keepdim=True)
        total = sum(F.pad(shifted.exp(), (0, -logits.shape[1] % 32)).split(32, 1))
        while total.shape[1] > 1:
            total = torch.add(*total.chunk(2, 1))
        ctx.save_for_backward(out := shifted - total.log())
        return out

    @staticmethod
    def backward(ctx, d_out):  # rounded once, as by a fused multiply-add
        return (d_out - ctx.saved_tensors[0].exp().double() * d_out.sum(1, keepdim=True)).float()


def in_warp_order(logits, targets, reduction):
    return F.nll_loss(WarpLogSoftmax.apply(logits), targets, reduction=reduction)


LOSSES = {"float32": TORCH_LOSS, "float64": in_float64, "warp": in_warp_order}


def measures(learner):
    tokens = xr.DataArray(learner.weights()["token.weight"][:-1], dims=("token", "feature"))
    return learner.evaluate() | {
        "effective_dim": stats.effective_dim(tokens),
        "rank90": stats.variance_rank(tokens, 0.9),
        "rank99": stats.variance_rank(tokens, 0.99),
        "fve_top5": stats.fourier_fve(tokens),
        "norm_cv": stats.norm_cv(tokens),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--fork", type=int, default=0, help="the epoch at which the routes part")
    parser.add_argument("--until", type=int, default=50_000)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--loss", choices=LOSSES, default="float32")
    parser.add_argument("--state", type=Path, help="keeps this seed's state at the fork, for the next call")
    options = parser.parse_args()

    configure("cpu")
    trajectory = Trajectory(Config(), options.seed, partition=42, depth=1)
    learner = Learner(trajectory, options.engine, state=state_at(trajectory, options.fork, options.state))
    with mock.patch.object(F, "cross_entropy", LOSSES[options.loss]):
        print("epoch", *measures(learner), sep=",")
        while learner.epoch < options.until:
            learner.step()
            if learner.epoch % 200 == 0:
                values = (f"{float(value):.4g}" for value in measures(learner).values())
                print(learner.epoch, *values, sep=",", flush=True)


if __name__ == "__main__":
    main()
