"""Float32 lengths that err on the safe side, so that the float64 checker accepts whatever a mask allows."""

from torch import Tensor

ROUNDING = 4e-7  # above the error of one leg in the unit square, and the relative error of a few sums


def longer(lengths: Tensor) -> Tensor:
    """For a length or a time that has just grown by one leg."""
    return (lengths * (1 + ROUNDING)).add_(ROUNDING)


def shorter(limits: Tensor) -> Tensor:
    """For a limit, before legs are taken from it."""
    return (limits * (1 - ROUNDING)).sub_(2.5 * ROUNDING)
