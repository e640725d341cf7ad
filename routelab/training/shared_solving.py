"""Solves a set of instances with every worker of a team."""

import numpy as np
from numpy.typing import NDArray

from routelab.config.decoding import Decoding
from routelab.evaluation.solving import solve
from routelab.instances.types import Instances
from routelab.policy.policy import Policy
from routelab.training.team import Team


def solved_costs(
    team: Team, policy: Policy, instances: Instances, decoding: Decoding, engine: str
) -> NDArray[np.float64]:
    """The costs of all instances, the same on every worker."""
    part, costs = team.part(len(instances)), np.empty(0)
    if part:
        own = instances[part.start : part.stop]
        costs = solve(policy, own, decoding, engine=engine, first_number=part.start).costs
    return np.concatenate(team.gather(costs))
