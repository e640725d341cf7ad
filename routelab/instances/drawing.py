"""A picture of one tour."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from routelab.instances.types import Instances

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Scene(NamedTuple):
    """What a picture shows of one instance, in values that JSON can hold."""

    coordinates: list[list[float]]
    open_routes: bool = False
    pickups: list[int] | None = None  # nodes
    prizes: list[float] | None = None  # one for each node

    @classmethod
    def of(cls, instances: Instances, row: int) -> Self:
        own = {name: values[row] for name, values in instances.fields.items()}
        pickups = np.flatnonzero(own["pickup"]).tolist() if "pickup" in own else None
        prizes = own["prize"].tolist() if np.ndim(own.get("prize", 0)) else None
        return cls(instances.coordinates[row].tolist(), bool(np.all(own.get("open"))), pickups, prizes)


def draw_tour(axes: "Axes", scene: Scene, tour: ArrayLike) -> None:
    """A tour that returns to node 0 has a depot there, and each of its routes has a colour.

    Skipped nodes are hollow, pickups are triangles, a split delivery has a ring, and dots grow with prizes.
    """
    points, stops = np.asarray(scene.coordinates), np.asarray(tour)
    stops = stops[stops >= 0]
    depot_visits = np.flatnonzero(stops == 0)
    has_depot = len(depot_visits) > 1 or len(stops) == 1
    routes = [stops[leave : arrive + 1] for leave, arrive in pairwise(depot_visits)]
    colours = np.full(len(points), "none", object)
    for number, route in enumerate(routes if has_depot else [np.append(stops, stops[0])]):
        colours[route] = colour = f"C{number % 10}"
        if len(routes) > 1:  # faint legs from and to the depot keep a picture of many routes readable
            axes.plot(*points[route[: len(route) - scene.open_routes]].T, color=colour, lw=0.6, alpha=0.4)
        drawn = route[1:-1] if len(routes) > 1 else route[: len(route) - scene.open_routes]
        axes.plot(*points[drawn].T, color=colour, lw=1.2)

    nodes, visits = np.arange(len(points)), np.bincount(stops, minlength=len(points))
    areas = np.full(len(points), np.clip(30 / np.sqrt(len(points)), 1, 4) ** 2)
    if scene.prizes and max(scene.prizes) > 0:
        areas *= 0.5 + 3 * np.array(scene.prizes) / max(scene.prizes)
    is_customer, is_pickup = nodes >= has_depot, np.isin(nodes, scene.pickups or [])
    edges = np.where(visits > 0, colours, "0.55")
    for shown, marker, size, faces, rims in (
        (~is_pickup, "o", 1, colours, edges),
        (is_pickup, "^", 2.5, colours, edges),
        (visits > 1, "o", 5, np.full(len(points), "none"), np.full(len(points), "black")),
    ):
        if (shown := shown & is_customer).any():
            style = {"facecolors": list(faces[shown]), "edgecolors": list(rims[shown]), "linewidths": 0.8}
            axes.scatter(*points[shown].T, s=size * areas[shown], marker=marker, zorder=3, **style)  # type: ignore[arg-type,misc]
    if has_depot:
        axes.plot(*points[0], color="black", marker="s", markersize=7, zorder=4)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])
