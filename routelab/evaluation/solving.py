"""Solves instances with a policy, and checks every tour."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from routelab.config.decoding import Decoding
from routelab.engines.base import Engine
from routelab.engines.catalogue import engine_for
from routelab.engines.draws import Draws
from routelab.engines.memory import is_out_of_memory
from routelab.engines.precision import matmul_precision
from routelab.engines.rollout import roll_out
from routelab.errors import InputError, RunError
from routelab.evaluation.beam import beam_search
from routelab.evaluation.set_statistics import MAX_NODES, statistics_of
from routelab.instances.types import Instances
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.problems.checker import without_standstills

SAMPLES_AT_ONCE = 2048


class Solutions(NamedTuple):
    tours: NDArray[np.int64]  # (instance, stop), padded with -1
    costs: NDArray[np.float64]  # in the instances' own units


@torch.no_grad()
@matmul_precision("float32", "cuda")
def solve(
    policy: Policy,
    instances: Instances,
    decoding: Decoding,
    *,
    engine: str = "auto",
    seed: int = 0,
    batch_size: int | None = None,
    first_number: int = 0,
) -> Solutions:
    """The best tour that the decoding finds for each instance. It leaves the policy in evaluation mode.

    Samples depend on the seed and on an instance's number, counted from `first_number`.
    """
    if not policy.problem.solves(instances.problem):
        raise InputError(f"the policy solves the {policy.problem_name}, not the {instances.problem}")
    if fault := policy.problem.decoding_fault(decoding):
        raise InputError(fault)
    policy.eval()
    runner = engine_for(policy, engine)
    trajectories = instances.nodes if decoding.mode == "multistart" else decoding.count
    at_once = trajectories if decoding.mode == "beam" else min(trajectories, SAMPLES_AT_ONCE)
    batch_size = batch_size or runner.microbatch_size(
        policy.settings, instances.nodes, at_once, policy.device
    )

    paths = np.zeros((len(instances), policy.problem.max_moves(instances.nodes) + 1), np.int64)
    start = 0
    with _normalised_for(policy, instances, decoding):
        while start < len(instances):
            part = instances[start : start + batch_size]
            numbers = range(first_number + start, first_number + start + len(part))
            try:
                _keep_shortest(
                    runner, policy, part, decoding, seed, numbers, paths[start : start + len(part)]
                )
                start += len(part)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise RunError(
                        f"out of memory: {decoding.decode} does not fit for one instance of {part.nodes}"
                        " nodes; decode with greedy, or with fewer samples or beams"
                    ) from error
                batch_size = math.ceil(len(part) / 2)
    tours = without_standstills(paths)
    return Solutions(tours, policy.problem.check(instances, tours))


def _normalised_for(policy: Policy, instances: Instances, decoding: Decoding) -> AbstractContextManager[None]:
    if policy.settings.norm != "batch_no_track":
        return nullcontext()
    sample = Batch.of(instances[: max(1, MAX_NODES // (instances.nodes * decoding.augment))], policy.device)
    views = [sample._replace(coordinates=_reflected(sample.coordinates, s)) for s in range(decoding.augment)]
    return statistics_of(policy, views)


def _keep_shortest(
    engine: Engine,
    policy: Policy,
    part: Instances,
    decoding: Decoding,
    seed: int,
    numbers: range,
    paths: NDArray[np.int64],
) -> None:
    """Writes each instance's shortest candidate into `paths`."""
    batch, as_scored = Batch.of(part, policy.device), Batch.in_own_units(part, policy.device)
    shortest = np.full(len(part), math.inf)
    for found in _candidates(engine, policy, batch, decoding, seed, numbers):
        lengths, winners = (
            policy.problem.objective(as_scored, found) + _fleet_penalty(as_scored, found)
        ).min(dim=1)
        best = found[torch.arange(len(part)), winners].cpu().numpy()
        best = np.pad(best, ((0, 0), (0, paths.shape[1] - best.shape[1])), mode="edge")
        better = lengths.cpu().numpy() < shortest
        paths[better], shortest[better] = best[better], lengths.cpu().numpy()[better]


def _fleet_penalty(batch: Batch, paths: Tensor) -> Tensor | float:
    """More than any tour's length for each route beyond the vehicles, so that a tour that fits them wins."""
    if "vehicles" not in batch.fields or not batch.vehicles.isfinite().any():
        return 0.0
    routes = ((paths[..., :-1] == 0) & (paths[..., 1:] != 0)).sum(dim=2)
    longest = 3 * batch.nodes * batch.distances().amax(dim=(1, 2))
    return (routes - batch.vehicles[:, None]).clamp(min=0) * longest[:, None]


def _candidates(
    engine: Engine, policy: Policy, batch: Batch, decoding: Decoding, seed: int, numbers: range
) -> Iterator[Tensor]:
    """Sets of (instance, trajectory, stop) paths."""
    forced = policy.settings.first_move == "forced"
    for symmetry in range(decoding.augment):
        view = batch._replace(coordinates=_reflected(batch.coordinates, symmetry))
        if decoding.mode == "greedy":
            yield roll_out(engine, policy, view, range(1), forced=forced).paths
        elif decoding.mode == "multistart":
            starts = range(batch.nodes - policy.problem.depots)
            yield roll_out(engine, policy, view, starts, forced=True).paths
        elif decoding.mode == "beam":
            yield beam_search(engine, policy, view, decoding.count)
        else:
            for first in range(0, decoding.count, SAMPLES_AT_ONCE):
                samples = range(decoding.count)[first : first + SAMPLES_AT_ONCE]
                draws = Draws(seed, f"sample/{symmetry}", numbers, samples, policy.device)
                yield roll_out(
                    engine,
                    policy,
                    view,
                    samples,
                    forced=forced,
                    draws=draws,
                    temperature=decoding.temperature,
                ).paths


def _reflected(coordinates: Tensor, symmetry: int) -> Tensor:
    """One of the unit square's eight symmetries; 0 is the identity."""
    x, y = coordinates.unbind(2)
    x, y = 1 - x if symmetry & 1 else x, 1 - y if symmetry & 2 else y
    return torch.stack((y, x) if symmetry & 4 else (x, y), dim=2)
