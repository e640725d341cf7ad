"""Which problem's solver and checker give a test its references."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from routelab.config.parts import Options, Part
from routelab.config.plugin_files import blaming
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.errors import InputError, RunError
from routelab.instances.definition import Definition, is_built_in
from routelab.instances.types import Instances
from routelab.problems.checker import InfeasibleTour
from routelab.solvers.base import ReferenceModel


@dataclass(frozen=True)
class Solver:
    """That of the built-in problem which the instances name, unless a plug-in's problem has its own rules."""

    plugin_problem: str | None = None
    options: Options = field(default_factory=dict)
    registry: Registry = NO_PLUGINS

    @classmethod
    def for_problem(cls, name: str, options: Options, registry: Registry) -> Self:
        if registry.find("problem", name).plugin:
            problem = registry.definition(name, options)
            owners = (_owner(problem, method) for method in ("check", "reference_model"))
            if problem.drawing_class() or problem.posed_on == name or not all(map(is_built_in, owners)):
                return cls(name, {name: options.get(name, {})}, registry)
        return cls()

    @property
    def key(self) -> str:
        """Empty for the built-in problems. A plug-in's changes with its code and its settings."""
        if not (part := self._part) or not part.plugin:
            return ""
        text = json.dumps([part.plugin.digest, self.options], sort_keys=True)
        return f"{part.name}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def model(self, instance: Instances) -> ReferenceModel | None:
        problem = self._definition(instance)
        if not issubclass(_owner(problem, "reference_model"), _owner(problem, "check")):
            return None  # the model is of a parent, whose rules or costs differ
        with self.blamed():
            model = problem.reference_model(instance)
            if not isinstance(model, ReferenceModel | None):
                raise InputError(f"reference_model must return a ReferenceModel, not {type(model).__name__}")
        return model

    def cost(self, instance: Instances, tour: list[int]) -> float:
        """Raises InfeasibleTour."""
        return float(self._definition(instance).check(instance, np.array([tour], np.int64))[0])

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors within name the plug-in's line, if there is a plug-in."""
        part = self._part
        with blaming(part.plugin.files, part.place) if part and part.plugin else nullcontext():
            try:
                yield
            except InfeasibleTour as error:
                raise (InputError if part else RunError)(f"the solver's tour {error.cause}") from None

    @property
    def _part(self) -> Part | None:
        return self.registry.find("problem", self.plugin_problem) if self.plugin_problem else None

    def _definition(self, instance: Instances) -> Definition:
        definition: Definition = self.registry.definition(
            self.plugin_problem or instance.problem, self.options
        )
        return definition


BUILT_IN = Solver()


def _owner(problem: Definition, method: str) -> type:
    return next(base for base in type(problem).__mro__ if method in vars(base))
