"""The model and its training in plain float64 NumPy, with gradients by hand. It reproduces losses.csv.

It shares no code with the trainer, and takes only a config's settings from grokstore. PyTorch draws the
initial weights. To print further rows of losses.csv: python tests/train/reference.py CONFIG DEPTH

Each layer returns its output, and a function that takes the output's gradient to the input's.
"""

import math
import random
import sys

import numpy as np
import torch

from grokstore.study import paper


def paper_config(label):
    return next(group.configs[label] for group in paper().groups.values() if label in group.configs)


def examples(config, partition):
    """The tokens and answers of the training set, and those of the test set."""
    p = config.modulus
    pairs = [(a, b, p) for a in range(p) for b in range(p)]
    random.Random(partition).shuffle(pairs)
    tokens = np.array(pairs)
    a, b, _ = tokens.T
    answers = {"add": a + b, "sub": a - b, "mul": a * b}[config.operation] % p
    size = int(config.train_fraction * p * p)
    return (tokens[:size], answers[:size]), (tokens[size:], answers[size:])


def initial_weights(config, depth, seed):
    """PyTorch's defaults, drawn in float32 in the order that docs/study.md gives."""
    p, width, generator = config.modulus, config.width, torch.Generator().manual_seed(seed)

    def uniform(inputs, *shape):
        return torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)

    drawn = {"token": torch.randn(p + 1, width, generator=generator)}
    drawn["position"] = torch.randn(3, width, generator=generator)
    for i in range(depth):
        for name in "query", "key", "value", "output":
            drawn[f"{i}.{name}"] = uniform(width, width, width)
        for name, inputs, outputs in ("in", width, config.mlp_width), ("out", config.mlp_width, width):
            drawn[f"{i}.{name}"] = uniform(inputs, outputs, inputs)
            drawn[f"{i}.{name}.bias"] = uniform(inputs, outputs)
    drawn["readout"] = uniform(width, p, width)
    weights = {name: tensor.double().numpy() for name, tensor in drawn.items()}
    for i, k in enumerate(config.frequencies):
        angle = 2 * np.pi * k * np.arange(p) / p
        weights["token"][:p, 2 * i : 2 * i + 2] = np.float32([np.cos(angle), np.sin(angle)]).T
    for site in range(2 * depth + 1):
        if config.norm in ("layernorm", "rmsnorm"):
            weights[f"norm{site}.gain"] = np.ones(width)
        if config.norm == "layernorm":
            weights[f"norm{site}.bias"] = np.zeros(width)
    return weights


def rescale(x, divisor=1, epsilon=0):
    """x / √(Σx² / divisor + epsilon), along the last axis."""
    size = np.sqrt((x * x).sum(-1, keepdims=True) / divisor + epsilon)
    y = x / size
    return y, lambda g: (g - y * (g * y).sum(-1, keepdims=True) / divisor) / size


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


class Network:
    """The stream is (example · position, width). A backward pass fills `gradients`."""

    def __init__(self, config, depth, seed):
        self.config, self.depth = config, depth
        self.weights, self.gradients = initial_weights(config, depth, seed), {}

    def linear(self, name, x):
        def back(g):
            self.gradients[name] = g.T @ x
            if f"{name}.bias" in self.weights:
                self.gradients[f"{name}.bias"] = g.sum(0)
            return g @ self.weights[name]

        return x @ self.weights[name].T + self.weights.get(f"{name}.bias", 0), back

    def penalty(self, x):
        """Changes nothing going forward. Going back, adds this site's share of the penalty's gradient."""

        def back(g):
            length = np.linalg.norm(x, axis=-1, keepdims=True)
            slope = 2 * self.config.penalty * (length - self.config.penalty_radius)
            return g + slope * x / length / (len(x) * (2 * self.depth + 1))

        return x, back

    def norm(self, site, x):
        kind, gain, bias = self.config.norm, f"norm{site}.gain", f"norm{site}.bias"
        if kind == "none":
            return x, lambda g: g
        if kind == "sphere":
            return rescale(x)

        def centred(x):
            return x - x.mean(-1, keepdims=True) if kind == "layernorm" else x

        y, back_y = rescale(centred(x), x.shape[-1], {"layernorm": 1e-5, "rmsnorm": 1e-8}[kind])

        def back(g):
            self.gradients[gain] = (g * y).sum(0)
            if bias in self.weights:
                self.gradients[bias] = g.sum(0)
            return centred(back_y(g * self.weights[gain]))

        return y * self.weights[gain] + self.weights.get(bias, 0), back

    def attention(self, i, x):
        """x + attention(x). Uniform attention gives the queries and keys no gradient, and so no update."""
        heads, learned = self.config.heads, self.config.attention == "learned"

        def split(x):  # to (example, head, position, head width)
            return x.reshape(len(x) // 3, 3, heads, -1).swapaxes(1, 2)

        def join(x):
            return x.swapaxes(1, 2).reshape(3 * len(x), -1)

        (q, back_q), (k, back_k), (v, back_v) = (
            self.linear(f"{i}.{n}", x) for n in ("query", "key", "value")
        )
        q, k, v = split(q), split(k), split(v)
        scale = 1 / math.sqrt(q.shape[-1]) if learned else 0
        shares = softmax(scale * (q @ k.swapaxes(2, 3)))
        y, back_y = self.linear(f"{i}.output", join(shares @ v))

        def back(g):
            mixed = split(back_y(g))
            g = g + back_v(join(shares.swapaxes(2, 3) @ mixed))
            if not learned:
                return g
            by_share = mixed @ v.swapaxes(2, 3)
            scores = scale * shares * (by_share - (by_share * shares).sum(-1, keepdims=True))
            return g + back_q(join(scores @ k)) + back_k(join(scores.swapaxes(2, 3) @ q))

        return x + y, back

    def mlp(self, i, x):
        """x + MLP(x)."""
        hidden, back_in = self.linear(f"{i}.in", x)
        y, back_out = self.linear(f"{i}.out", np.maximum(hidden, 0))
        return x + y, lambda g: g + back_in(back_out(g) * (hidden > 0))

    def loss(self, tokens, answers, backward=False):
        """The mean cross-entropy, without the penalty. The gradients are those of both."""
        weights, config, tape = self.weights, self.config, []

        def apply(layer, *arguments):
            y, back = layer(*arguments)
            if backward:
                tape.append(back)
            return y

        def site(number, x):
            return apply(self.norm, number, apply(self.penalty, x))

        x = site(0, (weights["token"][tokens] + weights["position"]).reshape(-1, config.width))
        for i in range(self.depth):
            x = site(2 * i + 1, apply(self.attention, i, x))
            x = site(2 * i + 2, apply(self.mlp, i, x))
        rows, back_rows = rescale(weights["readout"]) if config.unit_readout else (weights["readout"], None)
        chances = softmax(config.logit_scale * x[2::3] @ rows.T)
        if backward:
            by_logit = config.logit_scale * (chances - np.eye(config.modulus)[answers]) / len(answers)
            by_row = by_logit.T @ x[2::3]
            self.gradients["readout"] = back_rows(by_row) if back_rows else by_row
            g = np.zeros_like(x)
            g[2::3] = by_logit @ rows
            for back in reversed(tape):
                g = back(g)
            self.gradients["position"] = g.reshape(len(tokens), 3, -1).sum(0)
            self.gradients["token"] = np.eye(config.modulus + 1)[tokens.ravel()].T @ g
        return -np.log(chances[np.arange(len(answers)), answers]).mean()


def losses(config, depth, seed, partition, epochs):
    """The training and test loss after each of these numbers of full-batch AdamW updates."""
    network, (train, test) = Network(config, depth, seed), examples(config, partition)
    (beta1, beta2), rate, means, squares = config.betas, config.learning_rate, {}, {}
    for epoch in range(1, max(epochs) + 1):
        network.loss(*train, backward=True)
        for name, g in network.gradients.items():
            means[name] = beta1 * means.get(name, 0) + (1 - beta1) * g
            squares[name] = beta2 * squares.get(name, 0) + (1 - beta2) * g * g
            step = means[name] / (1 - beta1**epoch) / (np.sqrt(squares[name] / (1 - beta2**epoch)) + 1e-8)
            network.weights[name] = network.weights[name] * (1 - rate * config.weight_decay) - rate * step
        if epoch in epochs:
            yield network.loss(*train), network.loss(*test)


if __name__ == "__main__":
    label, depth = sys.argv[1:]
    for epoch, pair in zip((1, 10), losses(paper_config(label), int(depth), 42, 42, (1, 10)), strict=True):
        print(label, depth, 42, 42, epoch, *(f"{loss:.7f}" for loss in pair), sep=",")
