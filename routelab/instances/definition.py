"""The half of a problem that needs no torch: its fields, its random instances and its checker."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routelab.config.decoding import Decoding
from routelab.config.run import ProblemSettings
from routelab.instances.fields import Field
from routelab.instances.types import DistanceRule, Instances
from routelab.solvers.base import ReferenceModel


class Require(Protocol):
    def __call__(self, holds: NDArray[np.bool_], cause: str, **values: NDArray[Any]) -> None:
        """Refuses the first instance or node where it does not hold.

        `cause` may name fields and `values` in braces, as in "demand {demand} is above {capacity}".
        """


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("routelab.")


class Definition:
    name = ""  # under which it is registered
    data = ""  # the built-in problem whose instances it starts from
    drawn_by = ""  # under which its `drawing_class` is registered
    depots = 1  # leading nodes that are not customers: 0 or 1
    fields: tuple[Field, ...] = ()  # those that this class adds to its parents', as in a dataclass
    settings: tuple[str, ...] = ()  # which of problem.capacity and problem.prizes `draw` reads
    maximises: str | None = None  # what minus the cost is called, where reports should show that

    def draw(
        self, coordinates: NDArray[np.float64], random: np.random.Generator, settings: ProblemSettings
    ) -> dict[str, ArrayLike]:
        """Random fields for (instance, node, 2) points in the unit square, in any form of `Field.filled`."""
        return {}

    def validate(self, instances: Instances, require: Require) -> None:
        """Refuses data that no tour can solve. Each field's type and least value are checked already."""

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        """The reported costs, from code that shares nothing with the rules. Raises InfeasibleTour.

        `tours` is (instance, stop), padded with -1. With a depot, a tour starts and ends there, and passes
        it between routes.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method check(instances, tours)")

    def reference_model(self, instance: Instances) -> ReferenceModel | None:
        """A single instance in a solver's terms. Without one, tests compare costs and have no gaps.

        A subclass with a `check` of its own poses another problem, so it does not get its parent's model.
        """
        return None

    @property
    def schema(self) -> tuple[Field, ...]:
        declared = (vars(base).get("fields", ()) for base in reversed(type(self).__mro__))
        return tuple({field.name: field for fields in declared for field in fields}.values())

    @classmethod
    def drawing_class(cls) -> type | None:
        """The nearest plug-in class that decides what its instances are. None where they are built in."""
        added = [base for base in cls.__mro__ if not is_built_in(base)]
        if cls.data and not any(vars(base).keys() & {"fields", "draw"} for base in added):
            return None
        return next((base for base in added if vars(base).keys() & {"fields", "draw", "data"}), cls)

    @property
    def posed_on(self) -> str:
        """The name of its instances. A plug-in that adds no field and draws none uses its parent's."""
        return (self.drawn_by or self.name or type(self).__name__) if self.drawing_class() else self.data

    @property
    def tested_on(self) -> tuple[str, ...]:
        """The problems whose generated sets test a study that names no test."""
        return (self.posed_on,)

    def solves(self, problem: str) -> bool:
        """Whether its policies can be tested on instances of that problem."""
        return problem == self.posed_on

    def read_as(self, found: str) -> str:
        """The problem that a file poses to its policies, where the file's fields suggest `found`."""
        return self.posed_on

    @property
    def implied(self) -> Mapping[str, float]:
        """The values of fields that data leaves out, where they are not the neutral ones."""
        return {}

    @property
    def hidden(self) -> str | None:
        """The name of a field that the policy learns only on arrival."""
        return next((field.name for field in self.schema if field.hidden), None)

    @property
    def default_decode(self) -> str:
        return "greedy" if self.hidden else Decoding().decode

    def decoding_fault(self, decoding: Decoding) -> str | None:
        if self.hidden and (decoding.mode == "multistart" or decoding.count * decoding.augment > 1):
            return (
                f"{decoding.label} keeps the best of several tours, which would use the {self.hidden} that"
                f" the {self.name} hides until arrival; decode with greedy or sample:1, and augment 1"
            )
        return None

    def check_names(self, fields: Iterable[str]) -> None:
        own = [field.name for field in self.schema]
        for name in (name for name in fields if name not in own):
            listed = f"; its fields are {', '.join(own)}" if own else ""
            raise ValueError(f"it has the field {name}, which the {self.posed_on} lacks{listed}")

    def instances(
        self,
        coordinates: NDArray[np.float64],
        fields: Mapping[str, ArrayLike],
        distance: DistanceRule = "exact",
        *,
        in_unit_square: bool = True,
    ) -> Instances:
        """From trusted values; `valid_instances` checks others. An absent field takes its neutral value."""
        schema, (count, nodes, _) = self.schema, coordinates.shape
        self.check_names(fields)
        filled = {}
        for field in schema:
            if (values := fields.get(field.name, self.implied.get(field.name, field.neutral))) is None:
                raise ValueError(f"it has no {field.name}, which the {self.posed_on} needs")
            filled[field.name] = field.filled(values, count, nodes, self.depots)
        return Instances(
            self.posed_on,
            coordinates,
            depots=self.depots,
            schema=schema,
            fields=filled,
            distance=distance,
            in_unit_square=in_unit_square,
        )
