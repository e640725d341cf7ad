"""Reads and writes policies. Opening a file never runs code from it."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from routelab.config.parts import KINDS
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import ADJUSTABLE, ModelSettings, RunSettings
from routelab.errors import InputError
from routelab.evaluation.foreign import Weights, from_am, from_pomo
from routelab.evaluation.tensor_files import read_tensors, write_tensors
from routelab.policy.policy import Policy

FORMAT_VERSION = 2
# Where the weights of each part that a fine-tuning run may exchange stand.
_EXCHANGEABLE = {
    "features": "encoder.embedding.added.",
    "glimpse": "decoder.glimpse.",
    "logit_bias": "decoder.logit_bias.",
}


def save_policy(policy: Policy, path: Path) -> None:
    settings, registry = policy.settings.model_dump(exclude={"checkpoint"}), policy.settings.registry
    contents = {
        "routelab_policy": FORMAT_VERSION,
        "problem": policy.problem_name,
        "problem_options": policy.problem_options,
        "settings": settings,
        "plugin_parts": [
            (kind, name)
            for kind, name in _named_parts(policy.problem_name, settings)
            if registry.find(kind, name).plugin
        ],
        "weights": {
            name: weight.cpu() if isinstance(weight, torch.Tensor) else weight
            for name, weight in policy.state_dict().items()
        },
        "python": policy.python_state.changes(),
    }
    write_tensors(contents, path)


def load_policy(path: Path, registry: Registry = NO_PLUGINS) -> Policy:
    """A policy saved by routelab, AM, POMO or LCH-Regret, on the CPU. Its plug-ins start afresh."""
    registry = registry.reloaded()
    contents = read_tensors(path)
    try:
        problem, weights, architecture = _translate(contents, path, registry)
        settings = ModelSettings.model_validate(architecture, context=registry)
        build = partial(Policy, problem, settings, 0, contents.get("problem_options"))
        # First without storage, so that settings which the weights do not bear out cost no memory.
        if not registry.plugins:  # a plug-in may need real tensors
            with torch.device("meta"):
                build().load_state_dict(weights, assign=True)
        policy = build()
        policy.load_state_dict(weights)
        policy.python_state.restore(contents.get("python", {}))
    except KeyError as error:
        raise InputError(f"{path}: not a policy of routelab, AM, POMO or LCH-Regret: no {error}") from error
    except (ValidationError, RuntimeError, AttributeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: the weights do not make a CVRP or TSP policy: {cause}") from error
    if not all(weight.isfinite().all() for weight in weights.values() if isinstance(weight, torch.Tensor)):
        raise InputError(f"{path}: some weights are NaN or infinite")
    return policy.eval()


def _translate(
    contents: dict[str, Any], path: Path, registry: Registry
) -> tuple[str, Weights, dict[str, Any]]:
    if "routelab_policy" in contents:
        if contents["routelab_policy"] > FORMAT_VERSION:
            raise InputError(f"{path}: written by a newer routelab; upgrade to open it")
        _check_parts(contents, path, registry)
        return contents["problem"], contents["weights"], contents["settings"]
    given = contents.get("model_state_dict", contents.get("model", contents))
    if "init_embed.weight" in given:
        weights, architecture = from_am(given)
        architecture |= _am_arguments(path.with_name("args.json"))
    else:
        weights, architecture = from_pomo(given)
    return "cvrp" if "encoder.embedding.depot.weight" in weights else "tsp", weights, architecture


def _named_parts(problem: str, model: dict[str, Any]) -> list[tuple[str, str]]:
    chosen = ((kind, model[key]) for kind, (block, key) in KINDS.items() if block == "model" and key in model)
    return [("problem", problem), *((kind, name) for kind, text in chosen for name in text.split("+"))]


def _check_parts(contents: dict[str, Any], path: Path, registry: Registry) -> None:
    """A plug-in and a built-in part can share a name, and the one must not stand in for the other."""
    listed = contents.get("plugin_parts")  # format 1 has no list
    for kind, name in _named_parts(contents["problem"], contents["settings"]):
        part = registry.parts_of(kind).get(name)
        if part is None or ((kind, name) in (listed or ()) and not part.plugin):
            raise InputError(f"{path}: needs the plug-in that adds {name}; give it in `plugins:` or --plugin")
        if part.plugin and listed is not None and (kind, name) not in listed:
            raise InputError(
                f"{path}: has the built-in {name}, which {part.place} replaces; rename that part"
            )


def _am_arguments(path: Path) -> dict[str, Any]:
    """What AM's weights do not tell: an orienteering policy has the very shapes of a CVRP one."""
    if not path.exists():
        return {}
    try:
        arguments = json.loads(path.read_bytes())
        problem, clip = arguments.get("problem", "cvrp"), arguments.get("tanh_clipping", 10.0)
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a JSON object of AM's arguments: {error}") from error
    if problem not in ("cvrp", "tsp"):
        raise InputError(f"{path}: problem: the checkpoint solves {problem!r}, not the cvrp or the tsp")
    return {"logit_clip": clip}


def starting_policy(settings: RunSettings, seed: int) -> Policy:
    """A new policy, with the weights of `model.checkpoint` if that is set."""
    policy = Policy(settings.problem.name, settings.model, seed, settings.problem.options)
    if settings.model.checkpoint is None:
        return policy
    path = Path(settings.model.checkpoint)
    stored = load_policy(path, settings.registry)
    if stored.problem_name != settings.problem.name:
        raise InputError(
            f"{path}: a {stored.problem_name} policy, but problem.name is {settings.problem.name}"
        )
    for key, value in stored.settings.model_dump(exclude=ADJUSTABLE).items():
        if value != (wanted := getattr(settings.model, key)):
            raise InputError(f"{path}: its model.{key} is {value}, but the run asks for {wanted}")
    own, weights = policy.state_dict(), stored.state_dict()
    for key, prefix in _EXCHANGEABLE.items():
        if getattr(stored.settings, key) != getattr(settings.model, key):
            weights = {name: weight for name, weight in weights.items() if not name.startswith(prefix)}
    # Added features start without effect, so that the policy starts as good as it was.
    weights = {name: 0 * own[name] for name in own if name.startswith(_EXCHANGEABLE["features"])} | weights
    try:
        policy.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise InputError(f"{path}: {' '.join(str(error).split())[:300]}") from None
    policy.python_state.restore(stored.python_state.changes())
    return policy
