"""What every reader checks before numbers from a file become instances."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routelab.config.run import MAX_SIZE
from routelab.instances.definition import Definition, Require
from routelab.instances.fields import Field
from routelab.instances.types import DistanceRule, Instances

MAX_NODES_IN_SET = 25_000_000
MAX_COORDINATE = 1e12
MAX_CAPACITY = 10**9


def check_size(depots: int, nodes: int, count: int = 1) -> None:
    size, least, noun = (nodes - 1, 1, "customers") if depots else (nodes, 2, "cities")
    if not least <= size <= MAX_SIZE:
        raise ValueError(f"the instance has {max(size, 0):,} {noun}; the limits are {least} and {MAX_SIZE:,}")
    if count == 0:
        raise ValueError("there are no instances")
    if count * nodes > MAX_NODES_IN_SET:
        raise ValueError(f"{count:,} instances are past the limit of {MAX_NODES_IN_SET:,} nodes in a set")


def valid_instances(
    problem: Definition,
    coordinates: NDArray[np.float64],
    fields: Mapping[str, ArrayLike],
    distance: DistanceRule = "exact",
    *,
    labels: NDArray[Any] | None = None,
    first: int = 0,
) -> Instances:
    """Instances in any unit, from each field's (instance, node) or (instance,) values, or one for all.

    Raises ValueError. Messages use the file's own numbers: `labels` for one instance's nodes, or else
    `first` for the first instance.
    """
    if coordinates.ndim != 3 or coordinates.shape[2] != 2:
        raise ValueError(f"coordinates have shape {coordinates.shape}, not (instances, nodes, 2)")
    count, nodes = coordinates.shape[:2]
    check_size(problem.depots, nodes, count)
    schema, arrays = {field.name: field for field in problem.schema}, {}
    problem.check_names(fields)
    for name, given in fields.items():
        values, shape = np.asarray(given, np.float64), schema[name].shape(count, nodes)
        if values.shape not in ((), shape):
            wanted = schema[name].per + ", the depot first" * (schema[name].per == "node" and problem.depots)
            raise ValueError(f"{name} has shape {values.shape}, not {shape}: one for each {wanted}")
        arrays[name] = np.broadcast_to(values, shape)

    def require(holds: NDArray[np.bool_], cause: str, **values: NDArray[Any]) -> None:
        if holds.all():
            return
        index = tuple(np.argwhere(~holds)[0])
        place = [f"instance {first + index[0]}"] if labels is None else []
        place += [f"node {node if labels is None else labels[node]}" for node in index[1:2]]
        known = {name: array for name, array in (arrays | values).items() if array.ndim <= len(index)}
        message = cause.format_map({name: f"{a[index[: a.ndim]]:.12g}" for name, a in known.items()})
        raise ValueError(f"{', '.join(place)}: {message}" if place else message)

    require(np.isfinite(coordinates), "a coordinate is {value}, not a finite number", value=coordinates)
    is_near = abs(coordinates) <= MAX_COORDINATE
    require(is_near, "coordinate {value} is past the limit of 1e12", value=coordinates)
    for name, values in arrays.items():
        _check_values(schema[name], values, require)
    instances = problem.instances(coordinates, arrays, distance, in_unit_square=False)
    arrays |= instances.fields
    problem.validate(instances, require)
    return instances


def _check_values(field: Field, values: NDArray[np.float64], require: Require) -> None:
    value, is_whole = f"{field.name} {{{field.name}}}", field.unit in ("load", "count", "switch")
    most = 1 if field.unit == "switch" else MAX_CAPACITY if is_whole else MAX_COORDINATE
    is_neutral = field.neutral is not None and values == field.neutral
    require(np.isfinite(values) | is_neutral, f"{value} is not a finite number")
    require(values >= field.least, f"{value} is " + (f"below {field.least:g}" if field.least else "negative"))
    require((values <= most) | is_neutral, f"{value} is past the limit of {most:g}")
    if is_whole:
        require(values == np.rint(values), f"{value} is not a whole number")
