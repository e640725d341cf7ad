"""Sets with one instance a line: Joshi's and DIFUSCO's for the TSP, and LEHD's for both problems."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from routelab.instances.formats.contents import Claim, NamedArrays, Request

_NUMBER = r"[-+]?\.?\d[\d.eE+-]*"
# The first line may be cut before its keyword.
_START = re.compile(
    rf"depot,|\[?'name', |\['[^']+', '?{_NUMBER}'?, |({_NUMBER}[ \t]+){{4,}}(output|{_NUMBER}$)"
)
_KEYWORDS = ("name", "depot", "customer", "capacity", "demand", "cost", "node_flag", "end")
LONG_LINE = 8_000
MIN_PLACEHOLDER_CITIES = 20


def looks_like(lines: list[str]) -> bool:
    first = next((line.strip() for line in lines if line.strip()), "")
    return bool(_START.match(first)) and (
        not first[0].isdigit() or "output" in first or len(first) > LONG_LINE
    )


def read_text_set(file: IO[bytes], request: Request) -> list[NamedArrays]:
    runs = []
    for (name, _), group in groupby(
        _instances(file, request.path), lambda one: (one.name, one.coordinates.shape)
    ):
        rows = list(group)
        if name is not None:
            runs += rows
            continue
        coordinates = np.concatenate([row.coordinates for row in rows])
        fields = {key: np.concatenate([row.fields[key] for row in rows]) for key in rows[0].fields}
        notices = list({notice for row in rows for notice in row.notices})
        runs.append(NamedArrays(coordinates, fields, "exact", [row.claims[0] for row in rows], notices))
    return runs


def _instances(file: IO[bytes], path: Path) -> Iterator[NamedArrays]:
    parse = None
    for number, text in enumerate(io.TextIOWrapper(file, "utf-8-sig", "replace"), 1):
        if line := text.strip():
            parse = parse or (_from_library if line[0] == "[" else _lehd_cvrp if line[0] == "d" else _joshi)
            try:
                yield parse(line, path)
            except (ValueError, OverflowError) as error:
                raise ValueError(f"line {number}: {str(error)[:200]}; is it cut short or edited?") from None


def _points(words: list[str]) -> NDArray[np.float64]:
    if len(words) % 2:
        raise ValueError(f"{len(words)} coordinates do not make pairs")
    return np.array(words, np.float64).reshape(1, -1, 2)


def _joshi(line: str, path: Path) -> NamedArrays:
    """x y x y ... output 1 3 2 ... 1"""
    cities, found, stops = line.partition("output")
    if not found:
        raise ValueError("the word output is missing")
    points, tour = _points(cities.split()), np.array(stops.split(), np.int64) - 1
    tour = tour[:-1] if len(tour) > 1 and tour[0] == tour[-1] else tour
    if _is_placeholder(points[0], tour):
        return NamedArrays(
            points, {}, claims=[None], notices=["tours that only count the cities are not used"]
        )
    return NamedArrays(points, {}, claims=[Claim(path, None, tour) if len(tour) else None])


def _is_placeholder(points: NDArray[np.float64], tour: NDArray[np.int64]) -> bool:
    """Some unsolved sets give 1 2 3 ... as the tour. Others sort the cities by a real, short one."""
    count = len(points)
    if count < MIN_PLACEHOLDER_CITIES or not np.array_equal(tour, np.arange(count)):
        return False
    legs, across = (np.hypot(*(points - np.roll(points, step, axis=0)).T).sum() for step in (1, count // 2))
    return bool(legs > across / 2)


def _lehd_cvrp(line: str, path: Path) -> NamedArrays:
    """depot,x,y,customer,x,y,...,capacity,Q,demand,...,cost,C,node_flag,customers in order,a flag for each"""
    words = line.replace(" ", "").rstrip(",").split(",")
    starts = sorted(words.index(key) for key in _KEYWORDS if key in line and key in words)
    parts = {words[start]: words[start + 1 : end] for start, end in pairwise([*starts, len(words)])}
    if line.count("depot") > 1:
        raise ValueError("it holds more than one instance")
    if missing := [key for key in ("depot", "customer", "capacity", "demand", "cost") if key not in parts]:
        raise ValueError(f"the word {missing[0]} is missing")
    points, demand = _points(parts["depot"] + parts["customer"]), np.array(parts["demand"], np.float64)
    customers = points.shape[1] - 1
    if len(demand) not in (customers, customers + 1):
        raise ValueError(f"{customers} customers have {len(demand)} demands")
    demand = np.concatenate([np.zeros(customers + 1 - len(demand)), demand])
    fields = {"demand": demand[None], "capacity": np.array([float(",".join(parts["capacity"]))])}
    cost = float(",".join(parts["cost"]))
    if "name" in parts:
        return NamedArrays(points, fields, claims=[Claim(path, cost)], name=parts["name"][0])
    if len(flags := np.array(parts.get("node_flag", []), np.float64).astype(np.int64)) != 2 * customers:
        raise ValueError(f"{customers} customers need {2 * customers} numbers after node_flag")
    order, via_depot = flags.reshape(2, -1)
    tour = np.concatenate([[0], np.insert(order, np.flatnonzero(via_depot[1:]) + 1, 0), [0]])
    # The solvers worked in whole numbers, so the last digits of a stated cost are not the tour's.
    return NamedArrays(points, fields, claims=[Claim(path, round(cost, 2), tour)])


def _from_library(line: str, path: Path) -> NamedArrays:
    """LEHD's copies of TSPLIB and CVRPLIB are printed lists. Their costs are the published, rounded ones."""
    if not line.endswith("]"):
        raise ValueError("the closing bracket is missing")
    line = line[1:-1].replace("'", "")
    if line.startswith("name,"):
        found = _lehd_cvrp(line, path)
    else:
        name, cost, *cities = line.split(",")
        found = NamedArrays(_points(cities), {}, claims=[Claim(path, float(cost))], name=name)
    return replace(found, distance="EUC_2D", labels=np.arange(found.coordinates.shape[1]) + 1)
