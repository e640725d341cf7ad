"""Engines by name."""

import torch

from routelab.engines.base import Engine
from routelab.engines.plain import PlainEngine
from routelab.errors import InputError


def make_engine(name: str, device: torch.device, precision: str = "float32") -> Engine:
    if name == "auto":
        name = "cpu" if device.type == "cpu" else "plain"
    if name == "plain":
        return PlainEngine(precision)
    if name != device.type:
        raise InputError(f"engine: {name} cannot run on the device {device}; choose auto or plain")
    # Imported here because loading the kernels takes a second.
    from routelab.engines.cpu.engine import CpuEngine

    return CpuEngine(precision)
