"""PyVRP's iterated local search, set up for runs of hundreds of iterations as well as for long ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyvrp
from pyvrp.search import OPERATORS, LocalSearch, NeighbourhoodParams, PerturbationManager, compute_neighbours
from pyvrp.stop import MaxIterations

# PyVRP works in integers, so the longest distance is scaled to about this.
LONGEST = 1_000_000
# The cost of a unit of lateness or of excess length, before the search adapts it.
LIMIT_PENALTY = 3

Polish = Callable[[pyvrp.Solution], pyvrp.Solution]


def search(
    data: pyvrp.ProblemData,
    iterations: int,
    feasible: list[list[int]],
    *,
    neighbours: Any,
    load_penalty: float = 1,
    limit_penalty: float = LIMIT_PENALTY,
    polish: Polish | None = None,
    seed: int = 0,
) -> list[pyvrp.Route]:
    """The best routes found. `feasible` lists the clients of routes to start from if a random start fails."""
    random = pyvrp.RandomNumberGenerator(seed=seed)
    descend = LocalSearch(data, random, neighbours, PerturbationManager())
    for operator in OPERATORS:
        if operator.supports(data):
            descend.add_operator(operator(data))

    def improve(
        solution: pyvrp.Solution, cost_evaluator: pyvrp.CostEvaluator, exhaustive: bool = False
    ) -> pyvrp.Solution:
        found = descend(solution, cost_evaluator, exhaustive)
        return polish(found) if polish and found.distance() != solution.distance() else found

    # pyvrp.solve adapts its penalties over thousands of iterations; short runs need them right from the
    # start. At the largest penalty a new route always beats a violation.
    limits = pyvrp.PenaltyParams(solutions_between_updates=20, min_penalty=0, max_penalty=4 * LONGEST)
    loads = [max(load_penalty, 1e-6)] * data.num_load_dimensions
    penalties = pyvrp.PenaltyManager((loads, limit_penalty, limit_penalty), limits)
    start = improve(pyvrp.Solution.make_random(data, random), penalties.max_cost_evaluator(), exhaustive=True)
    if not start.is_feasible():
        start = pyvrp.Solution(data, feasible)
    acceptance = pyvrp.IteratedLocalSearchParams(history_length=int(np.clip(iterations // 30, 30, 300)))
    algorithm = pyvrp.IteratedLocalSearch(data, penalties, improve, start, acceptance)
    return algorithm.run(MaxIterations(iterations), collect_stats=False).best.routes()


def nearest(data: pyvrp.ProblemData, count: int) -> Any:
    """For each client, those that a move may put next to it."""
    return compute_neighbours(data, NeighbourhoodParams(num_neighbours=min(count, data.num_locations // 2)))


def clients_of(route: pyvrp.Route) -> list[int]:
    """Their places among the clients, which count from 0 and leave out the depot."""
    return [stop.idx for stop in route if stop.is_client()]


def locations(count: int) -> list[pyvrp.Location]:
    """The search reads distances from the matrices, and never a location's coordinates."""
    return [pyvrp.Location(0, 0)] * count
