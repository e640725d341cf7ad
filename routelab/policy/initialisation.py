"""Starting values that depend on the seed and a parameter's name alone."""

import hashlib
from typing import Any

import torch
from torch import nn

from routelab.config.parts import Options, Part

_OWN_VALUES = "has_own_starting_values"


def derived_seed(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8])


def build_part(part: Part, options: Options, seed: int, place: str, *arguments: Any) -> Any:
    """A plug-in starts its parameters as it likes, from random numbers that depend on seed and place."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derived_seed(seed, f"{place}/{part.name}"))
        built = part.bound(options)(*arguments)
    for module in built if isinstance(built, tuple) else [built]:
        setattr(module, _OWN_VALUES, part.plugin is not None)
    return built


def initialise(module: nn.Module, seed: int, purpose: str, prefix: str = "") -> None:
    """Arms that share a parameter start it at the same value, whatever else they hold."""
    for name, parameter in module.named_parameters(recurse=False):
        if isinstance(module, nn.Linear):
            bound = module.in_features**-0.5
        elif isinstance(module, nn.RNNBase | nn.RNNCellBase):
            bound = module.hidden_size**-0.5
        elif name in ("weight", "bias"):
            continue  # a norm starts as the identity
        else:
            bound = 1.0  # a learned embedding
        generator = torch.Generator().manual_seed(derived_seed(seed, f"{purpose}/{prefix}{name}"))
        nn.init.uniform_(parameter, -bound, bound, generator=generator)
    for name, child in module.named_children():
        if not getattr(child, _OWN_VALUES, False):
            initialise(child, seed, purpose, f"{prefix}{name}.")
