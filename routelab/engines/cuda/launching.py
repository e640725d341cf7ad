"""Starts kernels, and holds everything about them that is a matter of tuning."""

import math
from typing import Any, NamedTuple

import torch
import triton

from routelab.engines.cuda.tiles import WORD_BITS
from routelab.errors import InputError

MIN_SIDE = 16  # of a matrix product in Triton
MAX_HEAD_WIDTH = 128  # wider heads overflow shared memory
PROGRAMS = 2048  # the gradient pass splits records until it has about this many
# tf32x3 keeps float32's accuracy with three passes through the tensor cores.
DOTS = {"float32": "tf32x3", "tf32": "tf32", "bfloat16": "tf32"}


class Tiling(NamedTuple):
    """Upper limits: small problems get smaller tiles."""

    rows: int  # trajectories or records
    actions: int
    channels: int  # at a time; in the attention kernels, the widest head that gets all `actions`
    warps: int
    stages: int


TILINGS = {
    "attend": Tiling(64, 64, 32, 4, 1),
    "choose": Tiling(16, 128, 32, 4, 2),
    "glimpse_gradients": Tiling(64, 32, 64, 4, 2),
    "logit_key_gradients": Tiling(32, 64, 64, 4, 2),
    "attention_gradients": Tiling(32, 128, 16, 4, 1),
}


def padded(size: int) -> int:
    return max(MIN_SIDE, int(triton.next_power_of_2(size)))


def tile_sizes(kernel: Any, rows: int, actions: int, heads: int, head: int) -> dict[str, int]:
    tiling = TILINGS[kernel.__name__]
    if "HEAD" in kernel.arg_names:  # wide heads leave room for fewer actions
        actions = min(actions, tiling.actions * tiling.channels // head)
    return {
        "ROWS": min(tiling.rows, padded(rows)),
        "TILE": max(WORD_BITS, min(tiling.actions, padded(actions))),
        "SPAN": math.gcd(tiling.channels, heads * head),
        "num_warps": tiling.warps,
        "num_stages": tiling.stages,
    }


def launch(kernel: Any, grid: tuple[int, ...], known: dict[str, Any]) -> None:
    """Gives the kernel those of the known values that it names. Tensors must be contiguous."""
    names = [*kernel.arg_names, *(name for name in known if name.startswith("num_"))]
    try:
        with torch.cuda.device_of(known[names[0]]):
            kernel[grid](**{name: known[name] for name in names})
    except triton.OutOfResources as error:
        raise InputError(
            f"engine: cuda needs more {error.name} than this GPU has ({error.required} against"
            f" {error.limit}); lower model.head_width, or choose plain"
        ) from error
