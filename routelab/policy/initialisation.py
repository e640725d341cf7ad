"""Starting values that depend on the seed and a parameter's name alone."""

import hashlib

import torch
from torch import nn


def initialise(network: nn.Module, seed: int, purpose: str) -> None:
    """Arms that share a parameter start it at the same value, whatever else they hold."""
    for module_name, module in network.named_modules():
        for name, parameter in module.named_parameters(prefix=module_name, recurse=False):
            if isinstance(module, nn.Linear):
                bound = module.in_features**-0.5
            elif name.endswith(("weight", "bias")):
                continue  # a norm starts as the identity
            else:
                bound = 1.0  # a learned embedding
            digest = hashlib.sha256(f"{seed}/{purpose}/{name}".encode()).digest()
            generator = torch.Generator().manual_seed(int.from_bytes(digest[:8]))
            nn.init.uniform_(parameter, -bound, bound, generator=generator)
