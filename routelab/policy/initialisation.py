"""Starting values that depend on the seed and a parameter's name alone."""

import hashlib

import torch
from torch import nn

# Set on a part that `build_part` has started, so that the network around it leaves it alone.
STARTED = "_has_starting_values"


def derived_seed(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8])


def scaled_linear(inputs: int, outputs: int, start_scale: float, *, bias: bool = True) -> nn.Linear:
    """A linear layer that `initialise` starts at this multiple of the usual size."""
    layer = nn.Linear(inputs, outputs, bias)
    vars(layer)["start_scale"] = start_scale
    return layer


def initialise(module: nn.Module, seed: int, prefix: str) -> None:
    """Arms that share a parameter start it at the same value, whatever else they hold.

    `prefix` leads the parameters' names, as in "policy/decoder.".
    """
    for name, parameter in module.named_parameters(recurse=False):
        if isinstance(module, nn.Linear):
            bound = module.in_features**-0.5 * getattr(module, "start_scale", 1.0)
        elif isinstance(module, nn.RNNBase | nn.RNNCellBase):
            bound = module.hidden_size**-0.5
        elif name in ("weight", "bias"):
            continue  # the module has set it, as a norm starts as the identity
        else:
            bound = 1.0  # a learned embedding
        generator = torch.Generator().manual_seed(derived_seed(seed, prefix + name))
        nn.init.uniform_(parameter, -bound, bound, generator=generator)
    for name, child in module.named_children():
        if not getattr(child, STARTED, False):
            initialise(child, seed, f"{prefix}{name}.")
