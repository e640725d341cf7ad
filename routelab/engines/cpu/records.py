"""What the sampling pass leaves of each move, so that the gradient pass repeats none of its products.

A record is a list of vectors: a header, each group's attention top and scale, the glimpse, and
d_logits: the derivatives of the chosen log-probability by each action's pre-tanh logit.
"""

import math
from typing import Any

from routelab.engines.cpu.compiling import helper

ROW, EXTRA_ROW, EXTRA_WEIGHT = range(3)  # the header's lanes: the move's QueryIndex
NO_CHOICE = -1  # as ROW: only one action was allowed, so the move has no gradient
BARRED = math.inf  # in d_logits


@helper
def offsets(groups: int, channels: int) -> Any:
    """Where the tops, the scales, the glimpse and d_logits start."""
    return 1, 1 + groups, 1 + 2 * groups, 1 + 2 * groups + channels
