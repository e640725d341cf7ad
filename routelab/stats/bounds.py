"""How strict each look at a comparison must be, so that all looks together keep the stated error rate."""

import math
from functools import cache

import numpy as np
from scipy.special import stdtrit

from routelab.stats.intervals import ALPHA

ADDED_ERROR = 0.01  # shared by all the times that seeds are added to a reported comparison
DRAWS = 2**14


def look_levels(looks: tuple[int, ...], comparisons: int, earlier_reports: int = 0) -> tuple[float, ...]:
    """The p-value below which one of `comparisons` gets a verdict, at each of these numbers of seeds.

    The comparisons share the error equally (Bonferroni), which holds for any variances and correlation.
    """
    # The shares 1/2, 1/6, 1/12, ... add up to 1, however many reports follow.
    error = ADDED_ERROR / (earlier_reports * (earlier_reports + 1)) if earlier_reports else ALPHA
    return _spend(looks, error / comparisons)


@cache
def _spend(looks: tuple[int, ...], error: float) -> tuple[float, ...]:
    """Spend the error in proportion to the seeds (Lan and DeMets), for Student's t rather than a normal.

    Under no effect the joint law of the t values does not depend on the variance, so it can be simulated.
    Only the last look's tail is drawn, which keeps the relative precision however small the error is.
    """
    random, sizes = np.random.default_rng(0), np.diff(looks, prepend=0)
    levels = [error * looks[0] / looks[-1]]
    for count, seeds in enumerate(looks[1:], 2):
        spent, allowed = (error * part / looks[-1] for part in (seeds, sizes[count - 1]))
        p_values = spent * (np.arange(DRAWS) + 0.5) / DRAWS  # no level can lie above all that is spent
        earlier = _earlier_t_values(-stdtrit(seeds - 1, p_values / 2), sizes[:count], random)
        bounds = -stdtrit(np.array(looks[: count - 1]) - 1, np.array(levels) / 2)
        first_verdicts = np.cumsum((abs(earlier) < bounds).all(axis=1)) * spent / DRAWS
        levels.append(float(p_values[min(DRAWS - 1, int(np.searchsorted(first_verdicts, allowed)))]))
    return tuple(levels)


def _earlier_t_values(last: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(draw, earlier look): t values of normal samples that come in rounds of `sizes` and end at `last`."""
    seeds = np.cumsum(sizes)
    # A round enters only by its mean and its sum of squares about that.
    means = random.standard_normal((len(last), len(sizes))) / np.sqrt(sizes)
    within = 2 * random.standard_gamma((sizes - 1) / 2, means.shape)
    means -= np.average(means, axis=1, weights=sizes, keepdims=True)
    deviation = np.sqrt((within + sizes * means**2).sum(axis=1) / (seeds[-1] - 1))
    means += (last * deviation / math.sqrt(seeds[-1]))[:, None]
    mean = np.cumsum(sizes * means, axis=1) / seeds
    squares = np.cumsum(within + sizes * means**2, axis=1) - seeds * mean**2
    return np.asarray(mean * np.sqrt(seeds * (seeds - 1) / squares))[:, :-1]
