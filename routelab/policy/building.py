"""Builds the parts of a network, so that a plug-in starts like the control where the two are alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from routelab.config.parts import BUILT_IN_PARTS, Options, Part
from routelab.policy.initialisation import STARTED, derived_seed, initialise

# Set on a plug-in's part that took starting values from a built-in one.
SHARES_VALUES = "_shares_starting_values"


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derived_seed(seed, purpose))
        yield


def build_part(
    part: Part, options: Options, seed: int, place: str, prefixes: Sequence[str], *arguments: Any
) -> Any:
    """A part's module, or its tuple of modules, with starting values. Each has a prefix, as in `initialise`.

    A plug-in's parameter starts like a built-in part's of the same name and shape, unless the plug-in has
    set it. The others keep what the plug-in gave them, from random numbers that follow from seed and place.
    """
    if part.plugin is None:
        with seeded(seed, place):
            built = part.bound(options)(*arguments)
        for module, prefix in zip(_modules(built), prefixes, strict=True):
            initialise(module, seed, prefix)
    else:
        with seeded(seed, f"{place}/{part.name}"), _Construction() as construction:
            built = part.bound(options)(*arguments)
        for relative in _relatives(part):
            twin = build_part(relative, {}, seed, place, prefixes, *arguments)
            for module, other in zip(_modules(built), _modules(twin), strict=True):
                construction.share(module, dict(other.named_parameters()))
    for module in _modules(built):
        setattr(module, STARTED, True)
    return built


def _modules(built: Any) -> tuple[nn.Module, ...]:
    return built if isinstance(built, tuple) else (built,)


def _relatives(part: Part) -> list[Part]:
    """The built-in parts that a plug-in may share parameters with. A bare `weight` needs a subclass."""
    by_names = part.kind in ("policy", "encoder") and part.family is None
    return [
        other
        for other in BUILT_IN_PARTS
        if other.kind == part.kind and (by_names or other.name == part.family)
    ]


class _Construction:
    """Watches a part being built: each parameter's default values, and where each module was put first."""

    def __init__(self) -> None:
        self._defaults: dict[nn.Parameter, Tensor] = {}
        self._places: dict[nn.Module, tuple[nn.Module, str]] = {}

    def __enter__(self) -> "_Construction":
        self._hooks = [
            register_module_parameter_registration_hook(self._note_parameter),
            register_module_module_registration_hook(self._note_place),
        ]
        return self

    def __exit__(self, *error: object) -> None:
        for hook in self._hooks:
            hook.remove()

    def _note_place(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        self._places.setdefault(child, (parent, name))

    def _note_parameter(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        if isinstance(module, nn.Linear | nn.RNNBase | nn.RNNCellBase):
            # torch's layers register their parameters empty, and fill them next.
            def reset_and_note() -> None:
                del vars(module)["reset_parameters"]
                module.reset_parameters()
                self._defaults |= {own: own.detach().clone() for own in module.parameters(recurse=False)}

            vars(module)["reset_parameters"] = reset_and_note
        elif name not in ("weight", "bias") and not parameter.any():  # an embedding that awaits its values
            self._defaults[parameter] = parameter.detach().clone()

    @torch.no_grad()
    def share(self, root: nn.Module, values: dict[str, nn.Parameter]) -> None:
        """Give each of these values to the first parameter that bears its name and still has its defaults."""
        for path, module in root.named_modules():
            vars(module).pop("reset_parameters", None)
            for own, parameter in module.named_parameters(recurse=False):
                if parameter not in self._defaults or not parameter.equal(self._defaults[parameter]):
                    continue
                # A module that the plug-in has wrapped is known by its first place, or by its name's end.
                names = [*_endings([*path.split("."), own]), *_endings([*self._first_path(module), own])]
                for name in names:
                    if name in values and values[name].shape == parameter.shape:
                        parameter.copy_(values.pop(name))
                        setattr(root, SHARES_VALUES, True)
                        break

    def _first_path(self, module: nn.Module) -> list[str]:
        path: list[str] = []
        while module in self._places and len(path) < len(self._places):
            module, name = self._places[module]
            path.insert(0, name)
        return path


def _endings(path: list[str]) -> list[str]:
    return [".".join(path[start:]) for start in range(len(path))]
