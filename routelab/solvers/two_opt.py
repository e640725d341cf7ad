"""2-opt, which PyVRP lacks. Without it TSP references are several times further from the optimum."""

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS = 8


class TwoOpt:
    def __init__(self, matrix: NDArray[np.int64]) -> None:
        """`matrix` is symmetric, and whole so that every improvement is a real one."""
        self._matrix = matrix
        self._near = np.argsort(matrix, axis=1, kind="stable")[:, 1 : NEIGHBOURS + 1]
        self._to_near = np.take_along_axis(matrix, self._near, axis=1)

    def improve(self, tour: list[int]) -> list[int]:
        """Reverse stretches while that shortens the tour. Its first city stays first."""
        if len(tour) < len(self._matrix):
            among = TwoOpt(self._matrix[np.ix_(tour, tour)])
            return [tour[place] for place in among.improve(list(range(len(tour))))]
        if len(tour) < 4:
            return tour
        stops = np.array(tour)
        while True:
            gain, first, last = max(self._best_move(stops, direction) for direction in (1, -1))
            if gain <= 0:
                return list(stops.tolist())
            stops[first + 1 : last + 1] = stops[last:first:-1]

    def _best_move(self, stops: NDArray[np.int64], direction: int) -> tuple[int, int, int]:
        """Join a city to a neighbour, and their successors (or predecessors) to each other."""
        place, cities = np.argsort(stops), np.arange(len(stops))
        beyond = stops[(place + direction) % len(stops)]
        leg = self._matrix[cities, beyond]
        added = self._to_near + self._matrix[beyond[:, None], beyond[self._near]]
        # Among cities at one point, a city can be its own neighbour.
        gains = (leg[:, None] + leg[self._near] - added) * (self._near != cities[:, None])
        city, rank = np.unravel_index(gains.argmax(), gains.shape)
        pair = np.array([city, self._near[city, rank]])
        first, last = sorted(place[pair if direction == 1 else beyond[pair]])
        return int(gains[city, rank]), int(first), int(last)
