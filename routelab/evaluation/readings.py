"""What decides a test's scores besides its settings and the bytes of its files."""

from pathlib import Path

from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings, is_named_set
from routelab.evaluation.supplied import is_cost_table
from routelab.instances.cost_tables import NAME_HEADERS, read_costs
from routelab.instances.datasets import load_test_data

_FIRST_PROBLEMS = {"cvrp", "tsp"}  # the only ones that commit 03164af read files as


def readings(scoring: ScoringSettings, registry: Registry) -> dict[str, bool]:
    """Entries for the test's key. Each is absent where taking the file literally gives the same scores."""
    found = {}
    if not is_named_set(scoring.data):
        parts = load_test_data(scoring, registry).parts
        found["small units"] = any(part.small for part in parts)
        found["files once refused"] = any(part.once_refused for part in parts)
        found |= {f"read as {name}": True for name in {p.instances.problem for p in parts} - _FIRST_PROBLEMS}
    if scoring.reference not in ("auto", "none") and is_cost_table(file := Path(scoring.reference)):
        table = read_costs(file)
        if table.id_header not in (None, *NAME_HEADERS):
            by_row = table.in_row_order[: scoring.limit]
            found["matched by id"] = [table.costs.get(str(row)) for row in range(len(by_row))] != by_row
    return {name: True for name, holds in found.items() if holds}
