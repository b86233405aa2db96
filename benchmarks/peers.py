"""Set an epoch of ours beside plain PyTorch, `torch.compile` and JAX's `jit`, on one core.

    python benchmarks/peers.py [--depth N ...] [--rounds N]

JAX is no dependency of ours, and is left out unless it is installed. `torch.compile` needs a C++ compiler.
All routes train the same float32 model from the same weights on the whole batch, and must agree on their
second loss. Each has a process of its own that keeps freed memory, as our workers do. They take turns on the
same core, and each figure is the processor time of a route's fastest epoch, after any compilation.
"""

import argparse
import importlib.util
import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

TURN_SECONDS = 0.5
_epoch = None  # in a route's process: makes one update, and returns its loss


def ours(run):
    from grokstore.nn.learner import Learner

    learner = Learner(run)
    return lambda: learner.update(1).item()  # with a constant rate, every update is like the first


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

    return models.seeded(run.config, run.depth, run.seed), data.split(run.config, run.partition)[0]


def set_up(core):
    if core is not None:
        os.sched_setaffinity(0, {core})
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    from grokstore.nn import devices

    devices.configure("cpu")


def build(route, label, depth):
    """Make two updates, and return the loss of the second."""
    from grokstore.study import Trajectory, paper

    global _epoch
    _epoch = None  # frees the last case's memory first
    _epoch = route(Trajectory(paper().configs[label], 42, 42, depth))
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


def measure(routes, processes, label, depth, rounds):
    """Each route's milliseconds for an epoch."""
    losses = {
        name: processes[name].submit(build, route, label, depth).result() for name, route in routes.items()
    }
    assert all(math.isclose(loss, losses["Ours"], rel_tol=1e-4) for loss in losses.values()), losses
    fastest = dict.fromkeys(routes, math.inf)
    for _ in range(rounds):
        for name in routes:
            fastest[name] = min(fastest[name], 1e3 * processes[name].submit(turn).result())
    return fastest


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--depth", type=int, action="append", help="of the baseline (default: 1, 3 and 8)")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    cases = [("baseline", depth) for depth in options.depth or (1, 3, 8)] + [("soft-1", 1)]
    routes = {"Ours": ours, "Plain PyTorch": pytorch, "`torch.compile`": torch_compile}
    if importlib.util.find_spec("jax"):
        routes["JAX `jit`"] = jax_jit
    core = min(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None

    print(f"| Config | Layers | {' | '.join(f'{name}, ms' for name in routes)} | Against the fastest peer |")
    print("|---" * (len(routes) + 3) + "|")
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, set_up, [core])) for name in routes
        }
        for label, depth in cases:
            times = measure(routes, processes, label, depth, options.rounds)
            peer = min(ms for name, ms in times.items() if name != "Ours")
            cells = " | ".join(f"{ms:,.1f}" for ms in times.values())
            print(f"| {label} | {depth} | {cells} | {peer / times['Ours']:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
