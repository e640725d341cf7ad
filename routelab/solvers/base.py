"""What a problem hands over to get a reference tour."""

from abc import ABC, abstractmethod
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

MAX_ITERATIONS = 20_000


class ReferenceTour(NamedTuple):
    nodes: list[int]  # as the problem's checker takes them
    optimal: bool = False  # True only if that is proven


class ReferenceModel(ABC):
    """One instance, in the form that a solver takes."""

    @property
    @abstractmethod
    def solver(self) -> str:
        """Its name and release, such as "PyVRP 0.14.1". Scores cite it, and the cache keeps solvers apart."""

    @abstractmethod
    def solve(self, iterations: int) -> ReferenceTour:
        """The tour must depend on the model and the iterations alone: use a seed and no time limit."""

    def iterations(self, wanted: int | None) -> int:
        """The effort to spend, given a test's `reference_iterations`."""
        return wanted or 1


@cache
def release(package: str) -> str:
    return f"{package} {version(package)}"
