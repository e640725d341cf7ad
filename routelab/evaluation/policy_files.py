"""Reads and writes policies. Opening a file never runs code from it."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from routelab.config.parts import KINDS
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import ADJUSTABLE, ModelSettings, RunSettings
from routelab.errors import InputError
from routelab.evaluation.foreign import Translation, checked_assumptions, translate, unfit_weights
from routelab.evaluation.tensor_files import read_checkpoint, write_tensors
from routelab.instances.unpickling import attributes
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


def load_policy(
    path: Path,
    registry: Registry = NO_PLUGINS,
    assume: Mapping[str, object] | None = None,
    notify: Callable[[str], object] | None = None,
) -> Policy:
    """A policy saved by routelab or another tool, on the CPU. Its plug-ins start afresh.

    `assume` says what the file does not tell. `notify` hears of what was assumed without being said.
    """
    assume = checked_assumptions(assume or {})
    policy, assumed = _open_policy(path, registry, assume)
    found = policy.settings.model_dump() | {"problem": policy.problem_name}
    for key, value in assume.items():
        if found[key] != value:
            raise InputError(f"{path}: the file shows that its {key} is {found[key]}, not {value}")
    if notify and (unsaid := [key for key in assumed if key not in assume]):
        notify(_assumptions(path, unsaid, found))
    return policy


def _assumptions(path: Path, keys: list[str], values: Mapping[str, object]) -> str:
    return (
        f"{path}: assumed {', '.join(f'{key}={values[key]}' for key in keys)}, which the file does not tell"
    )


def _open_policy(path: Path, registry: Registry, assume: Mapping[str, Any]) -> tuple[Policy, list[str]]:
    """The policy, and the keys that had to be assumed."""
    registry = registry.reloaded()
    checkpoint = read_checkpoint(path)
    contents = attributes(checkpoint) if "routelab_policy" in attributes(checkpoint) else {}
    tool = "routelab"
    try:
        tool, problem, weights, architecture, assumed = (
            _own(contents, path, registry) if contents else translate(checkpoint, path, assume)
        )
        settings = ModelSettings.model_validate(architecture, context=registry)
        build = partial(Policy, problem, settings, 0, contents.get("problem_options"))
        # First without storage, so that settings which the weights do not bear out cost no memory.
        if not registry.plugins:  # a plug-in may need real tensors
            with torch.device("meta"):
                build().load_state_dict(weights, assign=True)
        policy = build()
        policy.load_state_dict(weights)
        policy.python_state.restore(contents.get("python", {}))
    except (KeyError, ValidationError, RuntimeError, AttributeError, TypeError, ValueError) as error:
        raise unfit_weights(path, tool, error) from error
    if not all(weight.isfinite().all() for weight in weights.values() if isinstance(weight, torch.Tensor)):
        raise InputError(f"{path}: some weights are NaN or infinite")
    return policy.eval(), assumed


def _own(contents: dict[str, Any], path: Path, registry: Registry) -> Translation:
    if contents["routelab_policy"] > FORMAT_VERSION:
        raise InputError(f"{path}: written by a newer routelab; upgrade to open it")
    _check_parts(contents, path, registry)
    return Translation("routelab", contents["problem"], contents["weights"], contents["settings"], [])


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


def starting_policy(
    settings: RunSettings, seed: int, notify: Callable[[str], object] | None = None
) -> Policy:
    """A new policy, with the weights of `model.checkpoint` if that is set."""
    policy = Policy(settings.problem.name, settings.model, seed, settings.problem.options)
    if settings.model.checkpoint is None:
        return policy
    path = Path(settings.model.checkpoint)
    said = settings.model.model_dump() | {"problem": settings.problem.name}
    stored, assumed = _open_policy(path, settings.registry, said)
    if notify and assumed:
        notify(_assumptions(path, assumed, said))
    if not settings.registry.share_rules(stored.problem_name, settings.problem.name):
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
