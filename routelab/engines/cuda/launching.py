"""Starts kernels, and holds everything about them that is a matter of tuning."""

import math
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from routelab.engines.cuda.tiles import WORD_BITS
from routelab.errors import InputError

MIN_SIDE = 16  # of a matrix product in Triton
MAX_HEAD_WIDTH = 128  # wider heads overflow shared memory


class Tiling(NamedTuple):
    """Upper limits: small problems get smaller tiles."""

    rows: int  # trajectories, records or nodes
    columns: int  # actions, keys or units
    channels: int  # at a time; in the attention kernels, the widest head that gets all `columns`
    warps: int
    stages: int
    programs: int = 0  # the gradient pass splits the records until it has about this many

    def arguments(self) -> dict[str, int]:
        sizes = {"ROWS": self.rows, "TILE": self.columns, "SPAN": self.channels, "programs": self.programs}
        return sizes | {"num_warps": self.warps, "num_stages": self.stages}


# For operands of one part and of two.
TILINGS = {
    "attend": (Tiling(64, 128, 16, 4, 1), Tiling(64, 128, 16, 4, 1)),
    "choose": (Tiling(32, 128, 128, 4, 1), Tiling(32, 128, 64, 4, 2)),
    "pointer_gradients": (Tiling(64, 128, 128, 8, 1, 512), Tiling(32, 128, 64, 4, 2, 1024)),
    "attention_gradients": (Tiling(64, 128, 16, 4, 1, 2048), Tiling(64, 128, 16, 4, 1, 2048)),
    "self_attend": (Tiling(64, 128, 16, 4, 1), Tiling(64, 128, 16, 4, 1)),
    "self_attention_gradients": (Tiling(64, 128, 16, 4, 1), Tiling(64, 128, 16, 4, 1)),
    "linear": (Tiling(64, 64, 64, 4, 2), Tiling(64, 64, 32, 4, 3)),
    "linear_gradients": (Tiling(64, 64, 64, 4, 2), Tiling(64, 64, 32, 4, 3)),
}


def tiling(kernel: Any, parts: int) -> Tiling:
    return TILINGS[kernel.__name__][parts - 1]


def padded(size: int) -> int:
    return max(MIN_SIDE, int(triton.next_power_of_2(size)))


def tile_sizes(kernel: Any, rows: int, columns: int, known: dict[str, Any]) -> dict[str, int]:
    largest = tiling(kernel, known["PARTS"])
    tile = min(largest.columns, padded(columns))
    if "HEAD" in kernel.arg_names:  # wide heads leave room for fewer columns
        tile = min(tile, largest.columns * largest.channels // known["HEAD"])
    fitted = largest._replace(
        rows=min(largest.rows, padded(rows)),
        columns=max(WORD_BITS, tile),
        channels=math.gcd(largest.channels, known["HEADS"] * known["HEAD"]),
    )
    return fitted.arguments() | {"ONE_TILE": columns <= fitted.columns}


def tile_sums(like: Tensor, one_tile: bool) -> Tensor:
    """Room for a result that one tile of columns stores, and several add to."""
    return torch.empty_like(like) if one_tile else torch.zeros_like(like, dtype=torch.float32)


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
