"""Batch norm without running statistics, as Omni-VRP trains it, needs those of the instances at hand."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from routelab.policy.encoder import BatchNorm, node_features
from routelab.policy.policy import Policy
from routelab.problems.batch import Batch

MAX_NODES = 50_000  # in the sample that the statistics are taken from


@contextmanager
def statistics_of(policy: Policy, views: list[Batch]) -> Iterator[None]:
    """Normalises as if `views` were one batch, so that no score depends on the size of a microbatch."""
    norms = [module for module in policy.encoder.modules() if isinstance(module, BatchNorm)]
    stored = [(buffer, buffer.clone()) for norm in norms for buffer in (norm.running_mean, norm.running_var)]

    def measure(norm: BatchNorm, inputs: tuple[Tensor]) -> None:
        norm.running_mean.copy_(inputs[0].mean(dim=(0, 1)))
        norm.running_var.copy_(inputs[0].var(dim=(0, 1), correction=0))

    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    try:
        try:
            problem = policy.problem
            policy.encoder(
                torch.cat([node_features(problem, policy.settings, problem.prepare(v)) for v in views])
            )
        finally:
            for hook in hooks:
                hook.remove()
        yield
    finally:
        for buffer, values in stored:
            buffer.copy_(values)
