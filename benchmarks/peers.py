"""The speed table of docs/engines.md: an update of ours beside plain PyTorch, `torch.compile` and JAX.

    python benchmarks/peers.py [--only TEXT] [--rounds N]

JAX is no dependency of ours, and is left out unless it is installed. `torch.compile` needs a C++ compiler.
All routes train the same float32 model from the same weights on the same batch, and must agree on their
second loss. Each has a process of its own that keeps freed memory, as our workers do. They take turns on one
core with its fastest product, and each figure is the processor time of a route's fastest update.
"""

import argparse
import importlib.util
import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from grokstore.study import Config, Trajectory, paper
from grokstore.train.planning.cost import epoch_flops


class Case(NamedTuple):
    name: str
    config: Config
    depth: int
    compilers: bool = False  # whether `torch.compile` and JAX are timed too, which takes minutes


PAPER = paper().configs
CAUSAL = {"modulus": 97, "train_fraction": 0.5, "norm": "layernorm", "causal": True, "batch_size": 512}
MLP = {"model": "mlp", "mlp_width": 200, "train_fraction": 0.4}
CASES = [
    *(Case("Baseline", PAPER["baseline"], depth, depth in (1, 3, 8)) for depth in (1, 2, 3, 8, 16)),
    *(Case("Sphere+Fourier", PAPER["sphere-fourier"], depth) for depth in (1, 3, 8, 16)),
    Case("Soft penalty", PAPER["soft-1"], 1, True),
    Case("Causal", Config(**CAUSAL), 2),
    Case("Causal, GELU", Config(**CAUSAL, activation="gelu"), 2),
    Case("Causal, pre-norm", Config(**CAUSAL, norm_position="pre"), 2),
    Case("MLP", Config(**MLP), 2),
    Case("MLP, StableMax", Config(**MLP, loss="stablemax"), 2),
]
OURS = "Ours"
PLAIN = "Plain PyTorch"
TURN_SECONDS = 0.5
_epoch = None  # in a route's process: makes one update, and returns its loss


def ours(run):
    from grokstore.nn.learner import Learner

    learner = Learner(run)
    return lambda: learner.update(1).item()  # always the first batch, at a constant rate


def pytorch(run, compiled=False):
    import torch

    model, examples = _model_and_examples(run)
    config = run.config
    optimizer = torch.optim.AdamW(
        model.parameters(), config.learning_rate, config.betas, weight_decay=config.weight_decay, fused=True
    )
    objective = torch.compile(model.loss, dynamic=False) if compiled else model.loss

    def epoch():
        optimizer.zero_grad()
        loss = objective(examples.tokens, examples.targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return epoch


def torch_compile(run):
    return pytorch(run, compiled=True)


def jax_jit(run):
    import jax
    import jax.numpy as jnp

    model, examples = _model_and_examples(run)
    config = run.config
    beta1, beta2 = config.betas

    @jax.jit
    def update(weights, means, squares, count, tokens, targets):
        loss, gradients = jax.value_and_grad(_jax_loss)(weights, tokens, targets, config, run.depth)
        count += 1
        means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, gradients)
        squares = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, squares, gradients)

        def step(weight, mean, square):
            direction = mean / (1 - beta1**count) / (jnp.sqrt(square / (1 - beta2**count)) + config.adam_eps)
            return weight - config.learning_rate * (direction + config.weight_decay * weight)

        return loss, (jax.tree.map(step, weights, means, squares), means, squares, count)

    weights = {name: jnp.asarray(weight.numpy()) for name, weight in model.state_dict().items()}
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state = (weights, zeros, zeros, jnp.zeros((), jnp.float32))
    data = (jnp.asarray(examples.tokens.numpy()), jnp.asarray(examples.targets.numpy()))

    def epoch():
        nonlocal state
        loss, state = jax.block_until_ready(update(*state, *data))
        return float(loss)

    return epoch


def _jax_loss(weights, tokens, targets, config, depth):
    """The transformer without norms, with the soft penalty if the config has one."""
    import jax
    import jax.numpy as jnp

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def by_head(x):
        return x.reshape(*x.shape[:2], config.heads, -1)

    stream = weights["token.weight"][tokens] + weights["position.weight"]
    sites = [stream]
    for block in (f"blocks.{layer}" for layer in range(depth)):
        query, key, value = (by_head(linear(f"{block}.{part}", stream)) for part in ("query", "key", "value"))
        scores = jnp.einsum("eqhf,ekhf->ehqk", query, key) / math.sqrt(key.shape[-1])
        mixed = jnp.einsum("ehqk,ekhf->eqhf", jax.nn.softmax(scores), value)
        stream += linear(f"{block}.output", mixed.reshape(stream.shape))
        sites.append(stream)
        stream += linear(f"{block}.mlp_out", jax.nn.relu(linear(f"{block}.mlp_in", stream)))
        sites.append(stream)
    logs = jax.nn.log_softmax(linear("readout", stream[:, -1]))
    loss = -jnp.take_along_axis(logs, targets[:, None], axis=1).mean()
    if config.penalty:
        lengths = jnp.stack([jnp.linalg.norm(site, axis=-1) for site in sites])
        loss += config.penalty * jnp.square(lengths - config.penalty_radius).mean()
    return loss


def _model_and_examples(run):
    from grokstore.nn import data, models

    examples = data.split(run.config, run.partition)[0]
    if run.config.batch_size:
        examples = data.Batches(examples, run.config.batch_size, run.seed)[0]
    return models.seeded(run.config, run.depth, run.seed), examples


def set_up(core):
    if core is not None:
        os.sched_setaffinity(0, {core})
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    from grokstore.nn import devices

    devices.configure("cpu")


def build(route, run):
    """Make two updates, and return the loss of the second."""
    global _epoch
    _epoch = None  # frees the last case's memory first
    _epoch = route(run)
    _epoch()
    return _epoch()


def turn():
    """The processor time of the fastest of a few epochs."""
    times = []
    while sum(times) < TURN_SECONDS:
        started = time.process_time()
        _epoch()
        times.append(time.process_time() - started)
    return min(times)


def product_rate():
    from grokstore.nn.engines.cpu import products

    return products.product_rate()


def measure(routes, processes, run, rounds):
    """Each route's milliseconds for an update, and the FLOP/s of the fastest product meanwhile."""
    losses = {name: processes[name].submit(build, route, run).result() for name, route in routes.items()}
    assert all(math.isclose(loss, losses[OURS], rel_tol=1e-4) for loss in losses.values()), losses
    fastest = dict.fromkeys(routes, math.inf)
    rate = 0.0
    for _ in range(rounds):
        for name in routes:
            fastest[name] = min(fastest[name], 1e3 * processes[name].submit(turn).result())
        rate = max(rate, processes[OURS].submit(product_rate).result())
    return fastest, rate


def row(case, routes, processes, rounds):
    run = Trajectory(case.config, 42, 42, case.depth)
    timed = routes if case.compilers else {name: routes[name] for name in (OURS, PLAIN)}
    times, rate = measure(timed, processes, run, rounds)
    fastest_peer = min(ms for name, ms in times.items() if name != OURS)
    cells = [
        case.name,
        str(case.depth),
        *(f"{times[name]:,.1f}" if name in times else "" for name in routes),
        f"{fastest_peer / times[OURS]:.1f}×",
        f"{1e3 * epoch_flops(run) / times[OURS] / rate:.0%} of {rate / 1e9:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="the models whose name has this text")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    routes = {OURS: ours, PLAIN: pytorch, "`torch.compile`": torch_compile}
    if importlib.util.find_spec("jax"):
        routes["JAX `jit`"] = jax_jit
    core = min(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None

    headings = ["Model", "Layers", *routes, "Against the fastest peer", "Share of the product's GFLOP/s"]
    print(f"| {' | '.join(headings)} |")
    print("|---" + "|--:" * (len(headings) - 1) + "|")
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, set_up, [core])) for name in routes
        }
        for case in CASES:
            if options.only in case.name:
                print(row(case, routes, processes, options.rounds), flush=True)


if __name__ == "__main__":
    main()
