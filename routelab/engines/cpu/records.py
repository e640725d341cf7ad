"""What the sampling pass leaves of each move, so that the gradient pass repeats none of its products.

A record is a list of vectors: a header, each group's attention top and scale, the glimpse, and
d_logits: the derivatives of the chosen log-probability by each action's pre-tanh logit.
A move with only one allowed action has no gradient, and no record.
"""

import math
from typing import Any

from routelab.engines.cpu.compiling import helper
from routelab.engines.cpu.vectors import LANES

ROW, EXTRA_ROW, EXTRA_WEIGHTS = range(3)  # the header's numbers: the move's QueryIndex
BARRED = math.inf  # in d_logits


@helper
def offsets(scalars: int, groups: int, channels: int) -> Any:
    """Where the tops, the scales, the glimpse and d_logits start."""
    header = -(-(EXTRA_WEIGHTS + scalars) // LANES)
    return header, header + groups, header + 2 * groups, header + 2 * groups + channels
