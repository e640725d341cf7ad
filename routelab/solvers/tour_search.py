"""A good single tour from PyVRP, with 2-opt moves added."""

import math
from typing import Any

import numpy as np
import pyvrp

from routelab.solvers.local_search import LIMIT_PENALTY, LONGEST, clients_of, locations, nearest, search
from routelab.solvers.models import SingleTour
from routelab.solvers.two_opt import TwoOpt

# Where length is free, it still guides the search towards tours with room for another node.
# The largest penalty then counts as this many longest distances.
PENALTY_WEIGHT = 10
# Under a length limit a search stays in the region where it starts, so it starts again after this many.
ITERATIONS_PER_NODE = 5


def search_tour(model: SingleTour, iterations: int) -> list[int]:
    nodes, scale = len(model.distances), LONGEST / (model.distances.max() or 1)
    limit = model.length_limit * scale
    matrix: Any = (np.ceil if limit < math.inf else np.rint)(model.distances * scale).astype(np.int64)
    penalties = np.zeros(nodes) if model.penalties is None else model.penalties
    worth = (
        scale / model.length_weight
        if model.length_weight
        else PENALTY_WEIGHT * LONGEST / (penalties.max() or 1)
    )
    penalties = np.rint(penalties * worth)
    vehicle = pyvrp.VehicleType(max_distance=math.floor(min(limit, 2 * nodes * LONGEST)))
    clients = [pyvrp.Client(node) for node in range(1, nodes)]
    data = pyvrp.ProblemData(locations(nodes), clients, [pyvrp.Depot(0)], [vehicle], [matrix], [0 * matrix])
    # By distance alone: PyVRP would take a node that is cheap to leave out for everyone's neighbour.
    neighbours = nearest(data, 10 if model.visits_all else 20)
    if model.prizes is not None and model.quota and not model.visits_all:
        data = _with_quota(matrix, vehicle, penalties, model.prizes, model.quota)
    elif not model.visits_all:
        optional = [
            pyvrp.Client(node, prize=int(penalties[node]), required=False) for node in range(1, nodes)
        ]
        data = data.replace(clients=optional)
    two_opt = TwoOpt(matrix)

    def polished(route: pyvrp.Route) -> pyvrp.Route:
        if route.vehicle_type() != 0:
            return route
        return pyvrp.Route(data, [node - 1 for node in two_opt.improve(_tour(route))[1:]], 0)

    def one_search(seed: int) -> list[int]:
        routes = search(
            data,
            iterations // starts,
            feasible=[] if model.allows([0]) else [list(range(nodes - 1))],
            neighbours=neighbours,
            load_penalty=LIMIT_PENALTY,
            # Every other start is lenient, and strays further among tours that are too long.
            limit_penalty=max(LIMIT_PENALTY, (1, 0.1)[seed % 2] * penalties.sum() / (limit or 1)),
            polish=lambda solution: pyvrp.Solution(data, list(map(polished, solution.routes()))),
            seed=seed,
        )
        return next((_tour(route) for route in routes if route.vehicle_type() == 0), [0])

    starts = max(1, iterations // (ITERATIONS_PER_NODE * nodes)) if limit < math.inf else 1
    return min(map(one_search, range(starts)), key=model.cost)


def _tour(route: pyvrp.Route) -> list[int]:
    return [0, *(client + 1 for client in clients_of(route))]


def _with_quota(
    matrix: Any, vehicle: pyvrp.VehicleType, penalties: Any, prizes: Any, quota: float
) -> pyvrp.ProblemData:
    """PyVRP knows no quota, so a second vehicle takes the nodes that are left out.

    It pays their penalties as distances, and has room only for the prizes that the tour can do without.
    """
    nodes, unit = len(matrix), LONGEST / prizes.sum()
    loads = np.ceil(prizes * unit).astype(np.int64)
    spare = math.floor((prizes.sum() - quota) * unit)
    skipping: Any = np.tile(penalties.astype(np.int64), (nodes, 1))
    np.fill_diagonal(skipping, 0)
    vehicles = [vehicle.replace(capacity=[int(loads.sum())]), pyvrp.VehicleType(capacity=[spare], profile=1)]
    clients = [pyvrp.Client(node, delivery=[int(loads[node])]) for node in range(1, nodes)]
    return pyvrp.ProblemData(
        locations(nodes), clients, [pyvrp.Depot(0)], vehicles, [matrix, skipping], [0 * matrix] * 2
    )
