"""The papers' configurations, as defaults for a run."""

from collections.abc import Mapping
from typing import Any

from routelab.config.base import merge
from routelab.config.run import RunSettings, default_capacity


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
    return {"model": {"query": "q2+q_last" if problem == "tsp" else "q_last"}}


def resolve_run(given: Mapping[str, Any]) -> RunSettings:
    """Lay the given keys over their preset, and spell out the defaults that depend on other keys.

    Raises pydantic's ValidationError.
    """
    problem = given.get("problem")
    problem_name = problem.get("name") if isinstance(problem, Mapping) else None
    run = RunSettings.model_validate(merge(preset_defaults(given.get("preset"), problem_name), given))
    derived: dict[str, Any] = {"train": {"trajectories": run.trajectories}}
    if run.problem.name == "cvrp" and run.problem.capacity is None:
        derived["problem"] = {"capacity": default_capacity(run.problem.size)}
    return RunSettings.model_validate(merge(run.model_dump(), derived))
