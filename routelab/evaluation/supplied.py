"""References that come with the data, or from a file that the user names. Each tour is checked first."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from routelab.errors import InputError
from routelab.instances.cost_tables import read_costs
from routelab.instances.data_files import Part
from routelab.instances.datasets import Dataset, instance_hashes
from routelab.instances.distances import distances
from routelab.instances.formats.contents import Claim
from routelab.instances.opening import suffix_of
from routelab.instances.solutions import companions, is_solution, read_solution, read_solver_results
from routelab.instances.types import Instances
from routelab.problems.checker import PADDING, InfeasibleTour, checked_costs

# A cost, and the name of the file that it came from.
Reference = tuple[float, str]
CHECKED_AT_ONCE = 256
MAX_FAULTS_SHOWN = 5


def supplied_references(dataset: Dataset, notices: list[str]) -> list[Reference | None]:
    """From the data's file or beside it. A wrong or unreadable solution adds a notice and is not used."""
    files, references = _Claims(), list[Reference | None]()
    for part in dataset.parts:
        count, faults = len(part.names), list[str]()
        sources = [part.claims[:count]] if part.claims else []
        for file in companions(part.path) if part.path else []:
            try:
                sources.append(files.about(part, file))
            except InputError as error:
                notices.append(f"{error}; it is not used as a reference")
        if not sources:
            references += [None] * count
            continue
        if part.opened:  # only a tour with its cost can show that it is for open routes
            sources = [[c if c and c.cost and c.tour is not None else None for c in s] for s in sources]
        checked = [_checked(claims, part) for claims in sources]
        for row, name in enumerate(part.names):
            stated = [
                (claim, costs[row]) for s, costs in zip(sources, checked, strict=True) if (claim := s[row])
            ]
            references.append(_first_sound(stated, name, faults))
        more = (
            f"{part.path}: {len(faults) - MAX_FAULTS_SHOWN:,} more of its solutions are wrong, and not used"
        )
        notices += faults[:MAX_FAULTS_SHOWN] + [more] * (len(faults) > MAX_FAULTS_SHOWN)
    return references


def named_references(dataset: Dataset, file: Path) -> list[Reference | None]:
    """The user asked for this file, so it must be right about every instance."""
    if is_solution(file) and len(dataset) > 1:
        raise InputError(f"{file}: it solves one instance, and the data has {len(dataset)}")
    files = _Claims()
    references: list[Reference | None] = []
    owners: dict[int, tuple[str, Part, int]] = {}  # by claim
    for part in dataset.parts:
        claims = files.about(part, file)
        for row, (name, claim, cost) in enumerate(
            zip(part.names, claims, _checked(claims, part), strict=True)
        ):
            if claim is None:
                raise InputError(f"{file}: it has no cost for instance {name}; {files.remedy(file, name)}")
            if isinstance(cost, str):
                raise InputError(cost)
            references.append((cost, file.name))
            owner, its_part, its_row = owners.setdefault(id(claim), (name, part, row))
            if owner != name and _hash(its_part, its_row) != _hash(part, row):
                raise InputError(
                    f"{file}: one cost would serve both {owner} and {name}; list them by these names"
                )
    return references


def _hash(part: Part, row: int) -> list[str]:
    return instance_hashes(part.instances[row : row + 1])


def is_cost_table(file: Path) -> bool:
    return suffix_of(file) != ".pkl" and not is_solution(file)


class _Claims:
    """Reads each list once, however many parts it covers."""

    def __init__(self) -> None:
        self._lists: dict[Path, dict[str, Claim]] = {}

    def about(self, part: Part, file: Path) -> Sequence[Claim | None]:
        instances, by_place = part.instances, suffix_of(file) == ".pkl"
        if file not in self._lists:
            if is_solution(file):
                return [read_solution(file, instances.depots, instances.nodes, part.depot)]
            self._lists[file] = (
                {str(row): c for row, c in enumerate(read_solver_results(file, instances.depots)) if c}
                if by_place
                else {name: Claim(file, cost) for name, cost in read_costs(file).costs.items()}
            )
        listed = self._lists[file]
        if by_place:
            return [listed.get(str(part.first + row)) for row in range(len(part.names))]
        # Where a folder repeats a file's name the instance is named by its path, but lists are not.
        by_own_name = listed.get(part.own_name) if part.own_name else None
        return [listed.get(name) or by_own_name for name in part.names]

    def remedy(self, file: Path, missing: str) -> str:
        listed = self._lists[file]
        if missing == "0" and "1" in listed and is_cost_table(file):
            return "routelab numbers instances from 0, so subtract 1 from ids that start at 1"
        if listed and missing.isdecimal() != (example := next(iter(listed))).isdecimal():
            return f"its instances have names like {example[:60]!r}"
        return "add one, or set a limit"


def _first_sound(stated: list[tuple[Claim, float | str]], name: str, notices: list[str]) -> Reference | None:
    listed = next((claim for claim, _ in stated if claim.tour is None), None)
    for claim, cost in stated:
        if isinstance(cost, str):
            fault = cost
        elif claim.tour is None and cost <= 0:
            fault = f"{claim.file}: the cost of {name} is {cost:.10g}, and no length is negative or 0"
        # A .tour states no cost of its own, so it answers to the list of optima.
        elif claim.cost is None and listed and not listed.agrees_with(cost):
            fault = f"{claim.file}: it costs {cost:.10g}, but the optimum is {listed.cost:.10g}"
        else:
            return cost, claim.file.name
        notices.append(f"{fault}; it is not used as a reference")
    return None


def _checked(claims: Sequence[Claim | None], part: Part) -> list[float | str]:
    """Each claim's cost, or what is wrong with its tour."""
    found: list[float | str] = [float(claim.cost or 0) if claim else np.nan for claim in claims]
    toured = {row: claim for row, claim in enumerate(claims) if claim and claim.tour is not None}
    rows = list(toured)
    batches = [rows[start : start + CHECKED_AT_ONCE] for start in range(0, len(rows), CHECKED_AT_ONCE)]
    for batch in batches:
        wrong = f"{toured[batch[0]].file}: the solution of instance"
        try:
            costs = _tour_costs(part.instances[np.array(batch)], [toured[row] for row in batch])
        except InfeasibleTour as error:
            row = batch[error.instance]
            found[row] = f"{wrong} {part.names[row]} {error.cause}"
            batches += [[other] for other in batch if other != row]
            continue
        for row, cost in zip(batch, costs, strict=True):
            claim, found[row] = toured[row], cost
            if not claim.agrees_with(cost) and not _is_pyvrp_cost(claim, part.instances[row : row + 1]):
                stated = f"states {claim.cost:.10g} and costs {cost:.10g}"
                found[row] = f"{wrong} {part.names[row]} {stated}"
    return found


def _tour_costs(instances: Instances, claims: list[Claim]) -> list[float]:
    tours = [claim.tour for claim in claims if claim.tour is not None]
    padded = np.full((len(tours), max(1, *map(len, tours))), PADDING)
    for row, tour in zip(padded, tours, strict=True):
        row[: len(tour)] = np.where(tour < 0, instances.nodes, tour)  # an impossible node is no padding
    return list(checked_costs(instances, padded).tolist())


def _is_pyvrp_cost(claim: Claim, instance: Instances) -> bool:
    """PyVRP's command states a cost in its own whole units. These are its four ways of rounding."""
    if (
        claim.tour is None
        or suffix_of(claim.file) == ".pkl"
        or instance.fields.get("open", np.zeros(1)).any()
    ):
        return False
    points = instance.coordinates[0, claim.tour]
    legs = distances(np.roll(points, 1, axis=0), points, "exact")
    return claim.cost in [
        units.sum() for units in (legs // 1, legs.round(), 10 * legs // 1, (1000 * legs).round())
    ]
