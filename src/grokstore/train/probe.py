"""The little that the command computes in its own process, which may be a user's IPython."""

import contextlib

import torch
from threadpoolctl import threadpool_limits

from grokstore.records import Arrays
from grokstore.study import Trajectory
from grokstore.train.learner import Learner


def attention_entropy(trajectory: Trajectory, weights: Arrays) -> float:
    """As a worker would measure it. The caller's settings are put back afterwards."""
    with contextlib.ExitStack() as restore, torch.device("cpu"):
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.enter_context(threadpool_limits(1))
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
        learner = Learner(trajectory, "plain")
        learner.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return learner.attention_entropy()
