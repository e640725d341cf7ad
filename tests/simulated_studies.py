"""Studies with a known truth, judged by the code that makes a report's verdicts."""

import numpy as np

from routelab.stats.comparisons import Design, compare, seeds_wanted

STUDIES = 20_000
LOOKS = (3, 5, 8, 12)


def differences(arms, *, effect=0.0, noisy=1.0, skewed=None, seeds=LOOKS[-1]):
    """(study, arm, seed), against one control. A difference has deviation 1, unless the first arm is `noisy`.

    `skewed` picks the runs whose noise is exponential, the control being 0.
    """
    random = np.random.default_rng(arms)
    noise = random.normal(size=(STUDIES, 1 + arms, seeds))
    if skewed is not None:
        noise[:, skewed] = random.exponential(size=noise[:, skewed].shape) - 1
    noise[:, 1] *= noisy
    return effect + (noise[:, 1:] - noise[:, :1]) / np.sqrt(2)


def in_rounds(found, margin=None):
    """The verdicts, and the seeds that each arm took."""
    design = Design(LOOKS, [0] * found.shape[1])
    seeds = seeds_wanted(found, [margin] * len(LOOKS), design)
    return compare(found, margin, design, seeds).verdict, seeds


def by_hand(found, looks):
    """A user who adds seeds until the report has a verdict."""
    verdicts = np.full(found.shape[:2], "inconclusive", dtype=object)
    for reports, seeds in enumerate(looks):
        undecided = (verdicts == "inconclusive").all(axis=1)
        design = Design((seeds,), [reports] * found.shape[1])
        verdicts[undecided] = compare(found[undecided, :, :seeds], None, design).verdict
    return verdicts


def any_direction(verdicts):
    return ((verdicts == "better") | (verdicts == "worse")).any(axis=1).mean()
