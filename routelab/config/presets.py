"""The papers' configurations and our own, as defaults for a run."""

from collections.abc import Mapping
from typing import Any

from routelab.config.base import merge
from routelab.config.parts import KINDS
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import ProblemSettings, RunSettings, default_capacity
from routelab.config.schema import run_schema

# Our own recipes. reports/presets has how they were found.
_QUICK_TRAINING = {
    "loss": "preference",
    "preference_alpha": 0.07,
    "optimiser": "soap",
    "weight_decay": 0.01,
    "schedule": "wsd",
    "cooldown": 0.25,
    "clip_ratio": 1.5,
    "batch_size": 32,
    "start_size": 20,
}
_COMPACT_NETWORK = {
    "width": 64,
    "head_width": 8,
    "layers": 4,
    "feed_forward": 128,
    "norm": "none",
    "features": "geometric",
    "local_attention": True,
    "glimpse": "residual",
    "logit_bias": "learned",
    "output_scale": 0.1,
}
_RELD_NETWORK = {"norm": "none", "glimpse": "mlp", "logit_bias": "log_distance", "logit_clip": 50.0}
_ON_TOP_OF_POMO: dict[str, dict[str, Any]] = {
    "reld": {"model": _RELD_NETWORK | {"first_move": "chosen"}},
    "fast": {"model": {"output_scale": 0.1}, "train": _QUICK_TRAINING | {"lr": 1.7e-3, "trajectories": 48}},
    "compact": {"model": _COMPACT_NETWORK, "train": _QUICK_TRAINING | {"lr": 5e-3, "trajectories": 24}},
}


def preset_defaults(preset: object, has_depot: bool) -> dict[str, Any]:
    """What a preset changes in the settings classes' own defaults, which are POMO's on a CVRP."""
    if preset == "am":
        model = {
            "query": "q1+q_last" if has_depot else "q1+q2+q_last",
            "layers": 3,
            "norm": "batch",
            "attention_bias": False,
            "logit_keys": "projection",
            "first_move": "chosen",
        }
        train = {"baseline": "rollout", "batch_size": 512, "weight_decay": 0.0, "clip_norm": 1.0}
        return {"model": model, "train": train}
    if preset == "regret":
        return {"model": {"query": "q2+q_last", "regret": True}}
    pomo = {"model": {"query": "q_last" if has_depot else "q2+q_last"}}
    return merge(pomo, _ON_TOP_OF_POMO.get(str(preset), {}))


def resolve_run(given: Mapping[str, Any], registry: Registry = NO_PLUGINS) -> RunSettings:
    """Lay the given keys over their preset, and spell out the defaults that depend on other keys.

    Raises pydantic's ValidationError.
    """
    problem = given.get("problem")
    name = str(problem.get("name")) if isinstance(problem, Mapping) else ""
    definition = registry.definition(name if name in registry.parts_of("problem") else ProblemSettings().name)
    defaults = preset_defaults(given.get("preset"), bool(definition.depots))
    if definition.hidden:  # it is scored on one tour, whose first move should be the policy's own
        defaults = merge(defaults, {"model": {"first_move": "chosen"}, "validation": {"decode": "greedy"}})
    run = run_schema(registry).model_validate(merge(defaults, given), context=registry)
    resolved, chosen = run.model_dump(), {part.name for part in run.parts if part.plugin}
    # The options of a part that this run does not use must not tell it from an otherwise equal run.
    for block in (resolved[name] for name, _ in KINDS.values()):
        block["options"] = {name: own for name, own in block["options"].items() if name in chosen}
    resolved["train"]["trajectories"] = run.trajectories
    if (
        "capacity" in definition.settings
        and run.problem.capacity is None
        and isinstance(run.problem.size, int)
    ):
        resolved["problem"]["capacity"] = default_capacity(run.problem.size)
    return RunSettings.model_validate(resolved, context=registry)
