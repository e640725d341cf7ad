"""One reference tour from PyVRP's iterated local search."""

from typing import Any

import numpy as np
import pyvrp
from pyvrp.search import (
    OPERATORS,
    LocalSearch,
    NeighbourhoodParams,
    PerturbationManager,
    SearchMethod,
    compute_neighbours,
)
from pyvrp.stop import MaxIterations

from routelab.evaluation.two_opt import TwoOpt
from routelab.instances.distances import distances
from routelab.instances.types import Instances

# Part of the cache's key: raise it with any change here that changes tours.
REVISION = 1
SEED = 0
# PyVRP works in integers, so the longest distance is scaled to this.
LONGEST = 1_000_000


def default_iterations(instances: Instances) -> int:
    """docs/evaluation.md gives the quality that these reach."""
    wanted = (instances.nodes - 1) ** 3 // 25 if instances.problem == "cvrp" else instances.nodes**2 // 4
    return int(np.clip(wanted, 100, 20_000))


def solve_one(instance: Instances, iterations: int) -> list[int]:
    """A tour as the checker takes it. It depends on the instance and the iterations alone."""
    data = _problem_data(instance)
    random = pyvrp.RandomNumberGenerator(seed=SEED)
    search = _local_search(instance, data, random)
    # pyvrp.solve adapts its penalty over thousands of iterations. Short runs need it right from the
    # start: an average customer too many costs three average distances.
    penalty = 3 * data.distance_matrix(0).mean() / max(1, instance.demand[0, 1:].mean())
    # At the largest penalty a new route always beats an overload, so the first solution is feasible.
    limits = pyvrp.PenaltyParams(solutions_between_updates=20, min_penalty=0, max_penalty=4 * LONGEST)
    penalties = pyvrp.PenaltyManager(([max(penalty, 1e-6)], 1, 1), limits)
    start = search(pyvrp.Solution.make_random(data, random), penalties.max_cost_evaluator(), exhaustive=True)
    acceptance = pyvrp.IteratedLocalSearchParams(history_length=int(np.clip(iterations // 30, 30, 300)))
    algorithm = pyvrp.IteratedLocalSearch(data, penalties, search, start, acceptance)
    return _tour(algorithm.run(MaxIterations(iterations), collect_stats=False).best, instance.problem)


def _local_search(
    instance: Instances, data: pyvrp.ProblemData, random: pyvrp.RandomNumberGenerator
) -> SearchMethod:
    nearest = min(20 if instance.problem == "cvrp" else 10, instance.nodes // 2)
    neighbours = compute_neighbours(data, NeighbourhoodParams(num_neighbours=nearest))
    search = LocalSearch(data, random, neighbours, PerturbationManager())
    for operator in OPERATORS:
        if operator.supports(data):
            search.add_operator(operator(data))
    if instance.problem == "cvrp":
        return search
    two_opt = TwoOpt(np.array(data.distance_matrix(0)))

    def with_two_opt(
        solution: pyvrp.Solution, cost_evaluator: pyvrp.CostEvaluator, exhaustive: bool = False
    ) -> pyvrp.Solution:
        found = search(solution, cost_evaluator, exhaustive)
        if found.distance() == solution.distance():  # it came back to where it started
            return found
        return pyvrp.Solution(data, [[city - 1 for city in two_opt.improve(_tour(found, "tsp"))[1:]]])

    return with_two_opt


def _tour(solution: pyvrp.Solution, problem: str) -> list[int]:
    tour = [0]
    for route in solution.routes():
        tour += [stop.idx + 1 for stop in route if stop.is_client()] + [0]
    return tour if problem == "cvrp" else tour[:-1]


def _problem_data(instance: Instances) -> pyvrp.ProblemData:
    """A TSP is a CVRP with one vehicle and its depot at the first city."""
    points, customers = instance.coordinates[0], range(1, instance.nodes)
    lengths = distances(points[:, None], points[None], instance.distance)
    np.fill_diagonal(lengths, 0)
    matrix: Any = np.rint(lengths * (LONGEST / (lengths.max() or 1))).astype(np.int64)
    vehicles = len(customers) if instance.problem == "cvrp" else 1
    return pyvrp.ProblemData(
        locations=[pyvrp.Location(x, y) for x, y in points],
        clients=[pyvrp.Client(node, delivery=[int(instance.demand[0, node])]) for node in customers],
        depots=[pyvrp.Depot(0)],
        vehicle_types=[pyvrp.VehicleType(vehicles, capacity=[int(instance.capacity[0])])],
        distance_matrices=[matrix],
        duration_matrices=[np.zeros_like(matrix)],
    )
