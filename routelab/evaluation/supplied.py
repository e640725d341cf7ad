"""References that come with the data, or from a file that the user names. Each tour is checked first."""

from pathlib import Path

import numpy as np

from routelab.errors import InputError
from routelab.instances import tsplib
from routelab.instances.cost_tables import read_costs
from routelab.instances.datasets import Dataset, Part, instance_hashes
from routelab.instances.solutions import (
    TOUR_SUFFIXES,
    Claim,
    companions,
    read_solution,
    read_solver_results,
)
from routelab.instances.types import Instances
from routelab.problems.checker import InfeasibleTour, checked_costs

# A cost, and the name of the file that it came from.
Reference = tuple[float, str]


def supplied_references(dataset: Dataset, notices: list[str]) -> list[Reference | None]:
    """What lies beside the data. A wrong or unreadable solution adds a notice and is not used."""
    claims, references = _Claims(), []
    for part in dataset.parts:
        found: list[list[Claim | None]] = []
        for file in companions(part.path) if part.path else []:
            try:
                found.append(claims.about(part, file))
            except InputError as error:
                notices.append(f"{error}; it is not used as a reference")
        for row, name in enumerate(part.names):
            stated = [claim for in_file in found if (claim := in_file[row])]
            references.append(_first_sound(stated, part.instances[row : row + 1], name, notices))
    return references


def named_references(dataset: Dataset, file: Path) -> list[Reference | None]:
    """The user asked for this file, so it must be right about every instance."""
    if file.suffix.lower() in TOUR_SUFFIXES and len(dataset) > 1:
        raise InputError(f"{file}: it solves one instance, and the data has {len(dataset)}")
    claims = _Claims()
    references: list[Reference | None] = []
    owners: dict[int, tuple[str, Instances]] = {}  # by claim
    for part in dataset.parts:
        for row, (name, claim) in enumerate(zip(part.names, claims.about(part, file), strict=True)):
            if claim is None:
                raise InputError(f"{file}: it has no cost for instance {name}; {claims.remedy(file, name)}")
            instance = part.instances[row : row + 1]
            references.append((_checked(claim, instance, name), file.name))
            owner, owned = owners.setdefault(id(claim), (name, instance))
            if owner != name and instance_hashes(owned) != instance_hashes(instance):
                raise InputError(
                    f"{file}: one cost would serve both {owner} and {name}; list them by these names"
                )
    return references


def is_cost_table(file: Path) -> bool:
    return file.suffix.lower() not in (*TOUR_SUFFIXES, ".pkl")


class _Claims:
    """Reads each list once, however many parts it covers."""

    def __init__(self) -> None:
        self._lists: dict[Path, dict[str, Claim]] = {}

    def about(self, part: Part, file: Path) -> list[Claim | None]:
        problem = part.instances.problem
        if file.suffix.lower() in TOUR_SUFFIXES:
            return [read_solution(file, problem, part.depot)]
        by_place = not is_cost_table(file)
        if file not in self._lists:
            self._lists[file] = (
                {str(row): claim for row, claim in enumerate(read_solver_results(file, problem))}
                if by_place
                else {name: Claim(file, cost) for name, cost in read_costs(file).costs.items()}
            )
        listed = self._lists[file]
        if by_place:
            return [listed.get(str(part.first + row)) for row in range(len(part.names))]
        # Where a folder repeats a file's name the instance is named by its path, but lists are not.
        stem = part.path.stem if part.path and part.path.suffix.lower() in tsplib.SUFFIXES else ""
        return [listed.get(name) or (listed.get(stem) if stem else None) for name in part.names]

    def remedy(self, file: Path, missing: str) -> str:
        listed = self._lists[file]
        if missing == "0" and "1" in listed:
            return "routelab numbers instances from 0, so subtract 1 from ids that start at 1"
        if listed and missing.isdecimal() != (example := next(iter(listed))).isdecimal():
            return f"its instances have names like {example[:60]!r}"
        return "add one, or set a limit"


def _first_sound(claims: list[Claim], instance: Instances, name: str, notices: list[str]) -> Reference | None:
    listed = next((claim for claim in claims if claim.tour is None), None)
    for claim in claims:
        try:
            cost = _checked(claim, instance, name)
            if cost < 0:
                raise InputError(
                    f"{claim.file}: the cost of {name} is {cost:.10g}, and no length is negative"
                )
            # A .tour states no cost of its own, so it answers to the list of optima.
            if claim.cost is None and listed and not listed.agrees_with(cost):
                raise InputError(f"{claim.file}: it costs {cost:.10g}, but the optimum is {listed.cost:.10g}")
            return cost, claim.file.name
        except InputError as error:
            notices.append(f"{error}; it is not used as a reference")
    return None


def _checked(claim: Claim, instance: Instances, name: str) -> float:
    if claim.tour is None:
        return float(claim.cost or 0)
    wrong = f"{claim.file}: the solution of instance {name}"
    try:
        # Clipping keeps an impossible node impossible, without overflow or looking like padding.
        tour = [node if 0 <= node < instance.nodes else instance.nodes for node in claim.tour]
        cost = float(checked_costs(instance, np.array([tour or [-1]]))[0])
    except InfeasibleTour as error:
        raise InputError(f"{wrong} {error.cause}") from None
    if not claim.agrees_with(cost):
        raise InputError(f"{wrong} states {claim.cost:.10g} and costs {cost:.10g}")
    return cost
