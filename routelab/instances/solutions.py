"""Published solutions, as their files state them. Nothing here is trusted yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import vrplib
from vrplib.parse import parse_solution

from routelab.errors import InputError
from routelab.files import replacing
from routelab.instances import tsplib
from routelab.instances.distances import distances
from routelab.instances.types import Instances
from routelab.instances.unpickling import load_pickle, numbers
from routelab.instances.validation import MAX_ARRAY_BYTES, MAX_TEXT_BYTES, read_text, reading

OPTIMA_FILE = "optimal_values.txt"
SOLVER_PREFIXES = ("hgs_", "lkh_", "concorde_")
TOUR_SUFFIXES = (".sol", ".tour")


@dataclass(frozen=True)
class Claim:
    """What one file says about one instance: a cost, a tour, or both."""

    file: Path
    cost: float | None
    tour: list[int] | None = None  # as the checker takes it

    def agrees_with(self, cost: float) -> bool:
        """Whether `cost` is the stated one, allowing for few printed digits and for float32."""
        if self.cost is None:
            return True
        decimals = len(np.format_float_positional(self.cost).partition(".")[2])
        relative = 0 if cost.is_integer() or self.cost.is_integer() else 1e-5
        return abs(cost - self.cost) <= max(10.0 ** -max(decimals, 2), relative * cost)


def companions(path: Path) -> list[Path]:
    """The files that supply references for a data file, the preferred ones first."""
    if path.suffix.lower() in tsplib.SUFFIXES:
        found = [path.with_suffix(suffix) for suffix in (".sol", ".opt.tour", ".tour")]
        found += [folder / OPTIMA_FILE for folder in path.resolve().parents[:2]]
    else:
        found = [path.with_name(f"{prefix}{path.stem}.pkl") for prefix in SOLVER_PREFIXES]
    return [file for file in found if file.is_file()]


def read_solution(path: Path, problem: str, depot: int = 0) -> Claim:
    """A CVRPLIB .sol or a TSPLIB .tour. `depot` is the depot's place in the instance's file."""
    with reading(path, MAX_TEXT_BYTES):
        text = read_text(path)
        try:
            if path.suffix.lower() == ".tour":
                words = " ".join(tsplib.parse_fields(text.upper())["TOUR_SECTION"]).split()
                return Claim(path, None, [int(word) - 1 for word in words if word != "-1"])
            solution = parse_solution(text.title().replace("\t", " "))
            cost = None if "cost" not in solution else float(solution["cost"])
        except (ValueError, LookupError, OverflowError):
            raise ValueError("expected 'Route #1: 4 2' and 'Cost 784' lines, or a TOUR_SECTION") from None
    routes = solution["routes"]
    # CVRPLIB numbers customers from 1. Only a file that numbers all nodes from 0 can name a customer 0.
    if any(0 in route for route in routes):
        routes = [[node + (node < depot) for node in route if node != depot] for route in routes]
    return Claim(path, cost, _joined(routes, problem))


def _joined(routes: list[list[int]], problem: str) -> list[int]:
    tour = [0, *(node for route in routes for node in [*route, 0])]
    return tour if problem == "cvrp" or not routes else tour[:-1]


def settle_rounding(instances: Instances, path: Path, depot: int) -> Instances:
    """Some sets say EUC_2D and are scored unrounded. Only the cost of their solution shows it."""
    if instances.distance not in ("EUC_2D", "exact"):
        return instances
    try:
        claim = read_solution(path.with_suffix(".sol"), instances.problem, depot)
    except InputError:
        return instances  # a broken solution is reported when references are wanted
    if claim.cost is None or not claim.tour or not all(0 <= node < instances.nodes for node in claim.tour):
        return instances
    points = instances.coordinates[0, claim.tour]
    for rule in ("EUC_2D", "exact"):
        if claim.agrees_with(float(distances(points, np.roll(points, -1, axis=0), rule).sum())):
            return replace(instances, distance=rule)
    return instances


def write_solution(path: Path, problem: str, tour: Sequence[int], cost: float) -> None:
    """Write CVRPLIB's .sol. A TSP tour is one route from city 0, which is left out like a depot."""
    start = list(tour).index(0) if problem == "tsp" else 0
    stops = [*tour[start:], *tour[:start]]
    routes = [list(route) for is_customer, route in groupby(stops, key=bool) if is_customer]
    with replacing(path) as draft:
        vrplib.write_solution(draft, routes, {"Cost": int(cost) if cost.is_integer() else cost})


def read_solver_results(path: Path, problem: str) -> list[Claim]:
    """A pickle with (cost, tour, ...) for each instance in order, as AM's scripts save it."""
    with reading(path, MAX_ARRAY_BYTES), path.open("rb") as file:
        records: Any = load_pickle(file)
        try:
            return [Claim(path, float(record[0]), _solver_tour(record[1], problem)) for record in records]
        except (ValueError, TypeError, LookupError, OverflowError):
            raise ValueError("not a list of (cost, tour) pairs") from None


def _solver_tour(stops: object, problem: str) -> list[int]:
    tour = [int(node) for node in numbers(stops, "a tour").tolist()]
    return [0, *tour, 0] if problem == "cvrp" else tour
