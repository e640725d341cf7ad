"""Routing instances, in their own units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from routelab.instances.fields import Field

# "exact" is the unrounded Euclidean distance, and "truncated" cuts it to one decimal, as for Solomon's
# instances. The others are TSPLIB's.
DistanceRule = Literal["exact", "truncated", "EUC_2D", "CEIL_2D", "ATT", "GEO"]


@dataclass(frozen=True, init=False)
class Instances:
    """Instances of one problem and one size. A depot is node 0.

    Each field is also an attribute, as in `instances.demand`, and `dataclasses.replace` takes it by name.
    """

    problem: str
    coordinates: NDArray[np.float64]  # (instance, node, 2)
    depots: int  # 0 or 1
    schema: tuple[Field, ...]
    fields: Mapping[str, NDArray[Any]]  # (instance, node) or (instance,), one for each entry of the schema
    distance: DistanceRule
    in_unit_square: bool  # true for data made for the unit square, which the policy sees as it is

    def __init__(
        self,
        problem: str,
        coordinates: NDArray[np.float64],
        *,
        depots: int,
        schema: tuple[Field, ...] = (),
        fields: Mapping[str, NDArray[Any]] | None = None,
        distance: DistanceRule = "exact",
        in_unit_square: bool = True,
        **named: NDArray[Any],
    ) -> None:
        vars(self).update(problem=problem, coordinates=coordinates, depots=depots, schema=schema)
        vars(self).update(
            fields={**(fields or {}), **named}, distance=distance, in_unit_square=in_unit_square
        )

    def __getattr__(self, name: str) -> NDArray[Any]:
        fields: Mapping[str, NDArray[Any]] = vars(self).get("fields", {})  # absent while being unpickled
        if name not in fields:
            raise AttributeError(f"these instances have no field {name}; theirs are {list(fields)}")
        return fields[name]

    def __len__(self) -> int:
        return len(self.coordinates)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Instances":
        fields = {name: values[rows] for name, values in self.fields.items()}
        return replace(self, coordinates=self.coordinates[rows], fields=fields)

    @property
    def nodes(self) -> int:
        return int(self.coordinates.shape[1])

    def scale(self) -> NDArray[np.float64]:
        """(instance,): the length that the policy sees as 1."""
        if self.in_unit_square:
            return np.ones(len(self))
        extent = np.ptp(self.coordinates, axis=1).max(axis=1)
        return np.where(extent > 0, extent, 1.0)

    def unit_coordinates(self) -> NDArray[np.float64]:
        """What the policy sees: shifted and uniformly scaled into the unit square."""
        if self.in_unit_square:
            return self.coordinates
        shifted = self.coordinates - self.coordinates.min(axis=1, keepdims=True)
        return np.asarray(shifted / self.scale()[:, None, None])

    def unit_fields(self) -> dict[str, NDArray[Any]]:
        """The fields, with lengths scaled as the coordinates are."""
        lengths = () if self.in_unit_square else [f.name for f in self.schema if f.unit == "length"]
        return {**self.fields, **{name: (self.fields[name].T / self.scale()).T for name in lengths}}

    def slack(self) -> NDArray[np.float64]:
        """(instance, 1): how far a tour may pass a limit. Published tours on exact distances need 1e-5."""
        return (1e-5 * self.scale() if self.distance == "exact" else np.full(len(self), 1e-6))[:, None]
