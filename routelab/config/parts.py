"""The parts that a run names, such as its baseline or its loss: built in, or from plug-ins."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pkgutil import resolve_name
from typing import Any

from routelab.config.base import Settings
from routelab.config.plugin_modules import Plugin

# Kind -> the block and the key that choose a part of it.
KINDS = {
    "problem": ("problem", "name"),
    "generator": ("problem", "distribution"),
    "policy": ("model", "policy"),
    "features": ("model", "features"),
    "encoder": ("model", "encoder"),
    "query_term": ("model", "query"),
    "glimpse": ("model", "glimpse"),
    "logit_bias": ("model", "logit_bias"),
    "baseline": ("train", "baseline"),
    "loss": ("train", "loss"),
    "optimiser": ("train", "optimiser"),
}

# The sixteen: open routes, backhauls, length limits and time windows, each with or without the others.
_SWITCHES = product(("", "tw"), ("", "l"), ("", "b"), ("", "o"))
VARIANTS = ["cvrp", *(f"{o}vrp{b}{limit}{tw}" for tw, limit, b, o in _SWITCHES if o or b or limit or tw)]

# Named rather than imported, so that reading a study needs no torch.
_BUILT_IN = {
    "problem": {
        "cvrp": "problems.cvrp.rules:Cvrp",
        "tsp": "problems.tsp.rules:Tsp",
        "op": "problems.op.rules:Op",
        "pctsp": "problems.pctsp.rules:Pctsp",
        "spctsp": "problems.pctsp.rules:Spctsp",
        "sdvrp": "problems.sdvrp.rules:Sdvrp",
        **dict.fromkeys([*VARIANTS[1:], "mtvrp"], "problems.vrp.rules:Vrp"),
    },
    "generator": {name: f"instances.generators:{name}" for name in ("uniform", "clustered", "mixed")},
    "policy": {"attention": "policy.policy:attention", "pointer": "policy.pointer:pointer"},
    "features": {name: f"policy.features:{name}" for name in ("plain", "geometric")},
    "encoder": {"attention": "policy.encoder:EncoderLayer", "prenorm": "policy.encoder:PrenormLayer"},
    "query_term": {
        "q1": "policy.queries:GraphMean",
        "q2": "policy.queries:FirstNode",
        "q_last": "policy.queries:LastNode",
    },
    "glimpse": {
        "attention": "policy.glimpses:Glimpse",
        "residual": "policy.glimpses:Residual",
        "mlp": "policy.glimpses:Mlp",
    },
    "logit_bias": {
        "none": "policy.logit_biases:LogitBias",
        "log_distance": "policy.logit_biases:LogDistance",
        "learned": "policy.logit_biases:Learned",
    },
    "baseline": {
        "pomo": "training.baselines:Pomo",
        "rollout": "training.baselines:GreedyRollout",
        "exponential": "training.baselines:Exponential",
        "critic": "training.baselines:Critic",
        "none": "training.baselines:Baseline",
    },
    "loss": {name: f"training.loss:{name.title()}" for name in ("reinforce", "preference", "leader")},
    "optimiser": {name: f"training.optimisers:{name}" for name in ("adam", "adamw", "muon", "soap")},
}

Options = dict[str, dict[str, Any]]  # a part's name -> its own settings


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

    @property
    def family(self) -> str | None:
        """The built-in part that this is, or is a subclass of."""
        if self.plugin is None:
            return self.name
        names = {f"routelab.{target}": name for name, target in _BUILT_IN[self.kind].items()}
        bases = (f"{base.__module__}:{base.__name__}" for base in getattr(self.target, "__mro__", ()))
        return next((names[base] for base in bases if base in names), None)

    def bound(self, options: Mapping[str, Mapping[str, Any]]) -> "partial[Any]":
        target = resolve_name(f"routelab.{self.target}") if isinstance(self.target, str) else self.target
        return partial(target, **(options.get(self.name, {}) if self.plugin else {}))


BUILT_IN_PARTS = [Part(kind, name, target) for kind, row in _BUILT_IN.items() for name, target in row.items()]
