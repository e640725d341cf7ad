"""Recognises running out of memory, on any device."""

import torch


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator and CUDA's libraries raise a bare RuntimeError.
    signs = ("allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )
