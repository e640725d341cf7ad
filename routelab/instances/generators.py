"""Random instances: endless seeded streams for training, and the standard test sets."""

import zlib
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.config.registry import Registry
from routelab.config.run import ProblemSettings
from routelab.errors import InputError
from routelab.instances.definition import Definition
from routelab.instances.types import Instances
from routelab.instances.validation import valid_instances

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
        _block(problem, np.random.SeedSequence(seed, spawn_key=(stream, block)))
        for block in range(first, first + (skip + max(count, 1) - 1) // BLOCK + 1)
    ]
    if len({(block.distance, block.in_unit_square) for block in blocks}) > 1:
        raise InputError(f"{problem.distribution} returned instances with different distance rules or units")
    coordinates = np.concatenate([block.coordinates for block in blocks])
    fields = {name: np.concatenate([block.fields[name] for block in blocks]) for name in blocks[0].fields}
    return replace(blocks[0], coordinates=coordinates, fields=fields)[skip : skip + count]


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
    random = np.random.default_rng(STANDARD_SEED)
    return float(np.abs(_changed(settings, _uniform(settings, random), random).coordinates - 0.5).max())


class _StandardRandom(np.random.Generator):
    """Draws the uniform numbers and the integers of the RandomState that Kool et al. drew with."""

    def __init__(self, seed: int) -> None:
        bits: Any = np.random.MT19937()
        bits.state = np.random.RandomState(seed).get_state(legacy=False)
        super().__init__(bits)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return np.random.RandomState(self.bit_generator).randint(low, high + endpoint, size, dtype)


def standard_set(problem: ProblemSettings) -> Instances:
    """The 10,000 test instances of Kool et al. A smaller draw would not be a prefix of them."""
    random = _StandardRandom(STANDARD_SEED)
    sizes = problem.definition.depots, problem.largest_size
    coordinates = np.concatenate([random.uniform(size=(STANDARD_COUNT, size, 2)) for size in sizes], axis=1)
    return _checked(problem, problem.name, _drawn(problem, coordinates, random))


def _drawn(problem: ProblemSettings, points: NDArray[np.float64], random: np.random.Generator) -> Instances:
    definition: Definition = problem.definition
    try:
        return definition.instances(points, definition.draw(points, random, problem))
    except ValueError as error:
        raise InputError(f"{problem.name} drew instances that do not fit its fields: {error}") from error


def _uniform(problem: ProblemSettings, random: np.random.Generator) -> Instances:
    nodes = problem.definition.depots + problem.largest_size
    return _drawn(problem, random.random((BLOCK, nodes, 2)), random)


def _block(problem: ProblemSettings, seed: np.random.SeedSequence) -> Instances:
    random = np.random.default_rng(seed)
    original = _checked(problem, problem.name, _uniform(problem, random))
    if problem.registry.find("generator", problem.distribution).bound(problem.options).func is uniform:
        return original
    block = _changed(problem, original, random)
    block = replace(block, in_unit_square=block.in_unit_square and not _leaves_unit_square(problem))
    # Fields such as time windows depend on the points, so the same numbers draw them again for the new ones.
    random = np.random.default_rng(seed)
    random.random(original.coordinates.shape)
    redrawn, fields = _drawn(problem, block.unit_coordinates(), random), dict(block.fields)
    for field in original.schema:
        if np.array_equal(fields[field.name], original.fields[field.name]):
            values = redrawn.fields[field.name]
            fields[field.name] = (values.T * block.scale()).T if field.unit == "length" else values
        elif field.unit == "load" and field.per == "node":  # a generator need not spare the depot
            fields[field.name][:, : block.depots] = 0
    return _checked(problem, problem.distribution, replace(block, fields=fields))


def _changed(problem: ProblemSettings, original: Instances, random: np.random.Generator) -> Instances:
    part = problem.registry.find("generator", problem.distribution)
    block = part.bound(problem.options)(deepcopy(original), random)
    if not isinstance(block, Instances):
        raise InputError(f"{part.name} returned a {type(block).__name__}, not Instances")
    given, found = ({"coordinates": each.coordinates, **each.fields} for each in (original, block))
    for name, values in given.items():
        if (shape := np.shape(found.get(name, ()))) != values.shape:
            raise InputError(f"{part.name} returned {name} of shape {shape}, and was given {values.shape}")
    return block


def _checked(problem: ProblemSettings, source: str, instances: Instances) -> Instances:
    """Only what plug-ins draw needs checking."""
    if not problem.registry.plugins:
        return instances
    try:
        valid = valid_instances(
            problem.definition, instances.coordinates, instances.fields, instances.distance
        )
    except ValueError as error:
        raise InputError(f"{source} returned instances that no tour can solve: {error}") from None
    return replace(valid, in_unit_square=instances.in_unit_square)


def uniform(instances: Instances, random: np.random.Generator) -> Instances:
    """A generator is given uniform instances, which it may change in place."""
    return instances


def clustered(instances: Instances, random: np.random.Generator, share: float = 1.0) -> Instances:
    customers = instances.coordinates[:, instances.depots :]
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
