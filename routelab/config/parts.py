"""The parts that a run names, such as its baseline or its loss: built in, or from plug-ins."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

from routelab.config.base import Settings
from routelab.errors import InputError

# Kind -> the block and the key that choose a part of it.
KINDS = {
    "problem": ("problem", "name"),
    "generator": ("problem", "distribution"),
    "policy": ("model", "policy"),
    "encoder": ("model", "encoder"),
    "query_term": ("model", "query"),
    "baseline": ("train", "baseline"),
    "loss": ("train", "loss"),
    "optimiser": ("train", "optimiser"),
}

# Named rather than imported, so that reading a study needs no torch.
_BUILT_IN = {
    "problem": {"cvrp": "problems.cvrp:Cvrp", "tsp": "problems.tsp:Tsp"},
    "generator": {name: f"instances.generators:{name}" for name in ("uniform", "clustered", "mixed")},
    "policy": {"attention": "policy.policy:attention", "pointer": "policy.pointer:pointer"},
    "encoder": {"attention": "policy.encoder:EncoderLayer"},
    "query_term": {
        "q1": "policy.queries:GraphMean",
        "q2": "policy.queries:FirstNode",
        "q_last": "policy.queries:LastNode",
    },
    "baseline": {
        "pomo": "training.baselines:Pomo",
        "rollout": "training.baselines:GreedyRollout",
        "exponential": "training.baselines:Exponential",
        "critic": "training.baselines:Critic",
        "none": "training.baselines:Baseline",
    },
    "loss": {"reinforce": "training.loss:reinforce"},
    "optimiser": {name: f"training.optimisers:{name}" for name in ("adam", "adamw")},
}

Options = dict[str, dict[str, Any]]  # a part's name -> its own settings


@dataclass(frozen=True)
class Plugin:
    """A plug-in's file travels by content, so that workers run exactly what the run keys hashed."""

    path: str
    source: bytes


@dataclass(frozen=True)
class Part:
    kind: str
    name: str
    target: str | Callable[..., Any]
    plugin: Plugin | None = None
    line: int = 0
    settings: type[Settings] | None = None  # made from its keyword-only arguments

    @property
    def place(self) -> str:
        return f"{self.plugin.path}, line {self.line}" if self.plugin else "routelab"

    def bound(self, options: Mapping[str, Mapping[str, Any]]) -> Callable[..., Any]:
        target = resolve_name(f"routelab.{self.target}") if isinstance(self.target, str) else self.target
        return partial(target, **options.get(self.name, {}))


_BUILT_IN_PARTS = [
    Part(kind, name, target) for kind, row in _BUILT_IN.items() for name, target in row.items()
]
_parts = _BUILT_IN_PARTS


def set_plugin_parts(added: Iterable[Part]) -> None:
    """Make these the only plug-in parts of this process."""
    global _parts
    parts = list(_BUILT_IN_PARTS)
    for part in added:
        # Names are unique across kinds, because a part's options stand under its name alone.
        if twin := next((other for other in parts if other.name == part.name), None):
            raise InputError(f"{part.place}: the name {part.name} is taken by a {twin.kind} of {twin.place}")
        parts.append(part)
    _parts = parts


def parts_of(kind: str) -> dict[str, Part]:
    return {part.name: part for part in _parts if part.kind == kind}


def find_part(kind: str, name: str) -> Part:
    if name not in parts_of(kind):
        raise InputError(f"there is no {kind.replace('_', ' ')} {name}; is its plug-in missing?")
    return parts_of(kind)[name]


def chosen_parts(settings: Settings) -> list[Part]:
    """The parts that a run's settings name."""
    names = {kind: getattr(getattr(settings, block), key) for kind, (block, key) in KINDS.items()}
    return [find_part(kind, name) for kind, text in names.items() for name in text.split("+")]


def data_of(problem: object) -> str:
    """The kind of instances that a problem is posed on: cvrp or tsp."""
    part = parts_of("problem").get(str(problem))
    return str(inspect.getattr_static(part.target, "data") if part and part.plugin else problem)
