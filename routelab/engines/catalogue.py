"""Engines by name."""

from importlib.util import find_spec

import torch

from routelab.config.registry import NO_PLUGINS, Registry
from routelab.engines.base import Engine
from routelab.engines.fusing import can_fold, is_stock_decoder
from routelab.engines.plain import PlainDecoding, PlainEngine
from routelab.errors import InputError
from routelab.policy.policy import Policy

DEVICE_TYPES = {"cpu": "cpu", "cuda": "cuda"}  # where each fast engine runs


def check_available(name: str, device: torch.device) -> None:
    if not torch.cuda.is_available():
        if DEVICE_TYPES.get(name) == "cuda":
            raise InputError("engine: cuda needs a GPU, and PyTorch finds none here; choose auto")
        if device.type == "cuda":
            raise InputError(f"device: {device} is a GPU, and PyTorch finds none here")


def engine_for(policy: Policy, name: str, precision: str = "float32") -> Engine:
    """`plain` for a decoder that the kernels cannot stand in for, whatever the name."""
    name = name if is_stock_decoder(policy.decoder) else "plain"
    engine = make_engine(name, policy.device, precision, policy.settings.registry)
    return engine if can_fold(policy.decoder) else PlainDecoding(engine)


def make_engine(
    name: str, device: torch.device, precision: str = "float32", registry: Registry = NO_PLUGINS
) -> Engine:
    if name == "auto":  # on a GPU, only a check can make it cuda: see training/engine_check.py
        name = "cpu" if device.type == "cpu" else "plain"
    check_available(name, device)
    if name == "plain":
        return PlainEngine(precision)
    if DEVICE_TYPES.get(name) != device.type:
        raise InputError(f"engine: {name} cannot run on the device {device}; choose auto or plain")
    # Imported here because loading the kernels takes a second.
    if name == "cpu":
        from routelab.engines.cpu.engine import CpuEngine

        return CpuEngine(precision)
    if find_spec("triton") is None or (
        device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    ):
        raise InputError(
            "engine: cuda needs Triton and a GPU of compute capability 8.0 or more; choose plain"
        )
    from routelab.engines.cuda.engine import CudaEngine

    return CudaEngine(precision, registry)
