"""A picture of one tour."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_tour(axes: "Axes", coordinates: ArrayLike, tour: ArrayLike, *, open_routes: bool = False) -> None:
    """Draw a tour over (node, 2) coordinates. Routes from a depot get a colour each, skipped nodes a ring."""
    points, stops = np.asarray(coordinates), np.asarray(tour)
    stops = stops[stops >= 0]
    depot_visits = np.flatnonzero(stops == 0)
    dot = float(np.clip(30 / np.sqrt(len(points)), 1, 4))
    skipped = np.setdiff1d(np.arange(1, len(points)), stops)
    axes.plot(*points[skipped].T, linestyle="", marker="o", markersize=dot, color="0.55", fillstyle="none")
    if len(depot_visits) > 1 or len(stops) == 1:  # an orienteering tour may stay at the depot
        for number, (leave, arrive) in enumerate(pairwise(depot_visits)):
            route, colour = points[stops[leave : arrive + 1]], f"C{number % 10}"
            # Faint legs to and from the depot keep a picture of many routes readable.
            width, alpha = (0.6, 0.4) if len(depot_visits) > 2 else (1.2, 1)
            axes.plot(*(route[:-1] if open_routes else route).T, color=colour, linewidth=width, alpha=alpha)
            axes.plot(*route[1:-1].T, color=colour, linewidth=1.2, marker="o", markersize=dot)
        axes.plot(*points[0], color="black", marker="s", markersize=7)
    else:
        axes.plot(*points[np.append(stops, stops[0])].T, linewidth=1.2, marker="o", markersize=dot)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])
