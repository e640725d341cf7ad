"""One entry of a study's `test:` list."""

import re
from pathlib import PurePath

from pydantic import Field

from routelab.config.base import Count
from routelab.config.decoding import Decoding


class ScoringSettings(Decoding):
    data: str
    """A file, a folder, a standard set (standard:cvrp20) or a generated one (clustered:tsp50)."""
    limit: Count | None = Field(default=None, ge=1)
    """Scores only the first instances."""
    problem: str | None = None
    """The problem that a file is read for. By default the control arm's."""
    capacity: Count | None = Field(default=None, ge=1, le=10**9)
    """What a vehicle holds, for a table of stops."""
    reference: str = "auto"
    """auto: best-known values where supplied, else a solver's. none: no gaps. Or a file of costs."""
    reference_iterations: Count | None = Field(default=None, ge=1)
    """The solver's iterations per instance. By default they grow with the instance's size."""
    name: str | None = Field(default=None, min_length=1, max_length=100)
    """The test's name in reports. By default its data and decoding."""

    @property
    def title(self) -> str:
        return self.name or f"{PurePath(self.data).name} {self.label}"


def is_named_set(spec: str) -> bool:
    """Whether `spec` has the form standard:cvrp20, as opposed to a path."""
    return re.fullmatch(r"[A-Za-z]\w+:[^/\\.]*", spec.strip()) is not None
