"""Instances in the TSPLIB format (.tsp), which CVRPLIB extends (.vrp)."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from vrplib.parse.parse_utils import text2lines
from vrplib.parse.parse_vrplib import group_specifications_and_sections, parse_specification

from routelab.config.registry import NO_PLUGINS
from routelab.instances.types import DistanceRule, Instances
from routelab.instances.validation import MAX_TEXT_BYTES, check_size, read_text, reading, valid_instances

SUFFIXES = (".tsp", ".vrp")
RULES = [rule for rule in get_args(DistanceRule) if rule.isupper()]
# These CVRPLIB families say EUC_2D, but their published costs are unrounded.
UNROUNDED_FAMILIES = re.compile(r"(GOLDEN_|LI_|CMT|TAI)\d")
SHARED_KEYS = {"TYPE", "DIMENSION", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT", "NODE_COORD_TYPE"}
SHARED_KEYS |= {"NODE_COORD_SECTION", "DISPLAY_DATA_TYPE", "DISPLAY_DATA_SECTION"}
KEYS = {"TSP": SHARED_KEYS, "CVRP": SHARED_KEYS | {"CAPACITY", "DEMAND_SECTION", "DEPOT_SECTION"}}
CONSTRAINTS = {
    "DISTANCE": "limits the length of a route",
    "VEHICLES": "limits the number of vehicles",
    "FIXED_EDGES_SECTION": "fixes edges",
    "TIME_WINDOW_SECTION": "sets time windows",
}


@dataclass(frozen=True)
class TsplibFile:
    instances: Instances  # one instance
    depot: int  # its zero-based place in the file; the other nodes keep their order behind it
    notices: list[str]


def read_tsplib(path: Path) -> TsplibFile:
    with reading(path, MAX_TEXT_BYTES):
        text = read_text(path).upper()
        fields = parse_fields(text)
        problem, nodes = NO_PLUGINS.definition(_problem(fields)), _dimension(fields)
        check_size(problem, nodes)
        coordinates = _node_table(fields, "NODE_COORD_SECTION", nodes, ("x", "y"))
        if not problem.depots:
            depot, instances = 0, valid_instances(problem, coordinates[None], {}, labels=np.arange(nodes) + 1)
        else:
            demand = _node_table(fields, "DEMAND_SECTION", nodes, ("demand",))[:, 0]
            depot = _depot(fields, nodes)
            order = np.array([depot, *range(depot), *range(depot + 1, nodes)])
            loads = {"demand": demand[None, order], "capacity": _number(fields, "CAPACITY")}
            instances = valid_instances(problem, coordinates[None, order], loads, labels=order + 1)
    rule = fields["EDGE_WEIGHT_TYPE"]
    names = [path.stem.upper(), *re.findall(r"(?m)^[ \t]*NAME[ \t]*:[ \t]*(\S+)", text)]
    if rule == "EUC_2D" and any(UNROUNDED_FAMILIES.match(name) for name in names):
        rule = "exact"
    # Anywhere else a cut loses a whole row, and the count of rows reveals it.
    open_end = not problem.depots and text[-1].isdigit()
    notices = [f"{path}: ends in a number, with no EOF or line break; check that it is whole"] * open_end
    return TsplibFile(replace(instances, distance=rule), depot, notices)


def parse_fields(text: str) -> dict[str, Any]:
    """Upper-case text as {KEY: value} and {NAME_SECTION: lines}.

    vrplib's own tables drop the node numbers, so rows out of order would be misread.
    """
    # vrplib takes EOF or _SECTION inside free text for the keyword, and wants every KEY: value first.
    lines = [line for line in text2lines(text) if not re.match(r"(NAME|COMMENT)\b", line)]
    lines = lines[: lines.index("EOF")] if "EOF" in lines else lines
    keys = [line for line in lines if ":" in line and "_SECTION" not in line]
    rest = [line for line in lines if ":" not in line or "_SECTION" in line]
    if rest and "_SECTION" not in rest[0]:
        raise ValueError(f"the line {rest[0][:60]!r} is neither KEY : value nor part of a section")
    specifications, sections = group_specifications_and_sections(keys + rest)
    entries = [(key.upper(), value) for key, value in map(parse_specification, specifications)]
    entries += [(section[0].strip(" \t:"), section[1:]) for section in sections]
    fields: dict[str, Any] = {}
    for key, value in entries:
        if fields.setdefault(key, value) != value:
            raise ValueError(f"{key} is given twice")
    return fields


def _required(fields: dict[str, Any], key: str) -> Any:
    if key not in fields:
        raise ValueError(f"{key} is missing; is the file truncated?")
    return fields[key]


def _number(fields: dict[str, Any], key: str) -> float:
    try:
        return float(_required(fields, key) + 0)
    except (TypeError, OverflowError):
        raise ValueError(f"{key} is {str(fields[key])[:60]!r}, not a number") from None


def _dimension(fields: dict[str, Any]) -> int:
    if not _number(fields, "DIMENSION").is_integer():
        raise ValueError(f"DIMENSION is {fields['DIMENSION']}, not a whole number")
    return int(fields["DIMENSION"])


def _problem(fields: dict[str, Any]) -> str:
    """Refuse whatever would make a score wrong if it were ignored."""
    kind = str(_required(fields, "TYPE")).partition(" ")[0]
    if kind not in KEYS:
        raise ValueError(f"TYPE is {kind}; only TSP and CVRP are modelled")
    rule = _required(fields, "EDGE_WEIGHT_TYPE")
    if rule == "EXPLICIT":
        drawn = {"NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"} & fields.keys()
        cause = "coordinates for display only" if drawn else "no coordinates"
        raise ValueError(f"it has a distance matrix (EDGE_WEIGHT_TYPE : EXPLICIT) and {cause}")
    if rule not in RULES:
        raise ValueError(f"EDGE_WEIGHT_TYPE is {rule}; the supported ones are {', '.join(RULES)}")
    for key, value in fields.items():
        switched_off = key in ("DISTANCE", "SERVICE_TIME") and value == 0
        if key not in KEYS[kind] and not switched_off:
            cause = CONSTRAINTS.get(key, f"is no part of a plain {kind} and may be a constraint")
            raise ValueError(f"{key[:60]} {cause}, which routelab does not model")
    return kind.lower()


def _node_table(
    fields: dict[str, Any], section: str, nodes: int, columns: tuple[str, ...]
) -> NDArray[np.float64]:
    """A section's values, (node, column), in the order of the node numbers."""
    lines = _required(fields, section)
    if len(lines) != nodes:
        hint = "; is the file truncated?" * (len(lines) < nodes)
        raise ValueError(f"{section} has {len(lines)} rows but DIMENSION is {nodes}{hint}")
    table = np.empty((nodes, 1 + len(columns)))
    for row, line in enumerate(lines):
        try:
            table[row] = np.array(line.split(), np.float64).reshape(table.shape[1])
        except ValueError:
            expected = " ".join(["node", *columns])
            raise ValueError(f"{section}: the row {line[:60]!r} is not the numbers {expected!r}") from None
    missing = np.setdiff1d(np.arange(nodes) + 1, table[:, 0])
    if len(missing):
        raise ValueError(f"{section} has no row for node {missing[0]}; nodes run from 1 to {nodes}")
    return table[np.argsort(table[:, 0]), 1:]


def _depot(fields: dict[str, Any], nodes: int) -> int:
    depots = [word for word in " ".join(_required(fields, "DEPOT_SECTION")).split() if word != "-1"]
    if len(depots) != 1:
        raise ValueError(f"DEPOT_SECTION lists {len(depots)} depots; exactly one is modelled")
    if not depots[0].isdecimal() or not 1 <= int(depots[0]) <= nodes:
        raise ValueError(f"DEPOT_SECTION: {depots[0][:60]!r} is not a node from 1 to {nodes}")
    return int(depots[0]) - 1
