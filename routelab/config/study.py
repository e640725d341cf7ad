"""The settings of a study file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from routelab.config.base import Count, Settings
from routelab.config.labels import Label
from routelab.config.scoring import ScoringSettings
from routelab.config.search import SearchSettings

MAX_ARMS = 256
MAX_RUNS = 10_000
MAX_SEED = 2**31 - 1
MAX_TESTS = 100


class Resources(Settings):
    cpus: Count = Field(default=1, ge=1)
    """Cores, and threads, of one worker."""
    gpus: float | Literal["auto"] = "auto"
    """GPUs of one worker: 0, 1, or a fraction to share one. auto shares them by measured memory."""
    workers: Count = Field(default=1, ge=1, le=1024)
    """Processes that train one run."""
    autoscale: Count | None = Field(default=None, ge=1, le=MAX_RUNS)
    """Runs at a time to ask a cluster that can grow for. A launch then waits for nodes that it lacks."""

    @field_validator("gpus", mode="before")
    @classmethod
    def _auto_or_share(cls, gpus: Any) -> Any:
        if gpus != "auto" and not (type(gpus) in (int, float) and (gpus == 0 or 0.01 <= gpus <= 1)):
            raise ValueError(f"expected auto, 0, or a share of one GPU from 0.01 to 1, but got {gpus!r}")
        return gpus

    @model_validator(mode="after")
    def _whole_gpus_for_several_workers(self) -> Self:
        if self.workers > 1 and self.gpus not in ("auto", 0, 1):
            raise ValueError("gpus: the workers of one run cannot share a GPU; use 1, 0 or auto")
        return self


class StudySettings(Settings):
    name: str
    """Names the MLflow experiment and the default folder. By default the file's name."""
    plugins: list[str] = Field(default=[], max_length=100)
    """Python files that add parts: query terms, encoders, baselines, losses and more."""
    run: dict[str, Any] = Field(default={})
    """The run settings that every arm shares."""
    factors: dict[str, Annotated[list[Any], Field(min_length=1)] | None] | None = None
    """Run keys with their levels. Every combination is an arm."""
    arms: dict[str, dict[str, Any] | None] | None = None
    """Arms by name, each with the run settings that it changes."""
    control: str | dict[str, Any] | None = None
    """The arm that others are compared with: its name, or its levels. By default the first."""
    seeds: list[Annotated[Count, Field(ge=0, le=MAX_SEED)]] = Field(default=[0, 1, 2], min_length=1)
    """A list, N for seeds 0 to N - 1, or {min: 3, max: 12} to add seeds until each arm is decided."""
    test: list[ScoringSettings] | None = Field(default=None, max_length=MAX_TESTS)
    """What trained policies are scored on. By default 1,000 new instances like the control's."""
    margin: float | None = Field(default=None, gt=0)
    """Differences within it count as equivalent: in points of gap, or else percent of the control's cost."""
    primary: str | None = None
    """The test that decides, by its name or data. By default the first; all averages the tests."""
    labels: dict[str, Label | None] = Field(default={})
    """What reports call an arm, a factor, a FACTOR=LEVEL or a test: text, or {text: ..., latex: ...}."""
    reuse: list[str] = Field(default=[], max_length=100)
    """Other studies' folders, whose finished runs are copied where their keys are equal."""
    search: SearchSettings | None = None
    """Tunes each arm before its runs."""
    resources: Resources = Resources()

    @field_validator("name")
    @classmethod
    def _usable_as_folder(cls, name: str) -> str:
        if not re.fullmatch(r"[^./\\][^/\\]{0,99}", name) or not name.isprintable():
            raise ValueError("expected 1 to 100 printable characters, with no slash and no leading dot")
        return name

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_as_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, list):
            return seeds
        if type(seeds) is not int or not 1 <= seeds <= MAX_RUNS:
            raise ValueError(
                f"expected a list, a count from 1 to {MAX_RUNS:,}, or a min and max, but got {seeds!r}"
            )
        return list(range(seeds))

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is repeated")
        return seeds

    @field_validator("arms", mode="before")
    @classmethod
    def _arms_by_name(cls, arms: Any) -> Any:
        if isinstance(arms, list):
            raise ValueError("write each arm as `NAME: {KEY: VALUE}` on a line of its own, with no dash")
        return arms

    @field_validator("control", mode="before")
    @classmethod
    def _name_or_levels(cls, control: Any) -> Any:
        if not isinstance(control, str | dict | None):
            raise ValueError("expected an arm's name, or its levels as in {model.regret: on}")
        return control

    @model_validator(mode="after")
    def _factors_or_arms(self) -> Self:
        if self.factors and self.arms:
            raise ValueError("arms: give factors or arms, not both; `factors: null` drops inherited ones")
        return self
