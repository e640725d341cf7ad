"""Random instances: endless seeded streams for training, and the standard test sets."""

import zlib

import numpy as np
from numpy.typing import NDArray

from routelab.config.run import MAX_DEMAND, ProblemSettings, default_capacity
from routelab.instances.types import Instances

# Each block has a generator of its own, so any stretch of a stream is drawn without what precedes it.
BLOCK = 64
CLUSTERS = 3
CLUSTER_SPREAD = 0.07
STANDARD_SEED = 1234
STANDARD_COUNT = 10_000


def generate(problem: ProblemSettings, seed: int, purpose: str, start: int, count: int) -> Instances:
    """Instances start..start+count of a stream that does not depend on how it is cut into batches."""
    first, skip = divmod(start, BLOCK)
    stream = zlib.crc32(purpose.encode())
    blocks = [
        _block(problem, np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, block))))
        for block in range(first, first + (skip + max(count, 1) - 1) // BLOCK + 1)
    ]
    coordinates, demand = (np.concatenate(part)[skip : skip + count] for part in zip(*blocks, strict=True))
    return _instances(problem, coordinates, demand)


def standard_set(problem: ProblemSettings) -> Instances:
    """The 10,000 test instances of Kool et al. A smaller draw would not be a prefix of them."""
    random = np.random.RandomState(STANDARD_SEED)
    shape = (STANDARD_COUNT, problem.size)
    if problem.name == "tsp":
        return _instances(problem, random.uniform(size=(*shape, 2)), np.zeros(shape, np.int64))
    depots = random.uniform(size=(STANDARD_COUNT, 1, 2))
    coordinates = np.concatenate([depots, random.uniform(size=(*shape, 2))], axis=1)
    demand = np.pad(random.randint(1, MAX_DEMAND + 1, size=shape), ((0, 0), (1, 0)))
    return _instances(problem, coordinates, demand.astype(np.int64))


def _instances(
    problem: ProblemSettings, coordinates: NDArray[np.float64], demand: NDArray[np.int64]
) -> Instances:
    capacity = 1 if problem.name == "tsp" else problem.capacity or default_capacity(problem.size)
    return Instances(problem.name, coordinates, demand, np.full(len(demand), capacity, np.int64))


def _block(
    problem: ProblemSettings, random: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    depots = int(problem.name == "cvrp")
    coordinates = random.random((BLOCK, depots + problem.size, 2))
    demand = np.zeros((BLOCK, depots + problem.size), np.int64)
    if depots:
        demand[:, 1:] = random.integers(1, MAX_DEMAND + 1, (BLOCK, problem.size))
    if problem.distribution != "uniform":
        share = 1.0 if problem.distribution == "clustered" else 0.5
        moved = random.permuted(np.tile(np.arange(problem.size) < share * problem.size, (BLOCK, 1)), axis=1)
        coordinates[:, depots:][moved] = _clustered_points(problem.size, random)[moved]
    return coordinates, demand


def _clustered_points(size: int, random: np.random.Generator) -> NDArray[np.float64]:
    centres = random.uniform(0.2, 0.8, (BLOCK, CLUSTERS, 2))
    membership = random.integers(CLUSTERS, size=(BLOCK, size, 1))
    points = random.normal(np.take_along_axis(centres, membership, axis=1), CLUSTER_SPREAD)
    # Reflecting at the square's edges, unlike clipping, piles no points on them.
    return np.asarray(1 - np.abs(1 - np.abs(points)))
