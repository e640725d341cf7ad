"""How much memory a microbatch may take, and what running out looks like."""

import torch

from routelab.config.run import ModelSettings

CPU_MICROBATCH_BYTES = 2**30


def microbatch_bytes(device: torch.device) -> int:
    """From the card's size rather than its free memory, so that a run's arithmetic is repeatable."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 3
    return CPU_MICROBATCH_BYTES


def glimpse_floats(model: ModelSettings) -> int:
    """What a glimpse that does not fold keeps of one move, taken to be as much as the mlp's."""
    folds = model.registry.find("glimpse", model.glimpse).plugin is None and model.glimpse != "mlp"
    return 0 if folds else model.feed_forward + 8 * model.width


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator and CUDA's libraries raise a bare RuntimeError.
    signs = ("allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )
