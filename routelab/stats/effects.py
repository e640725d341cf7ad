"""The main effects and two-way interactions of a grid, as weighted sums of its arms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Contrast:
    """One factor's level against its first, or how much one such change alters another."""

    levels: dict[str, str]  # one entry for a main effect, two for an interaction
    weights: NDArray[np.float64]  # (arm,)

    def per_seed(self, results: NDArray[np.float64]) -> NDArray[np.float64]:
        """(arm, seed) to (seed,). A missing result spoils only the contrasts that use its arm."""
        used = self.weights != 0
        # Centring makes arms with equal results cancel exactly, whatever the weights' rounding.
        return np.asarray(self.weights[used] @ (results[used] - results[used][0]))


def contrasts(factors: Mapping[str, Sequence[str]], arms: Sequence[Mapping[str, str]]) -> Iterator[Contrast]:
    """Every main effect, then every interaction, each averaged over the other factors.

    `arms` gives each arm's levels. A grid with cells left out has no such averages, and yields nothing.
    """
    if len(arms) != math.prod(map(len, factors.values())):
        return
    signs = {
        (factor, level): np.array([(arm[factor] == level) - (arm[factor] == levels[0]) for arm in arms])
        for factor, levels in factors.items()
        for level in levels[1:]
    }
    for names in (*combinations(factors, 1), *combinations(factors, 2)):
        averaged_over = math.prod(len(levels) for factor, levels in factors.items() if factor not in names)
        for chosen in product(*(factors[name][1:] for name in names)):
            changes = dict(zip(names, chosen, strict=True))
            weights = np.prod([signs[change] for change in changes.items()], axis=0) / averaged_over
            yield Contrast(changes, weights)
