"""The two reference models that cover the built-in problems. Each loads its solver only to solve."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from routelab.solvers.base import MAX_ITERATIONS, ReferenceModel, ReferenceTour, release

# Up to these sizes a proof takes about as long as a long local search. docs/references.md has the figures.
MAX_EXACT_NODES = 201
MAX_EXACT_NODES_WITH_LENGTH_LIMIT = 101
SEARCH_TREE_NODES = 2000


@dataclass(frozen=True)
class VehicleRouting(ReferenceModel):
    """The shortest routes, for any number of vehicles of speed 1.

    A tour starts and ends at the depot, node 0, and passes it between routes.
    """

    distances: NDArray[np.float64]  # (node, node)
    deliveries: NDArray[np.int64]  # (node,)
    capacity: int
    pickups: NDArray[np.int64] | None = None  # (node,); on a route, no delivery follows a pickup
    open_routes: bool = False
    length_limit: float = math.inf
    stop_lengths: NDArray[np.float64] | None = None  # (node,); what a visit adds against the length limit
    windows: NDArray[np.float64] | None = None  # (node, 2); service starts within them
    service: NDArray[np.float64] | None = None  # (node,)

    @property
    def solver(self) -> str:
        return release("PyVRP")

    def iterations(self, wanted: int | None) -> int:
        return wanted or int(np.clip((len(self.distances) - 1) ** 3 // 25, 100, MAX_ITERATIONS))

    def solve(self, iterations: int) -> ReferenceTour:
        from routelab.solvers.route_search import search_routes

        return ReferenceTour(search_routes(self, iterations))


@dataclass(frozen=True)
class SingleTour(ReferenceModel):
    """The least `length_weight` * length + the penalties of the nodes left out.

    That is the TSP without penalties, and orienteering with a weight of 0 and the prizes as penalties.
    A tour starts at node 0. It lists its return there only if `lists_return`.
    """

    distances: NDArray[np.float64]  # (node, node), symmetric
    penalties: NDArray[np.float64] | None = None  # (node,); without them every node is visited
    length_weight: float = 1
    length_limit: float = math.inf
    prizes: NDArray[np.float64] | None = (
        None  # (node,); a tour collects `quota` of them, or visits every node
    )
    quota: float = 0
    lists_return: bool = False

    @property
    def solver(self) -> str:
        return release("PySCIPOpt" if self._is_small else "PyVRP")

    def iterations(self, wanted: int | None) -> int:
        """For SCIP they are nodes of its search tree. It stops at a proof, so fewer would save little."""
        if self._is_small:
            return max(wanted or 0, SEARCH_TREE_NODES)
        return wanted or self._search_iterations

    def solve(self, iterations: int) -> ReferenceTour:
        from routelab.solvers.branch_and_cut import optimal_tour
        from routelab.solvers.tour_search import search_tour

        nodes = len(self.distances)
        if nodes == 1:
            tour, optimal = [0], True
        elif self._is_small:
            warm_up = 3 * nodes if self.visits_all else self._search_iterations
            tour, optimal = optimal_tour(self, lambda: search_tour(self, warm_up), iterations)
            if not optimal and warm_up < self._search_iterations:
                tour = min(tour, search_tour(self, self._search_iterations), key=self.cost)
        else:
            tour, optimal = search_tour(self, iterations), False
        return ReferenceTour([*tour, 0] if self.lists_return and len(tour) > 1 else tour, optimal)

    @property
    def _search_iterations(self) -> int:
        return int(np.clip(len(self.distances) ** 2 // 4, 100, MAX_ITERATIONS))

    @property
    def _is_small(self) -> bool:
        limited = self.length_limit < math.inf
        return len(self.distances) <= (MAX_EXACT_NODES_WITH_LENGTH_LIMIT if limited else MAX_EXACT_NODES)

    @property
    def visits_all(self) -> bool:
        return self.penalties is None or (self.prizes is not None and self.prizes.sum() < self.quota)

    def length(self, tour: list[int]) -> float:
        return float(self.distances[tour, np.roll(tour, -1)].sum())

    def cost(self, tour: list[int]) -> float:
        left_out = 0 if self.penalties is None else np.delete(self.penalties, tour).sum()
        return float(self.length_weight * self.length(tour) + left_out)

    def allows(self, tour: list[int]) -> bool:
        collected = 0 if self.prizes is None else self.prizes[tour].sum()
        may_end = len(tour) == len(self.distances) or (not self.visits_all and collected >= self.quota)
        return may_end and self.length(tour) <= self.length_limit
