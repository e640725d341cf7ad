"""The size of each training batch's instances."""

import zlib

import numpy as np

from routelab.config.run import MAX_DEMAND, ProblemSettings, RunSettings


def batch_problem(settings: RunSettings, seed: int, start: int, progress: float) -> ProblemSettings:
    """The problem for the batch that begins at this place in the stream, and at this share of the budget."""
    problem, train = settings.problem, settings.train
    size = largest = problem.largest_size
    if len(problem.sizes) > 1:
        random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(b"size"), start)))
        size = int(random.choice(problem.sizes))
    capacity = problem.capacity
    if train.start_size and settings.grows and progress < train.growth:
        grown = min(size, round(train.start_size * (largest / train.start_size) ** (progress / train.growth)))
        # The papers' capacities, 30, 40 and 50 for 20, 50 and 100 customers, follow the cube root.
        capacity = capacity and max(MAX_DEMAND, round(capacity * (grown / size) ** (1 / 3)))
        size = grown
    return (
        problem if size == problem.size else problem.model_copy(update={"size": size, "capacity": capacity})
    )
