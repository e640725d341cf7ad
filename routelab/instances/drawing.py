"""A picture of one tour."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_tour(axes: "Axes", coordinates: ArrayLike, tour: ArrayLike) -> None:
    """Draw a tour over (node, 2) coordinates. One that returns to node 0 is a CVRP's: a colour a route."""
    points, stops = np.asarray(coordinates), np.asarray(tour)
    stops = stops[stops >= 0]
    depot_visits = np.flatnonzero(stops == 0)
    dot = float(np.clip(30 / np.sqrt(len(points)), 1, 4))
    if len(depot_visits) > 1:
        for number, (leave, arrive) in enumerate(pairwise(depot_visits)):
            route, colour = points[stops[leave : arrive + 1]], f"C{number % 10}"
            # Faint legs to and from the depot keep a picture of many routes readable.
            axes.plot(*route.T, color=colour, linewidth=0.6, alpha=0.4)
            axes.plot(*route[1:-1].T, color=colour, linewidth=1.2, marker="o", markersize=dot)
        axes.plot(*points[0], color="black", marker="s", markersize=7)
    else:
        axes.plot(*points[np.append(stops, stops[0])].T, linewidth=1.2, marker="o", markersize=dot)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])
