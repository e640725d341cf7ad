"""Instances in the TSPLIB format, as CVRPLIB, LKH, vrplib and PyVRP extend it."""

import re
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from vrplib.parse.parse_utils import text2lines
from vrplib.parse.parse_vrplib import group_specifications_and_sections, parse_specification

from routelab.instances.formats.contents import NamedArrays, Request, cut_notice
from routelab.instances.opening import read_text, uncompressed
from routelab.instances.types import DistanceRule
from routelab.instances.validation import check_size

RULES: dict[str, DistanceRule] = {"EUC_2D": "EUC_2D", "CEIL_2D": "CEIL_2D", "ATT": "ATT", "GEO": "GEO"}
RULES |= {"EXACT_2D": "exact"}
# With LKH's SCALE, distances are multiplied by it before they become whole numbers.
SCALED_RULES: dict[tuple[str, float], DistanceRule] = {("FLOOR_2D", 10): "truncated"}
# These families say EUC_2D, but their published costs follow another rule.
FAMILIES: dict[str, DistanceRule] = {
    r"(GOLDEN_|LI_|CMT|TAI)\d": "exact",
    r"(R|C|RC)[12](\d\d|_\d+_\d+)\b": "truncated",  # Solomon's, and Gehring and Homberger's
}
TYPES = re.compile(r"TSP|[OD]?C?VRPB?L?(TW)?")
TSP_KEYS = {"TYPE", "DIMENSION", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT", "NODE_COORD_TYPE", "SCALE", "EOF"}
TSP_KEYS |= {"NODE_COORD_SECTION", "DISPLAY_DATA_TYPE", "DISPLAY_DATA_SECTION", "DEPOT_SECTION", "VEHICLES"}
VRP_KEYS = TSP_KEYS | {"CAPACITY", "DEMAND_SECTION", "LINEHAUL_SECTION", "BACKHAUL_SECTION", "DISTANCE"}
VRP_KEYS |= {"VEHICLES_MAX_DISTANCE", "TIME_WINDOW_SECTION", "SERVICE_TIME", "SERVICE_TIME_SECTION"}


def looks_like(lines: list[str]) -> bool:
    return any(re.match(r"\s*(NODE_COORD_SECTION|EDGE_WEIGHT_TYPE)", line.upper()) for line in lines)


def read_tsplib(file: IO[bytes], request: Request) -> list[NamedArrays]:
    text = read_text(file).upper()
    entries = parse_entries(text)
    names = [uncompressed(request.path).stem.upper(), *re.findall(r"(?m)^[ \t]*NAME[ \t]*:[ \t]*(\S+)", text)]
    kind, rule, nodes = _kind(entries), _rule(entries, names), _dimension(entries)
    check_size(int(kind != "TSP"), nodes)
    coordinates = _node_table(entries, "NODE_COORD_SECTION", nodes, ("x", "y"))
    depot, fields, notices = 0, {}, cut_notice(text)
    if kind != "TSP":
        depot, notices = _depot(entries, nodes), []
        fields = _loads(entries, kind, nodes) | _times(entries, kind, coordinates, depot)
    if "VEHICLES" in entries:
        fields |= _fleet(_number(entries, "VEHICLES"), kind, fields, nodes)
    order = np.array([depot, *range(depot), *range(depot + 1, nodes)])
    arrays = {
        name: np.array([values[order] if np.ndim(values) else values], np.float64)
        for name, values in fields.items()
    }
    labels, once_refused = order + 1, _was_refused(entries)
    return [
        NamedArrays(
            coordinates[None, order], arrays, rule, (), notices, "", labels, depot, None, once_refused
        )
    ]


def _was_refused(entries: dict[str, Any]) -> bool:
    """Whether a plain TSP or CVRP has or lacks a key for which commit 03164af refused it."""
    added = {"VEHICLES", "SCALE", "DISTANCE", "VEHICLES_MAX_DISTANCE", "SERVICE_TIME", "SERVICE_TIME_SECTION"}
    return (
        any(entries.get(key) for key in added)
        or not {"TYPE", "DIMENSION"} <= entries.keys()
        or ("DEPOT_SECTION" in entries) != ("CAPACITY" in entries)
        or entries["EDGE_WEIGHT_TYPE"] == "EXACT_2D"
    )


def parse_entries(text: str) -> dict[str, Any]:
    """Upper-case text as {KEY: value} and {NAME_SECTION: lines}.

    vrplib's own tables drop the node numbers, so rows out of order would be misread.
    """
    # vrplib takes EOF or _SECTION inside free text for the keyword, and wants every KEY: value first.
    lines = [line for line in text2lines(text) if not re.match(r"(NAME|COMMENT)\b", line)]
    entries: dict[str, Any] = {"EOF": True} if "EOF" in lines else {}
    lines = lines[: lines.index("EOF")] if entries else lines
    keys = [line for line in lines if ":" in line and "_SECTION" not in line]
    rest = [line for line in lines if ":" not in line or "_SECTION" in line]
    if rest and "_SECTION" not in rest[0]:
        raise ValueError(f"the line {rest[0][:60]!r} is neither KEY : value nor part of a section")
    specifications, sections = group_specifications_and_sections(keys + rest)
    found = [(key.upper(), value) for key, value in map(parse_specification, specifications)]
    found += [(section[0].strip(" \t:"), section[1:]) for section in sections]
    for key, value in found:
        if entries.setdefault(key, value) != value:
            raise ValueError(f"{key} is given twice")
    return entries


def _required(entries: dict[str, Any], key: str) -> Any:
    if key not in entries:
        raise ValueError(f"{key} is missing; {'add it' if 'EOF' in entries else 'is the file truncated?'}")
    return entries[key]


def _number(entries: dict[str, Any], key: str) -> float:
    try:
        return float(_required(entries, key) + 0)
    except (TypeError, OverflowError):
        raise ValueError(f"{key} is {str(entries[key])[:60]!r}, not a number") from None


def _dimension(entries: dict[str, Any]) -> int:
    if "EOF" in entries and "DIMENSION" not in entries:
        return len(_required(entries, "NODE_COORD_SECTION"))
    if not _number(entries, "DIMENSION").is_integer():
        raise ValueError(f"DIMENSION is {entries['DIMENSION']}, not a whole number")
    return int(entries["DIMENSION"])


def _kind(entries: dict[str, Any]) -> str:
    """Refuses whatever would make a score wrong if it were ignored."""
    if "EOF" in entries and "TYPE" not in entries:  # vrplib writes only what it is given
        kind = "CVRP" if entries.keys() - TSP_KEYS else "TSP"
    else:
        kind = str(_required(entries, "TYPE")).partition(" ")[0]
    if not TYPES.fullmatch(kind):
        raise ValueError(
            f"TYPE is {kind[:60]}; routelab reads TSP, CVRP, and VRPs with open routes, backhauls, a limit on"
            " their length or time windows"
        )
    if entries.get("EDGE_WEIGHT_TYPE") == "EXPLICIT":
        drawn = {"NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"} & entries.keys()
        cause = "coordinates for display only" if drawn else "no coordinates"
        raise ValueError(
            f"it has a distance matrix (EDGE_WEIGHT_TYPE : EXPLICIT) and {cause}; policies need points"
        )
    for key, value in entries.items():
        switched_off = key in ("DISTANCE", "SERVICE_TIME") and value == 0
        if key not in (TSP_KEYS if kind == "TSP" else VRP_KEYS) and not switched_off:
            cause = f"is no part of a plain {kind} and may be a constraint"
            raise ValueError(
                f"{key[:60]} {'fixes edges' if key == 'FIXED_EDGES_SECTION' else cause}, which routelab does"
                " not model; remove it to solve the instance without it"
            )
    return kind


def _rule(entries: dict[str, Any], names: list[str]) -> DistanceRule:
    stated = _required(entries, "EDGE_WEIGHT_TYPE")
    scale = _number(entries, "SCALE") if "SCALE" in entries else 1
    if (stated, scale) in SCALED_RULES:
        return SCALED_RULES[stated, scale]
    if stated not in RULES:
        raise ValueError(f"EDGE_WEIGHT_TYPE is {stated}; the supported ones are {', '.join(RULES)}")
    if stated in ("ATT", "GEO") and scale != 1:
        raise ValueError(f"SCALE changes how {stated} rounds, which routelab does not model; remove the line")
    if stated != "EUC_2D":
        return RULES[stated] if scale == 1 else "exact"
    for family, rule in FAMILIES.items():
        is_member = rule != "truncated" or "TIME_WINDOW_SECTION" in entries
        if is_member and any(re.match(family, name) for name in names):
            return rule
    return "EUC_2D" if scale == 1 else "exact"


def _loads(entries: dict[str, Any], kind: str, nodes: int) -> dict[str, Any]:
    section = "LINEHAUL_SECTION" if "LINEHAUL_SECTION" in entries else "DEMAND_SECTION"
    demand = _node_table(entries, section, nodes, ("demand",))[:, 0]
    fields = {"demand": demand, "capacity": _number(entries, "CAPACITY")}
    if "VRPB" not in kind:
        if "BACKHAUL_SECTION" in entries:
            raise ValueError(
                "BACKHAUL_SECTION without TYPE : VRPB mixes pickups and deliveries, which routelab does not"
                " model; set that type if deliveries come first"
            )
    elif (words := " ".join(_required(entries, "BACKHAUL_SECTION")).split())[-1:] == ["-1"]:
        # LKH lists the customers whose demand is picked up.
        is_pickup = np.isin(np.arange(nodes), [_node(word, "BACKHAUL_SECTION", nodes) for word in words[:-1]])
        fields |= {"demand": demand * ~is_pickup, "pickup": demand * is_pickup}
    else:
        fields["pickup"] = _node_table(entries, "BACKHAUL_SECTION", nodes, ("pickup",))[:, 0]
    return fields | ({"open": 1} if kind.startswith("O") else {})


def _times(entries: dict[str, Any], kind: str, points: NDArray[np.float64], depot: int) -> dict[str, Any]:
    """Time windows and the limit on a route's length. Without either, service times change nothing."""
    nodes, fields = len(points), dict[str, Any]()
    service = np.full(nodes, _number(entries, "SERVICE_TIME") if "SERVICE_TIME" in entries else 0.0)
    service[depot] = 0
    if "SERVICE_TIME_SECTION" in entries:
        service = _node_table(entries, "SERVICE_TIME_SECTION", nodes, ("time",))[:, 0]
    if kind.endswith("TW") or "TIME_WINDOW_SECTION" in entries:
        opening, closing = _node_table(entries, "TIME_WINDOW_SECTION", nodes, ("opening", "closing")).T
        fields = {"opening": opening, "closing": closing, "service": service}
    limits = [key for key in ("DISTANCE", "VEHICLES_MAX_DISTANCE") if entries.get(key, 0) != 0]
    if len(limits) > 1:
        raise ValueError("it has both DISTANCE and VEHICLES_MAX_DISTANCE; keep one")
    for key in limits:
        drop_time = service * (key == "DISTANCE")  # CVRPLIB's limit counts service, and PyVRP's does not
        with np.errstate(all="ignore"):  # the points are checked later
            longest = (2 * np.hypot(*(points - points[depot]).T) + 2 + drop_time).sum()
        if not _number(entries, key) >= longest or entries["EDGE_WEIGHT_TYPE"] == "GEO":
            fields |= {"limit": _number(entries, key), "drop_time": drop_time}
    return fields


def _fleet(vehicles: float, kind: str, fields: dict[str, Any], nodes: int) -> dict[str, float]:
    """Every benchmark with time windows states a fleet, so there a tour that needs more is only reported."""
    if vehicles == 1 if kind == "TSP" else vehicles >= nodes - 1:
        return {}
    if "closing" not in fields:
        raise ValueError(
            f"VEHICLES limits the number of vehicles to {vehicles:g}, which routelab does not model; remove"
            " the line to solve the instance without that limit"
        )
    return {"vehicles": vehicles}


def _node_table(
    entries: dict[str, Any], section: str, nodes: int, columns: tuple[str, ...]
) -> NDArray[np.float64]:
    """A section's values, (node, column), in the order of the node numbers."""
    lines = _required(entries, section)
    if len(lines) != nodes:
        hint = "; is the file truncated?" * (len(lines) < nodes)
        raise ValueError(f"{section} has {len(lines)} rows but DIMENSION is {nodes}{hint}")
    return numbered_rows(lines, section, 1, columns)


def numbered_rows(lines: list[str], where: str, first: int, columns: tuple[str, ...]) -> NDArray[np.float64]:
    """(node, column) from lines that start with a node's number, counted from `first`."""
    table = np.empty((len(lines), 1 + len(columns)))
    for row, line in enumerate(lines):
        try:
            table[row] = np.array(line.split(), np.float64).reshape(table.shape[1])
        except ValueError:
            expected = " ".join(["node", *columns])
            raise ValueError(f"{where}: the row {line[:60]!r} is not the numbers {expected!r}") from None
    for missing in np.setdiff1d(np.arange(len(lines)) + first, table[:, 0])[:1]:
        last = first + len(lines) - 1
        raise ValueError(f"{where} has no row for node {missing}; nodes run from {first} to {last}")
    return table[np.argsort(table[:, 0]), 1:]


def _depot(entries: dict[str, Any], nodes: int) -> int:
    if "EOF" in entries and "DEPOT_SECTION" not in entries:
        return 0
    depots = [word for word in " ".join(_required(entries, "DEPOT_SECTION")).split() if word != "-1"]
    if len(depots) != 1:
        raise ValueError(f"DEPOT_SECTION lists {len(depots)} depots; exactly one is modelled")
    return _node(depots[0], "DEPOT_SECTION", nodes)


def _node(word: str, section: str, nodes: int) -> int:
    if not word.isdecimal() or not 1 <= int(word) <= nodes:
        raise ValueError(f"{section}: {word[:60]!r} is not a node from 1 to {nodes}")
    return int(word) - 1
