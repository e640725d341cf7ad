"""Sets as research code saves them: the .pkl of AM and MVMoE, rl4co's .npz and POMO's .pt."""

import re
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from routelab.garbage import collector_paused
from routelab.instances.formats.contents import Claim, NamedArrays, Request
from routelab.instances.unpickling import Placeholder, attributes, load_npz, load_pickle, load_torch, numbers
from routelab.instances.validation import check_size

Arrays = dict[str, NDArray[np.float64]]

# Up to here a float32 share of the capacity still tells which fraction it stands for.
MAX_RECOVERED_CAPACITY = 2_000
SHARE_TOLERANCE = 1e-6
MVMOE_HORIZON = 3.0  # when its depot closes, which its files do not say
# What follows a record's depot and customers, by which of those values are lists.
_RECORDS = {
    (True, False): ("demand", "capacity"),
    (True, True, True): ("penalty", "prize", "real_prize"),
    (True, False, False): ("demand", "capacity", "limit"),
    (True, False, True, True, True): ("demand", "capacity", "service", "opening", "closing"),
    (True, False, False, True, True, True): ("demand", "capacity", "limit", "service", "opening", "closing"),
}
# Our names for the arrays of POMO, rl4co and AM's data sets. Any other name is taken for a field's.
_NAMES = {
    **dict.fromkeys(("locs", "loc", "node_xy", "coordinates"), "points"),
    **dict.fromkeys(("node_demand", "demand_linehaul"), "demand"),
    **dict.fromkeys(("max_length", "distance_limit"), "limit"),
    **dict.fromkeys(("service_time", "durations"), "service"),
    "depot_xy": "depot",
    "demand_backhaul": "pickup",
    "vehicle_capacity": "capacity",
    "open_route": "open",
    "deterministic_prize": "prize",
    "stochastic_prize": "real_prize",
}
_PER_INSTANCE = ("capacity", "capacity_original", "limit", "open", "speed", "backhaul_class", "num_depots")


def read_pickle(file: IO[bytes], request: Request) -> list[NamedArrays]:
    with collector_paused():  # or it walks a million small lists again and again
        return _from_object(load_pickle(file), request)


def read_npz(file: IO[bytes], request: Request) -> list[NamedArrays]:
    return _from_object(load_npz(file), request)


def read_torch(file: IO[bytes], request: Request) -> list[NamedArrays]:
    return _from_object(load_torch(file), request)


def _from_object(content: Any, request: Request) -> list[NamedArrays]:
    if isinstance(content, Placeholder):  # ELG pickles its whole Dataset
        if "data" not in attributes(content):
            raise ValueError(
                f"it holds a {type(content).__name__[:80]}, not plain data; save lists or arrays"
            )
        runs = _from_records(attributes(content)["data"], request)
        return [replace(run, once_refused=True) for run in runs]
    if isinstance(content, dict):
        return [_from_named(content, request)]
    if isinstance(content, np.ndarray):
        points = numbers(content, "the array")
        return [NamedArrays(points[None] if points.ndim == 2 else points, {})]
    if not isinstance(content, list | tuple) or not content:
        raise ValueError("not a list of instances in AM's format")
    if len(content) == 2 and isinstance(content[0], np.ndarray) and not _is_list(content[1]):
        # ELG keeps each TSPLIB instance as (cities, optimum).
        points, optimum = numbers(content[0], "the array"), float(numbers(content[1], "the optimum"))
        return [
            NamedArrays(
                points[None], {}, "EUC_2D", [Claim(request.path, optimum)], name="", once_refused=True
            )
        ]
    return _from_records(content, request)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _from_records(records: Any, request: Request) -> list[NamedArrays]:
    """A TSP record is its cities. Any other starts with the depot and the customers."""
    try:
        if not _is_list(records[0][0]) or (len(records) == 2 and not _is_list(records[1])):
            raise ValueError("it holds (cost, tour) pairs, not instances; give it as the reference")
        has_depot = _is_list(records[0][1][0])
        shapes = [(len(r[1]) + 1, len(r)) if has_depot else (len(r), 0) for r in records]
    except (TypeError, LookupError):
        raise ValueError("not a list of instances in AM's format") from None
    check_size(int(has_depot), max(shapes)[0], len(shapes))
    runs, first = [], 0
    for _, same_shape in groupby(shapes):
        run = records[first : first + len(list(same_shape))]
        first += len(run)
        if not has_depot:
            runs.append(NamedArrays(numbers(run, "the list of cities"), {}))
            continue
        names = ("depot", "points", *_record_fields(run[0], request))
        arrays = {name: numbers([r[at] for r in run], f"the list of {name}") for at, name in enumerate(names)}
        if (arrays.get("demand", np.zeros(1)) < 0).any():
            raise ValueError(
                "negative demands are MVMoE's backhauls, which share one load and keep no order. routelab's"
                " come after all deliveries; use rl4co's MTVRP sets, or a named set such as standard:vrpb50"
            )
        if "closing" in arrays and arrays["closing"].shape == arrays["demand"].shape:
            arrays["closing"] = np.insert(arrays["closing"], 0, MVMOE_HORIZON, axis=1)
        # Only their names tell MVMoE's open sets from its closed ones.
        if request.path.name.lower().startswith("ovrp") and "open" in request.fields:
            arrays["open"] = np.ones(len(run))
        runs.append(_with_depot(arrays, request))
    return runs


def _record_fields(record: Any, request: Request) -> tuple[str, ...]:
    layout = tuple(map(_is_list, record[2:]))
    if len(layout) == 5 and not layout[4]:  # AM may add the types of its nodes, and the size of their grid
        layout = layout[:2]
    if layout not in _RECORDS:
        raise ValueError(
            "a record must be (depot, customers, demands, capacity), or one of AM's or MVMoE's other layouts;"
            " further values may be constraints that routelab does not model"
        )
    return ("prize", "limit") if len(layout) == 2 and _is_orienteering(record, request) else _RECORDS[layout]


def _is_orienteering(record: Any, request: Request) -> bool:
    """Its record has the very shape of a CVRP's."""
    if re.match(r"op_(const|unif|dist)", request.path.name):  # as AM names them
        return True
    if not {"prize", "limit"} <= request.fields.keys():
        return False
    # Whole loads with a capacity, taken for prizes with a limit, would let one tour collect them all.
    points, values, last = (numbers(value, "the first record") for value in record[1:4])
    # A tour of n points in a square needs at most √(2n) sides and a few more.
    longest = (np.sqrt(2 * len(points) + 2) + 3.25) * np.ptp(points)
    return not ((values == np.rint(values)).all() and last >= longest)


def _from_named(content: dict[Any, Any], request: Request) -> NamedArrays:
    if content.keys() & {"model", "model_state_dict", "state_dict", "routelab_policy"}:
        raise ValueError("it holds a policy, not instances; give the checkpoint first and the data after it")
    own = request.fields  # a plug-in's problem may use any of the other tools' names
    renamed = {key if key in own else _NAMES.get(key, str(key)): value for key, value in content.items()}
    if "points" not in renamed:
        keys = ", ".join(sorted(map(str, content))[:8])
        raise ValueError(f"it has no locs (rl4co), node_xy (POMO) or coordinates; its keys are {keys}")
    arrays = {name: numbers(value, name[:60]) for name, value in renamed.items()}
    if len(arrays) == 1:
        return NamedArrays(arrays["points"], {})
    if arrays.keys() == {"points", "depot"}:
        raise ValueError("it has a depot and no demand, prize or other field")
    if "time_windows" in arrays:
        if (windows := arrays.pop("time_windows")).shape[2:] != (2,):
            raise ValueError(f"time_windows has shape {windows.shape}, not (instances, nodes, 2)")
        arrays |= {"opening": windows[..., 0], "closing": windows[..., 1]}
    for name in ("speed", "backhaul_class", "num_depots"):  # of rl4co's MTVRP and of RouteFinder
        if name not in own and (arrays.pop(name, np.ones(1)) != 1).any():
            raise ValueError(f"its {name} is not 1, and routelab models no other")
    return _with_depot(arrays, request)


def _with_depot(arrays: Arrays, request: Request) -> NamedArrays:
    """Without an array of its own the depot is the first point. A field may leave it out either way."""
    points, depot = arrays.pop("points"), arrays.pop("depot", None)
    if points.ndim != 3 or points.shape[2] != 2 or (depot is not None and depot.size != 2 * len(points)):
        shapes = f"depots {None if depot is None else depot.shape} and customers {points.shape}"
        raise ValueError(f"the shapes of {shapes} do not fit together")
    count, nodes = len(points), points.shape[1] + (depot is not None)
    check_size(1, nodes, count)
    if depot is not None:
        points = np.concatenate([depot.reshape(count, 1, 2), points], axis=1)
    for name, values in arrays.items():
        field = request.fields.get(name)
        per_instance = field.per == "instance" if field else name in _PER_INSTANCE
        if values.size in (1, count) and (per_instance or values.ndim < 2):
            arrays[name] = np.broadcast_to(values.ravel(), count)
        elif values.shape == (count, nodes - 1) and not per_instance and (request.depots or not field):
            neutral = field.neutral if field else np.inf if name == "closing" else None
            arrays[name] = np.insert(values, 0, neutral or 0, axis=1)
        elif values.shape != (count, nodes) or per_instance:
            shapes = f"{name[:60]} {values.shape} and the points {points.shape}"
            raise ValueError(f"the shapes of {shapes} do not fit together")
    if arrays.get("demand", np.zeros(1)).ndim == 2:
        arrays |= _whole_loads(arrays)
    return NamedArrays(points, arrays)


def _whole_loads(arrays: Arrays) -> Arrays:
    """Demands often come divided by the capacity."""
    names = [name for name in ("demand", "pickup") if name in arrays]
    loads = np.column_stack([arrays[name] for name in names])
    capacity = arrays.get("capacity", np.ones(len(loads)))
    original = arrays.pop("capacity_original", capacity)
    is_divided = (loads != np.rint(loads)).any() and ((capacity == 1).all() or (loads <= 1).all())
    if not is_divided:
        return {"capacity": capacity}
    for row, place in np.argwhere(~((loads >= 0) & (loads <= 1)))[:1]:
        raise ValueError(
            f"instance {row}, node {place % arrays['demand'].shape[1]}: the demand is {loads[row, place]:g}"
            " times the capacity, not between 0 and 1"
        )
    capacity = _recovered_capacity(loads) if (original == 1).all() else original
    loads *= capacity[:, None]
    if (abs(loads - np.rint(loads)) > SHARE_TOLERANCE * capacity[:, None]).any():
        raise ValueError(
            "the demands are not whole numbers divided by the capacity"
            f" (where the file gives none, one up to {MAX_RECOVERED_CAPACITY:,})"
        )
    return {"capacity": capacity} | {name: np.rint(arrays[name] * capacity[:, None]) for name in names}


def _recovered_capacity(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each instance's smallest capacity that makes its demands whole, so that loads are exact."""
    values = np.unique(shares)
    if len(values) > 50 * MAX_RECOVERED_CAPACITY:
        return np.ones(len(shares))
    fractions = (Fraction(value).limit_denominator(MAX_RECOVERED_CAPACITY) for value in values.tolist())
    denominators = np.array([fraction.denominator for fraction in fractions])[np.searchsorted(values, shares)]
    return np.asarray(np.lcm.reduce(denominators, axis=1).clip(1, MAX_RECOVERED_CAPACITY), np.float64)
