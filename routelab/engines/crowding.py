"""A GPU whose memory other processes hold. That is no fault of a run, which waits for room."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

import torch

from routelab.engines.gpus import FULL_BYTES
from routelab.engines.memory import is_out_of_memory
from routelab.errors import CrowdedGpuError
from routelab.isolation import first_line

T = TypeVar("T")

CONTEXT_BYTES = 2**30  # an allowance for CUDA's own state in each process, which torch does not count
CROWDED = 0.2  # share of a card; a desktop and idle workers hold less
POLL_SECONDS = 2.0
LONGEST_WAIT_SECONDS = 300.0  # others may have made room just before the wait, as when two runs fail at once


def card_memory(device: str) -> tuple[int, int]:
    """The bytes that other processes hold, and the card's size."""
    total = int(torch.cuda.get_device_properties(device).total_memory)
    try:
        free = torch.cuda.mem_get_info(device)[0]
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return total, total  # not even CUDA's own state fits
    return max(0, total - free - torch.cuda.memory_reserved(device) - CONTEXT_BYTES), total


def release_memory() -> None:
    gc.collect()
    with suppress(RuntimeError):  # it would hide the error that broke CUDA
        torch.cuda.empty_cache()


def lasting_error(device: str) -> str | None:
    """The error, such as an illegal address, after which this process cannot use CUDA any more."""
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        return None if is_out_of_memory(error) else first_line(error)
    return None


@contextmanager
def on_card(device: str) -> Iterator[None]:
    """Makes the card the current one. If it is crowded, running out of memory is a CrowdedGpuError."""
    try:
        with torch.cuda.device(device) if device.startswith("cuda:") else nullcontext():
            yield
    except Exception as error:
        if device != "cpu" and any(is_out_of_memory(cause) for cause in (error, error.__cause__) if cause):
            held, total = card_memory(device)
            if held > CROWDED * total:
                raise CrowdedGpuError(
                    f"other processes hold too much of the GPU's {total / 1e9:.0f} GB"
                ) from error
        raise


def with_room(
    work: Callable[[], T],
    device: str,
    notice: Callable[[str], None],
    should_stop: Callable[[], bool] = lambda: False,
) -> T | None:
    """Repeats the work whenever a card that was too crowded for it has more room. None if it is stopped."""
    while True:
        try:
            with on_card(device):
                return work()
        except CrowdedGpuError as error:
            notice(f"waiting for room: {error}")
        if not wait_for_room(device, should_stop):
            return None


def wait_for_room(device: str, should_stop: Callable[[], bool] = lambda: False) -> bool:
    """Until other processes hold clearly less than now, or it is time to try anyway. False if stopped."""
    release_memory()
    before, total = card_memory(device)
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while not should_stop():
        time.sleep(POLL_SECONDS)
        if card_memory(device)[0] <= max(CROWDED * total, before - FULL_BYTES) or time.monotonic() > deadline:
            return True
    return False
