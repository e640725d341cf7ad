"""How much memory a piece of a batch may take, and what running out looks like."""

import torch

CPU_PIECE_BYTES = 2**30


def piece_bytes(device: torch.device) -> int:
    """From the card's size rather than its free memory, so that a run's arithmetic is repeatable."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 3
    return CPU_PIECE_BYTES


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator and CUDA's libraries raise a bare RuntimeError.
    signs = ("allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )
