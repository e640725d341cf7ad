"""`seeds: {min, max}`: the numbers of seeds at which a study in rounds is judged."""

import math
from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from routelab.config.base import Count, Settings
from routelab.config.study import MAX_RUNS

FIRST_LOOK = 3
MAX_LOOKS = 24
GROWTH = 1.5  # from one look to the next

_Seeds = Annotated[Count, Field(ge=2, le=MAX_RUNS)]


class Rounds(Settings):
    min: _Seeds | None = None
    max: _Seeds | None = None
    looks: list[_Seeds] | None = Field(default=None, min_length=1, max_length=MAX_LOOKS)

    @property
    def seed_counts(self) -> tuple[int, ...]:
        if self.looks:
            return tuple(self.looks)
        assert self.max is not None
        looks = [self.min or FIRST_LOOK]
        # A look just short of the last would spend error and save few seeds.
        while (following := math.ceil(looks[-1] * GROWTH)) * 1.2 <= self.max:
            looks.append(following)
        return tuple(dict.fromkeys([*looks, self.max]))

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.looks:
            if any(later <= earlier for earlier, later in pairwise(self.looks)):
                raise ValueError(
                    f"looks: each must be above the one before, as in [3, 6, 12], not {self.looks}"
                )
            if self.min not in (None, self.looks[0]) or self.max not in (None, self.looks[-1]):
                raise ValueError(
                    "looks: they must run from min to max; change them, or set min and max to null"
                )
        elif self.max is None:
            raise ValueError("max: give the most seeds that an arm may take, as in {min: 3, max: 12}")
        elif self.max < (least := self.min or FIRST_LOOK):
            raise ValueError(f"max: {self.max} lies below the minimum of {least}; raise it, or lower min")
        return self
