"""The papers' configurations and our own, as defaults for a run."""

from collections.abc import Mapping
from typing import Any

from routelab.config.base import merge
from routelab.config.parts import KINDS
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import RunSettings, default_capacity
from routelab.config.schema import run_schema

_QUICK = {"loss": "preference", "optimiser": "soap", "schedule": "linear", "warmup": 0.02, "clip_ratio": 1.5}
_FAST = {"model": {"output_scale": 0.1}, "train": _QUICK | {"lr": 1e-3}}
_COMPACT = {
    "model": {
        "width": 64,
        "head_width": 8,
        "layers": 3,
        "feed_forward": 256,
        "norm": "none",
        "output_scale": 0.1,
        "features": "geometric",
        "glimpse": "residual",
        "logit_bias": "learned",
    },
    "train": _QUICK | {"lr": 6e-3, "batch_size": 32, "preference_alpha": 0.1},
}


def preset_defaults(preset: object, problem: object) -> dict[str, Any]:
    """What a preset changes in the settings classes' own defaults, which are POMO's on a CVRP."""
    if preset == "am":
        model = {
            "query": "q1+q2+q_last" if problem == "tsp" else "q1+q_last",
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
    pomo = {"model": {"query": "q2+q_last" if problem == "tsp" else "q_last"}}
    if preset == "reld":
        model = {"norm": "none", "glimpse": "mlp", "logit_bias": "log_distance", "logit_clip": 50.0}
        return merge(pomo, {"model": model | {"first_move": "chosen"}})
    if preset in ("fast", "compact"):
        return merge(pomo, _FAST if preset == "fast" else _COMPACT)
    return pomo


def resolve_run(given: Mapping[str, Any], registry: Registry = NO_PLUGINS) -> RunSettings:
    """Lay the given keys over their preset, and spell out the defaults that depend on other keys.

    Raises pydantic's ValidationError.
    """
    problem = given.get("problem")
    problem_name = problem.get("name") if isinstance(problem, Mapping) else None
    run = run_schema(registry).model_validate(
        merge(preset_defaults(given.get("preset"), registry.data_of(problem_name)), given), context=registry
    )
    resolved, chosen = run.model_dump(), {part.name for part in run.parts}
    # The options of a part that this run does not use must not tell it from an otherwise equal run.
    for block in (resolved[name] for name, _ in KINDS.values()):
        block["options"] = {name: own for name, own in block["options"].items() if name in chosen}
    resolved["train"]["trajectories"] = run.trajectories
    if run.problem.data == "cvrp" and run.problem.capacity is None and isinstance(run.problem.size, int):
        resolved["problem"]["capacity"] = default_capacity(run.problem.size)
    return RunSettings.model_validate(resolved, context=registry)
