"""Solves a set of instances with every worker of a process group."""

import numpy as np
from numpy.typing import NDArray

from routelab.config.decoding import Decoding
from routelab.evaluation.solving import solve
from routelab.instances.types import Instances
from routelab.policy.policy import Policy
from routelab.training.process_group import ProcessGroup


def solved_costs(
    workers: ProcessGroup, policy: Policy, instances: Instances, decoding: Decoding, engine: str
) -> NDArray[np.float64]:
    """The costs of all instances, the same on every worker."""
    part, costs = workers.part(len(instances)), np.empty(0)
    if part:
        own = instances[part.start : part.stop]
        costs = solve(policy, own, decoding, engine=engine, first_number=part.start).costs
    return np.concatenate(workers.gather(costs))
