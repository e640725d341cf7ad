"""Random instances: endless seeded streams for training, and the standard test sets."""

import zlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from routelab.config.registry import Registry
from routelab.config.run import MAX_DEMAND, ProblemSettings, default_capacity
from routelab.errors import InputError
from routelab.instances.types import Instances

# Each block has a generator of its own, so any stretch of a stream is drawn without what precedes it.
BLOCK = 64
# From the unit square's centre. Points may stray as a normal distribution's do; beyond, the units are others.
FARTHEST = 4.0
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
    fields = zip(*((block.coordinates, block.demand, block.capacity) for block in blocks), strict=True)
    coordinates, demand, capacity = (np.concatenate(field)[skip : skip + count] for field in fields)
    if len({block.distance for block in blocks}) > 1:
        raise InputError(f"{problem.distribution} returned instances with different distance rules")
    in_unit_square = all(block.in_unit_square for block in blocks) and not _leaves_unit_square(problem)
    return Instances(problem.data, coordinates, demand, capacity, blocks[0].distance, in_unit_square)


def has_own_units(problem: ProblemSettings) -> bool:
    """Whether its generator leaves the unit square, or the exact distance."""
    sample = generate(problem.reloaded(), STANDARD_SEED, "test", 0, 1)
    return sample.distance != "exact" or not sample.in_unit_square


def _leaves_unit_square(problem: ProblemSettings) -> bool:
    """Judged once, from a fixed sample, so that no instance is scaled in one batch and not in another."""
    is_plugin = problem.registry.find("generator", problem.distribution).plugin is not None
    return is_plugin and _farthest(problem.model_dump_json(), problem.registry) > FARTHEST


@lru_cache(maxsize=4096)
def _farthest(problem: str, registry: Registry) -> float:
    settings = ProblemSettings.model_validate_json(problem, context=registry.reloaded())
    return float(np.abs(_block(settings, np.random.default_rng(STANDARD_SEED)).coordinates - 0.5).max())


def standard_set(problem: ProblemSettings) -> Instances:
    """The 10,000 test instances of Kool et al. A smaller draw would not be a prefix of them."""
    random = np.random.RandomState(STANDARD_SEED)
    shape = (STANDARD_COUNT, problem.largest_size)
    if problem.data == "tsp":
        return _instances(problem, random.uniform(size=(*shape, 2)), np.zeros(shape, np.int64))
    depots = random.uniform(size=(STANDARD_COUNT, 1, 2))
    coordinates = np.concatenate([depots, random.uniform(size=(*shape, 2))], axis=1)
    demand = np.pad(random.randint(1, MAX_DEMAND + 1, size=shape), ((0, 0), (1, 0)))
    return _instances(problem, coordinates, demand.astype(np.int64))


def _instances(
    problem: ProblemSettings, coordinates: NDArray[np.float64], demand: NDArray[np.int64]
) -> Instances:
    capacity = 1 if problem.data == "tsp" else problem.capacity or default_capacity(problem.largest_size)
    return Instances(problem.data, coordinates, demand, np.full(len(demand), capacity, np.int64))


def _block(problem: ProblemSettings, random: np.random.Generator) -> Instances:
    depots = int(problem.data == "cvrp")
    coordinates = random.random((BLOCK, depots + problem.largest_size, 2))
    demand = np.zeros((BLOCK, depots + problem.largest_size), np.int64)
    if depots:
        demand[:, 1:] = random.integers(1, MAX_DEMAND + 1, (BLOCK, problem.largest_size))
    part = problem.registry.find("generator", problem.distribution)
    block: Instances = part.bound(problem.options)(_instances(problem, coordinates, demand), random)
    if part.plugin and (fault := _fault(block, coordinates.shape)):
        raise InputError(f"{part.name} returned {fault}")
    return block


def _fault(block: object, shape: tuple[int, ...]) -> str | None:
    if not isinstance(block, Instances):
        return f"a {type(block).__name__}, not Instances"
    shapes = (block.coordinates.shape, block.demand.shape, block.capacity.shape)
    if shapes != (shape, shape[:2], shape[:1]):
        return f"coordinates, demand and capacity of shapes {shapes}, not those that it was given"
    if block.demand.dtype.kind != "i" or block.capacity.dtype.kind != "i":
        return "demands or capacities that are not integers"
    if not ((block.demand >= 0) & (block.demand <= block.capacity[:, None])).all():
        return "a demand below 0 or above the capacity"
    return None if np.isfinite(block.coordinates).all() else "a coordinate that is not finite"


def uniform(instances: Instances, random: np.random.Generator) -> Instances:
    """A generator is given uniform instances, which it may change in place."""
    return instances


def clustered(instances: Instances, random: np.random.Generator, share: float = 1.0) -> Instances:
    customers = instances.coordinates[:, int(instances.problem == "cvrp") :]
    size = customers.shape[1]
    moved = random.permuted(np.tile(np.arange(size) < share * size, (BLOCK, 1)), axis=1)
    customers[moved] = _clustered_points(size, random)[moved]
    return instances


def mixed(instances: Instances, random: np.random.Generator) -> Instances:
    return clustered(instances, random, share=0.5)


def _clustered_points(size: int, random: np.random.Generator) -> NDArray[np.float64]:
    centres = random.uniform(0.2, 0.8, (BLOCK, CLUSTERS, 2))
    membership = random.integers(CLUSTERS, size=(BLOCK, size, 1))
    points = random.normal(np.take_along_axis(centres, membership, axis=1), CLUSTER_SPREAD)
    # Reflecting at the square's edges, unlike clipping, piles no points on them.
    return np.asarray(1 - np.abs(1 - np.abs(points)))
