"""The settings of a study's `search:` block, and of one parameter in a search space."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from routelab.config.base import Count, Settings
from routelab.config.run import Budget

MAX_TRIALS = 10_000
KINDS = ("float", "log", "int", "log_int", "choice")

_Reals = Annotated[list[float], Field(min_length=2, max_length=2)]
_Integers = Annotated[list[Count], Field(min_length=2, max_length=2)]


class Parameter(Settings):
    """Exactly one kind is given. A range includes both of its ends."""

    log: _Reals | None = None
    int: _Integers | None = None
    log_int: _Integers | None = None
    choice: list[Any] | None = Field(default=None, max_length=1000)
    step: Count = Field(default=1, ge=1)
    """int: the distance between values."""
    when: dict[str, list[Any]] = Field(default={})
    """It is searched only where each of these settings has one of the listed values."""
    float: _Reals | None = None

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def values(self) -> list[Any]:
        """The choices, or the two ends of the range."""
        return list(getattr(self, self.kind))

    @property
    def logarithmic(self) -> bool:
        return self.kind.startswith("log")

    def holds(self, value: Any) -> bool:
        if self.kind == "choice" or value is None:
            return value in self.values
        low, high = self.values
        return bool(low <= value <= high and (self.kind != "int" or (value - low) % self.step == 0))

    def position(self, value: Any) -> Any:
        """Where a value lies on the range's own scale: 0 at its low end and 1 at its high end."""
        scale = math.log if self.logarithmic else lambda number: number
        low, high = map(scale, self.values)
        return (scale(value) - low) / (high - low)

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(KINDS)}, as in {{log: [1e-5, 1e-3]}}")
        values = self.values
        if self.step != 1 and (self.kind != "int" or (values[1] - values[0]) % self.step):
            raise ValueError("a step needs an int range whose ends are a whole number of steps apart")
        if self.kind == "choice":
            if len(values) < 2 or any(value in values[:at] for at, value in enumerate(values)):
                raise ValueError("give two or more choices, each once; set a fixed value under `run`")
        elif values[0] >= values[1]:
            raise ValueError(f"the range {values} is empty; write [low, high] with low below high")
        elif self.logarithmic and values[0] <= 0:
            raise ValueError(f"a log range must lie above zero, but {values} does not")
        return self


class SearchSettings(Settings):
    space: Any
    """A search space's file, a list of such files, or the parameters themselves."""
    trials: Count = Field(default=20, ge=1, le=MAX_TRIALS)
    """Trials per arm. The first has the arm's own settings."""
    budget: Budget | None = None
    """Of one trial. By default that of the final runs."""
    sampler: Literal["tpe", "random", "qmc"] = "tpe"
    """How values are proposed."""
    pruner: Literal["halving", "hyperband", "median", "none"] = "halving"
    """How poor trials are stopped early."""
    grace: Count = Field(default=1, ge=1)
    """The first validation point at which a trial can be pruned."""
    reduction: Count = Field(default=3, ge=2, le=100)
    """halving and hyperband: one trial in this many passes each rung."""
    parallel: Count | None = Field(default=None, ge=1)
    """The most trials of one arm at a time. By default as many as fit."""
    seed: Count = Field(default=0, ge=0, le=2**31 - 1)
    """Another seed gives another search."""
    untuned: bool | None = None
    """Also trains each arm's own settings. By default on in a study of one arm."""
    storage: str | None = Field(default=None, repr=False)
    """An Optuna database's URL. By default optuna.db in the study's folder."""

    @field_validator("budget")
    @classmethod
    def _trains(cls, budget: Budget | None) -> Budget | None:
        if budget is not None and not any(budget.model_dump().values()):
            raise ValueError("a trial needs a budget above zero")
        return budget
