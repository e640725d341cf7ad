"""Instances as the rules and the network see them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from routelab.instances.distances import distance_matrices
from routelab.instances.types import Instances


class Batch(NamedTuple):
    """Each field is also an attribute, as in `batch.demand`. Lengths are in the unit square's units."""

    coordinates: Tensor  # (instance, node, 2) float32
    fields: dict[str, Tensor]  # each (instance, ...): float32, integer or bool

    @classmethod
    def of(cls, instances: Instances, device: torch.device | str = "cpu") -> Self:
        arrays, fields = instances.unit_fields(), {}
        schema = [field for field in instances.schema if field.in_batch]
        # Comparing loads is the costliest rule, and narrow integers compare fastest. One value is spare.
        largest = 1 + max((arrays[f.name].max(initial=0) for f in schema if f.unit == "load"), default=0)
        load = torch.int8 if largest < 2**7 else torch.int32 if largest < 2**31 else torch.int64
        for field in schema:
            dtype = {"load": load, "count": torch.int64, "switch": torch.bool}.get(field.unit, torch.float32)
            fields[field.name] = torch.tensor(arrays[field.name], dtype=dtype, device=device)
        if instances.distance != "exact" and any(field.unit == "length" for field in schema):
            matrix = distance_matrices(instances) / instances.scale()[:, None, None]
            fields["distances"] = torch.tensor(matrix, dtype=torch.float32, device=device)
        return cls(torch.tensor(instances.unit_coordinates(), dtype=torch.float32, device=device), fields)

    @classmethod
    def in_own_units(cls, instances: Instances, device: torch.device | str = "cpu") -> Self:
        """In float64 and by the instances' distance rule, which may rank tours otherwise than the policy."""
        fields = {name: torch.tensor(values, device=device) for name, values in instances.fields.items()}
        points = torch.tensor(instances.coordinates, device=device)
        if instances.distance == "exact":  # on the host, this would keep a GPU waiting
            x, y = points.unbind(2)
            matrix = (
                (x[:, :, None] - x[:, None, :]).square() + (y[:, :, None] - y[:, None, :]).square()
            ).sqrt()
        else:
            matrix = torch.from_numpy(distance_matrices(instances)).to(device)
        return cls(points, fields | {"distances": matrix})

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.fields:
            raise AttributeError(f"the batch has no field {name}; its fields are {list(self.fields)}")
        return self.fields[name]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of instances and of nodes."""
        return self.coordinates.shape[0], self.coordinates.shape[1]

    @property
    def nodes(self) -> int:
        return self.coordinates.shape[1]

    def distances(self) -> Tensor:
        """(instance, node, node). Where a field is a length, they follow the instances' distance rule."""
        return (
            self.fields["distances"] if "distances" in self.fields else pairwise_distances(self.coordinates)
        )

    def with_fields(self, **added: Tensor) -> Self:
        return self._replace(fields=self.fields | added)

    def split(self, size: int) -> list["Batch"]:
        """Into batches of at most `size` instances."""
        parts = zip(
            *(tensor.split(size) for tensor in (self.coordinates, *self.fields.values())), strict=True
        )
        return [Batch(points, dict(zip(self.fields, rest, strict=True))) for points, *rest in parts]


def pairwise_distances(points: Tensor) -> Tensor:
    x, y = points.unbind(2)
    return torch.hypot(x[:, :, None] - x[:, None, :], y[:, :, None] - y[:, None, :])


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """(instance, row, channel) at (instance, trajectory). Whole rows copy faster than `gather`'s numbers."""
    starts = table.shape[1] * torch.arange(len(table), device=index.device)
    places = index + starts[:, None]
    return table.flatten(0, 1).index_select(0, places.flatten()).view(*places.shape, table.shape[2])


def take_legs(table: Tensor, origins: Tensor, targets: Tensor) -> Tensor:
    """(instance, node, node) at origins and targets of one shape, (instance, ...)."""
    places = origins * table.shape[1] + targets
    return table.flatten(1).gather(1, places.flatten(1)).view_as(places)
