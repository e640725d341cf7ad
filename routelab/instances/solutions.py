"""Solutions, as their files state them. Nothing here is trusted yet."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import vrplib
from numpy.typing import NDArray
from vrplib.parse import parse_solution

from routelab.files import replacing
from routelab.instances.formats.catalogue import format_of
from routelab.instances.formats.contents import Claim
from routelab.instances.formats.tsplib import parse_entries
from routelab.instances.opening import (
    MAX_SET_BYTES,
    MAX_TEXT_BYTES,
    first_lines,
    read_text,
    reading,
    suffix_of,
    uncompressed,
)
from routelab.instances.unpickling import load_pickle, numbers

OPTIMA_FILES = ("optimal_values.txt", "solutions")
SOLUTION_FOLDERS = ("Solutions", "solutions")
SOLVER_PREFIXES = ("hgs_", "lkh_", "concorde_")
TOUR_SUFFIXES = (".sol", ".tour")
_SOLUTION_LINE = re.compile(r"\s*(TOUR_SECTION|Route\s*#?\s*\d+\s*:|The tours traveled)", re.IGNORECASE)
_LKH_ROUTE = re.compile(r"(?m)^([\d \t]+)\(#\d+\)")  # in its MTSP_SOLUTION_FILE


def companions(path: Path) -> list[Path]:
    """The files that supply references for a data file, the preferred ones first."""
    stem, kind = uncompressed(path).stem, format_of(path)
    if kind and kind.has_solution_files:
        nearby = path.resolve().parents[:2]
        endings = (".sol", ".opt.tour", ".tour", ".sol.gz", ".opt.tour.gz")
        found = [path.with_name(stem + ending) for ending in endings]
        found += [folder / name / f"{stem}.sol" for folder in nearby for name in SOLUTION_FOLDERS]
        found += [folder / name for name in OPTIMA_FILES for folder in nearby]
    else:
        found = [path.with_name(f"{prefix}{stem}.pkl") for prefix in SOLVER_PREFIXES]
    return [file for file in found if file.is_file()]


def is_solution(path: Path) -> bool:
    """Of one instance. Solvers write them under any name."""
    suffix = suffix_of(path)
    return suffix in TOUR_SUFFIXES or (suffix != ".pkl" and any(map(_SOLUTION_LINE.match, first_lines(path))))


def read_solution(path: Path, depots: int, nodes: int, depot: int = 0) -> Claim:
    """A CVRPLIB .sol, or a tour of TSPLIB or LKH. `depot` is the depot's place in the instance's file."""
    with reading(path, MAX_TEXT_BYTES) as file:
        text = read_text(file)
        try:
            if "TOUR_SECTION" in text.upper():
                words = " ".join(parse_entries(text.upper())["TOUR_SECTION"]).split()
                return Claim(path, None, _tsplib_tour(words, depots, nodes, depot))
            if lkh_routes := _LKH_ROUTE.findall(text):
                return Claim(path, None, _tsplib_tour(" ".join(lkh_routes).split(), depots, nodes, depot))
            solution = parse_solution(re.sub(r"[^\S\r\n]", " ", text.title()))
            cost = None if "cost" not in solution else float(solution["cost"])
            routes = solution["routes"]
            if not routes and cost is None:
                raise ValueError
            # CVRPLIB numbers customers from 1. Only a file that numbers all nodes from 0 can name a 0.
            if any(0 in route for route in routes):
                routes = [[node + (node < depot) for node in route if node != depot] for route in routes]
            stops = np.array([0, *(node for route in routes for node in [*route, 0])], np.int64)
        except (ValueError, LookupError, OverflowError):
            raise ValueError("expected 'Route #1: 4 2' and 'Cost 784' lines, or a TOUR_SECTION") from None
    return Claim(path, cost, stops if depots or not routes else stops[:-1])


def _tsplib_tour(words: list[str], depots: int, nodes: int, depot: int) -> NDArray[np.int64]:
    """Nodes count from 1. LKH numbers a copy of the depot for each further vehicle past the last node."""
    stops = np.array([word for word in words if word != "-1"], np.int64) - 1
    if not depots:
        return stops[:-1] if len(stops) == nodes + 1 and stops[0] == stops[-1] else stops
    at_depot = (stops == depot) | ((stops >= nodes) & (stops < len(stops)))
    stops = np.where(at_depot, 0, stops + (stops < depot) * (stops >= 0))
    return np.append(np.roll(stops, -at_depot.argmax()), 0)


def write_solution(path: Path, depots: int, tour: Sequence[int], cost: float) -> None:
    """Write CVRPLIB's .sol. A tour without a depot is one route from city 0, which is left out like one."""
    start = 0 if depots else list(tour).index(0)
    with replacing(path) as draft:
        routes = routes_of([*tour[start:], *tour[:start]])
        vrplib.write_solution(draft, routes, {"Cost": int(cost) if cost.is_integer() else cost})


def routes_of(tour: Sequence[int]) -> list[list[int]]:
    return [list(route) for is_customer, route in groupby(tour, key=bool) if is_customer]


def read_solver_results(path: Path, depots: int) -> list[Claim | None]:
    """A pickle with (cost, tour, ...) for each instance in order, or None where the solver failed."""
    with reading(path, MAX_SET_BYTES) as file:
        records: Any = load_pickle(file)
        try:
            if len(records) == 2 and isinstance(records[1], int):  # AM's (results, parallelism)
                records = records[0]
            return [
                None if record is None else Claim(path, float(record[0]), _solver_tour(record[1], depots))
                for record in records
            ]
        except (ValueError, TypeError, LookupError, OverflowError):
            raise ValueError(
                "not a list of (cost, tour) pairs, as the scripts of AM and MVMoE save it"
            ) from None


def _solver_tour(stops: object, depots: int) -> NDArray[np.int64]:
    tour = numbers([] if stops is None else stops, "a tour")
    if tour.ndim != 1 or not (abs(tour) < 2**31).all():
        raise ValueError
    return np.concatenate([[0], tour, [0]] if depots else [tour]).astype(np.int64)
