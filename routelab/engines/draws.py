"""Random numbers that depend only on (seed, instance, trajectory, move).

So batches, microbatches, workers, engines and devices all sample the same tours.
"""

import hashlib

import torch
from torch import Tensor

_BLOCK = 16  # moves drawn at once
_LOW_BITS = 2**32 - 1


def _scramble(value: Tensor) -> Tensor:
    """A bijection on 32 bits, held in int64 so that no product overflows."""
    for multiplier in (0x45D9F3B, 0x2C1B3C6D):
        value = ((value ^ (value >> 16)) * multiplier) & _LOW_BITS
    return value ^ (value >> 16)


def instance_keys(seed: int, purpose: str, instances: range) -> Tensor:
    """(instance, 2), on the host."""
    digests = (hashlib.blake2b(f"{seed}/{purpose}/{i}".encode(), digest_size=8).digest() for i in instances)
    return torch.tensor([divmod(int.from_bytes(digest), 2**32) for digest in digests])


class KeyedDraws:
    """Works on the keys' device alone, so a CUDA graph can replay it with other keys."""

    def __init__(self, keys: Tensor, trajectories: range) -> None:
        high, low = keys.T[..., None]
        trajectory = torch.arange(trajectories.start, trajectories.stop, device=keys.device)
        self._streams = _scramble(_scramble(trajectory ^ low) ^ high)
        self._block = -1

    def between(self, start: int, stop: int) -> Tensor:
        """(move, instance, trajectory) float32, uniform between 0 and 1."""
        moves = torch.arange(start, stop, device=self._streams.device)
        bits = _scramble(self._streams ^ _scramble(moves + 1)[:, None, None])
        return ((bits >> 9) + 0.5) * 2.0**-23

    def __call__(self, move: int) -> Tensor:
        block, offset = divmod(move, _BLOCK)
        if block != self._block:
            self._block, self._values = block, self.between(block * _BLOCK, (block + 1) * _BLOCK)
        return self._values[offset]


class Draws(KeyedDraws):
    def __init__(self, seed: int, purpose: str, instances: range, trajectories: range, device: torch.device):
        super().__init__(instance_keys(seed, purpose, instances).to(device), trajectories)
