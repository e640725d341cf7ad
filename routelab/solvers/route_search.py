"""The CVRP with any of open routes, backhauls, a limit on a route's length and time windows, for PyVRP."""

import math
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyvrp
from numpy.typing import NDArray

from routelab.solvers.local_search import LONGEST, clients_of, locations, nearest, search
from routelab.solvers.models import VehicleRouting

NEIGHBOURS = 20
# Longer than any way round by the depot, so no good solution uses such a leg.
FORBIDDEN = 4 * LONGEST
UNLIMITED = np.iinfo(np.int64).max
ROUNDING = 1e-7  # of a scaled length: what float64 can add to a number that should be whole


def search_routes(model: VehicleRouting, iterations: int) -> list[int]:
    nodes = len(model.distances)
    pickups = np.zeros(nodes, np.int64) if model.pickups is None else model.pickups
    forbidden = (pickups > 0)[:, None] & (pickups == 0)
    forbidden[:, 0] = False
    data = _problem_data(model, pickups, forbidden)
    # An average customer too many costs three average distances.
    penalty = 3 * data.distance_matrix(0)[~forbidden].mean() / max(1, (model.deliveries + pickups)[1:].mean())
    # Rounding to the safe side can put a customer out of reach that only just is within it. It goes alone.
    in_reach = np.array([pyvrp.Route(data, [client], 0).is_feasible() for client in range(nodes - 1)])
    routes, searched = (np.argwhere(~in_reach) + 1).tolist(), np.flatnonzero(in_reach) + 1
    if len(searched):
        data = data.replace(clients=list(compress(data.clients(), in_reach)))
        alone = [[client] for client in range(len(searched))]
        found = search(data, iterations, alone, neighbours=nearest(data, NEIGHBOURS), load_penalty=penalty)
        routes += [searched[clients_of(route)].tolist() for route in found]
    tour = [0]
    for origin, target in (leg for route in routes for leg in pairwise([0, *route, 0])):
        tour += [0, target] if forbidden[origin, target] else [target]
    return tour


def _problem_data(
    model: VehicleRouting, pickups: NDArray[np.int64], forbidden: NDArray[np.bool_]
) -> pyvrp.ProblemData:
    nodes = len(model.distances)
    travel = model.distances.copy()
    windows = np.tile([0, np.inf], (nodes, 1)) if model.windows is None else model.windows.copy()
    service = np.zeros(nodes) if model.service is None or model.windows is None else model.service
    if model.open_routes:
        travel[:, 0], windows[0, 1] = 0, np.inf
    # Every customer is visited once, so this adds the same to the cost of every solution.
    lengths = travel if model.stop_lengths is None else travel + model.stop_lengths * (1 - np.eye(nodes))
    longest = max(lengths.max(), windows[:, 0].max(), service.max()) or 1
    if model.windows is None and model.length_limit == math.inf:
        scale = LONGEST / longest
        matrix: Any = np.rint(lengths * scale).astype(np.int64)
    else:
        # A power of ten keeps decimal data whole, so an arrival exactly at closing time stays feasible.
        scale = 10.0 ** math.floor(math.log10(LONGEST / longest))
        matrix = _rounded_up(lengths * scale)
    matrix[forbidden] = FORBIDDEN
    durations: Any = np.zeros_like(matrix) if model.windows is None else _rounded_up(travel * scale)
    closing = [_rounded_down(time * scale) for time in windows[:, 1]]
    opening = np.minimum(_rounded_up(windows[:, 0] * scale), closing).tolist()
    # A window narrower than the rounding opens early, so its service lasts that much longer.
    stay = (_rounded_up(service * scale) + _rounded_up(windows[:, 0] * scale) - opening).tolist()
    clients = [
        pyvrp.Client(
            node,
            delivery=[int(model.deliveries[node])],
            pickup=[int(pickups[node])],
            service_duration=stay[node],
            tw_early=opening[node],
            tw_late=closing[node],
        )
        for node in range(1, nodes)
    ]
    fleet = pyvrp.VehicleType(
        nodes - 1,
        capacity=[model.capacity],
        tw_early=opening[0],
        tw_late=closing[0],
        max_distance=_rounded_down(model.length_limit * scale),
    )
    return pyvrp.ProblemData(locations(nodes), clients, [pyvrp.Depot(0)], [fleet], [matrix], [durations])


def _rounded_up(needs: NDArray[np.float64]) -> NDArray[np.int64]:
    """With limits rounded down, what is feasible in integers is feasible unrounded."""
    return np.ceil(needs - ROUNDING).astype(np.int64)


def _rounded_down(limit: float) -> int:
    return math.floor(limit + ROUNDING) if limit < UNLIMITED / 2 else UNLIMITED
