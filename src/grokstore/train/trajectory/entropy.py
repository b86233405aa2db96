"""Attention entropy at a pause. It is measured in the command's process, which may be a user's IPython."""

import contextlib

import torch
from threadpoolctl import threadpool_limits

from grokstore.nn import evaluation, models
from grokstore.nn.data import split
from grokstore.runs import Arrays
from grokstore.study import Trajectory


def attention_entropy(trajectory: Trajectory, weights: Arrays) -> float:
    """The attention entropy of these weights, to a worker's bits. The caller's settings are restored."""
    with contextlib.ExitStack() as restore, torch.device("cpu"):
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.enter_context(threadpool_limits(1))
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
        network = models.seeded(trajectory.config, trajectory.depth, trajectory.seed)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        _, held_out = split(trajectory.config, trajectory.partition)
        return evaluation.attention_entropy(network, held_out)
