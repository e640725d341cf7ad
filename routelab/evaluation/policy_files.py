"""Reads and writes policies. Opening a file never runs code from it."""

import json
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import ADJUSTABLE, ModelSettings, RunSettings
from routelab.errors import InputError
from routelab.evaluation.foreign import Weights, from_am, from_pomo
from routelab.files import replacing
from routelab.instances.unpickling import verify_checksums
from routelab.policy.policy import Policy

FORMAT_VERSION = 1


def write_tensors(contents: dict[str, Any], path: Path) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(contents, file)


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        verify_checksums(path)
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: not a checkpoint of tensors and plain values alone, and opening anything else could"
            " run code. If it is yours, save its weights without the Python objects"
        ) from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # torch reports damage through many exception types
        raise InputError(f"{path}: truncated, damaged or not a PyTorch checkpoint") from error
    if not isinstance(contents, dict):
        raise InputError(f"{path}: holds a {type(contents).__name__}, not a checkpoint")
    return contents


def save_policy(policy: Policy, path: Path) -> None:
    contents = {
        "routelab_policy": FORMAT_VERSION,
        "problem": policy.problem_name,
        "problem_options": policy.problem_options,
        "settings": policy.settings.model_dump(exclude={"checkpoint"}),
        "weights": policy.state_dict(),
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
    except KeyError as error:
        raise InputError(f"{path}: not a policy of routelab, AM, POMO or LCH-Regret: no {error}") from error
    except (ValidationError, RuntimeError, AttributeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: the weights do not make a CVRP or TSP policy: {cause}") from error
    if not all(weight.isfinite().all() for weight in weights.values()):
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


def _check_parts(contents: dict[str, Any], path: Path, registry: Registry) -> None:
    model = contents["settings"]
    parts = [("problem", contents["problem"]), ("policy", model["policy"]), ("encoder", model["encoder"])]
    for kind, name in parts + [("query_term", term) for term in model["query"].split("+")]:
        if name not in registry.parts_of(kind):
            raise InputError(f"{path}: needs the plug-in that adds {name}; give it in `plugins:` or --plugin")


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
    policy.load_state_dict(stored.state_dict(), strict=False)
    return policy
