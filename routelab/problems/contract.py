"""What every problem must do, tried by playing random legal moves on random instances."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from routelab.config.run import ProblemSettings
from routelab.config.upgrades import LOAD_AS_SCALARS, UPGRADE
from routelab.errors import InputError
from routelab.instances.types import Instances
from routelab.instances.validation import valid_instances
from routelab.problems.base import Batch, Problem, Rules
from routelab.problems.checker import InfeasibleTour, without_standstills
from routelab.problems.regret import Regret

INSTANCES, TRAJECTORIES = 5, 9  # unlike any size, so that swapped axes show
SIZES = (6, 20)
UNIT = 250.0  # the last pass poses the instances in these units
_IN_OTHER_UNITS = (
    f"with points and lengths {UNIT:g} times as large, {{error}}. Rules see the unit square and check sees"
    f' the data\'s units, so make each length or time a Field with unit="length" {UPGRADE}'
)


def check_problem(
    problem: Problem, sizes: Iterable[int] = SIZES, seed: int = 0, settings: ProblemSettings | None = None
) -> None:
    """Raises InputError with the cause, unless random legal play keeps the contract.

    It must always have a move, end within `max_moves`, and pass `check` at the cost that `objective` gives.
    That holds with regret too, and in other units. `settings` gives the capacity and the prizes.
    """
    if problem.scalars and not problem.depots:
        raise InputError("only a problem with a depot can have scalars")
    for name in (field.name for field in problem.schema):
        if any(name in (*dir(kind), *kind.__annotations__) for kind in (Batch, Instances)):
            raise InputError(f"a field cannot be named {name}, which a Batch or Instances has already")
    random = np.random.default_rng(seed)
    for size in sizes:
        points = random.random((INSTANCES, problem.depots + size, 2))
        own = (settings or ProblemSettings()).model_copy(update={"size": size})
        try:
            drawn = problem.instances(points, problem.draw(points, random, own))
            lengths = {f.name: UNIT * drawn.fields[f.name] for f in drawn.schema if f.unit == "length"}
            enlarged = valid_instances(problem, UNIT * points, {**drawn.fields, **lengths})
        except ValueError as error:
            raise InputError(f"draw returned instances that are not valid: {error}") from None
        # One change at a time, so that a failure names its cause.
        with_regret = [] if problem.hidden else [(drawn, Regret(problem), "with regret, {error}")]
        passes = [(drawn, problem, "{error}"), *with_regret, (enlarged, problem, _IN_OTHER_UNITS)]
        for instances, rules, message in passes:
            try:
                _check_pass(problem, rules, instances, random)
            except InputError as error:
                raise InputError(message.format(error=error)) from error


def _check_pass(problem: Problem, rules: Rules, instances: Instances, random: np.random.Generator) -> None:
    features = {"instances": INSTANCES, "nodes": instances.nodes, "features": problem.features}
    _expect_finite("node_features", problem.node_features(Batch.of(instances)), features)
    batch = problem.prepare(Batch.of(instances))
    before = tree_map(torch.clone, batch)
    paths = _play(problem, rules, batch, random)
    _expect_unchanged("the batch", before, batch)
    _check_costs(problem, instances, paths)


def _play(problem: Problem, rules: Rules, batch: Batch, random: np.random.Generator) -> Tensor:
    """The paths. Each trajectory has its own liking for the depot, so that routes are both short and long."""
    state, actions = rules.start(batch, TRAJECTORIES), list[Tensor]()
    axes = {"instances": INSTANCES, "trajectories": TRAJECTORIES}
    for _ in range(rules.max_moves(batch.nodes) + 1):
        before, finished = tree_map(torch.clone, state), rules.finished(state)
        expect_shape("finished", finished, axes)
        allowed = rules.allowed(batch, state)
        expect_shape("allowed", allowed, axes | {"actions": batch.nodes + (rules is not problem)})
        if allowed.dtype != torch.bool:
            raise InputError(f"allowed returned {allowed.dtype}, not a bool tensor")
        for instance, trajectory in (~allowed.any(dim=2)).nonzero()[:1]:
            made = [int(action[instance, trajectory]) for action in actions]
            raise InputError(
                f"allowed must leave every trajectory a move, and has none after the moves {made}"
            )
        if (allowed.sum(dim=2)[finished] != 1).any():
            raise InputError("allowed must leave a finished trajectory exactly one move, which stands still")
        _check_context(problem, rules.context(batch, state), axes, batch.nodes)
        liking = torch.from_numpy(random.random(allowed.shape))
        liking[..., : problem.depots] *= torch.linspace(0, 2, TRAJECTORIES)[:, None]
        actions.append(torch.where(allowed, liking, -1).argmax(dim=2))
        moved = rules.step(batch, state, actions[-1])
        _expect_unchanged("a state", before, state)
        for old, new in zip(tree_leaves(state), tree_leaves(moved), strict=True):
            if (new.shape, new.dtype, new.shape[:2]) != (old.shape, old.dtype, finished.shape):
                raise InputError(
                    "a state's tensors must be (instance, trajectory, ...), of fixed shape and type"
                )
        if (finished & ~rules.finished(moved)).any():
            raise InputError("a finished trajectory must stay finished")
        if finished.all():
            return rules.path(torch.stack(actions, dim=2), batch.nodes)
        state = moved
    raise InputError("a tour is unfinished after max_moves")


def _check_context(problem: Problem, context: Any, axes: dict[str, int], nodes: int) -> None:
    expect_shape("context's current", context.current, axes)
    expect_shape("context's first", context.first, axes)
    if context.scalars is not None and context.scalars.dim() == 2:
        raise InputError(LOAD_AS_SCALARS)
    if problem.scalars or context.scalars is not None:
        _expect_finite("context's scalars", context.scalars, axes | {"scalars": problem.scalars})
    if problem.has_node_values != (context.node_values is not None):
        raise InputError("has_node_values must say whether the context has node_values")
    if problem.has_node_values:
        _expect_finite("context's node_values", context.node_values, axes | {"nodes": nodes})


def _check_costs(problem: Problem, instances: Instances, paths: Tensor) -> None:
    # As in training, and as when decoding ranks the tours of data in other units.
    batch = Batch.of(instances) if instances.in_unit_square else Batch.in_own_units(instances)
    costs = problem.objective(batch, paths)
    expect_shape("objective", costs, {"instances": INSTANCES, "trajectories": TRAJECTORIES})
    repeated = instances[np.arange(INSTANCES).repeat(TRAJECTORIES)]
    tours = without_standstills(paths.flatten(0, 1).numpy())
    try:
        checked = problem.check(repeated, tours)
    except InfeasibleTour as error:
        tour = [int(node) for node in tours[error.instance] if node >= 0]
        raise InputError(f"the rules allow the tour {tour}, but check says that it {error.cause}") from None
    for at in np.flatnonzero(~np.isclose(costs.flatten().numpy(), checked, rtol=1e-4, atol=1e-5))[:1]:
        raise InputError(
            f"a tour costs {costs.flatten()[at]:.6g} in training and {checked[at]:.6g} by check, so it would"
            " be scored on another objective; change both alike. Training had the path"
            f" {paths.flatten(0, 1)[at].tolist()}, where a repeated node stands still"
        )


def _expect_unchanged(what: str, before: Any, after: Any) -> None:
    pairs = zip(tree_leaves(before), tree_leaves(after), strict=True)
    if not all(old.equal(new) or old.allclose(new, 0, 0, equal_nan=True) for old, new in pairs):
        raise InputError(f"the rules change {what} in place; return new tensors")


def _expect_finite(what: str, found: Any, axes: dict[str, int]) -> None:
    expect_shape(what, found, axes)
    if found.dtype != torch.float32 or not found.isfinite().all():
        raise InputError(f"{what} must be finite and float32")


def expect_shape(what: str, found: Any, axes: dict[str, int], *, may_be_one: tuple[str, ...] = ()) -> None:
    shape = tuple(found.shape) if isinstance(found, torch.Tensor) else None
    sizes = [(size, 1) if axis in may_be_one else (size,) for axis, size in axes.items()]
    if (
        shape is None
        or len(shape) != len(axes)
        or any(n not in fits for n, fits in zip(shape, sizes, strict=True))
    ):
        wanted = ", ".join(f"{axis} {size}" + " or 1" * (axis in may_be_one) for axis, size in axes.items())
        got = f"a {type(found).__name__}" if shape is None else f"shape {shape}"
        raise InputError(
            f"{what} returned {got}, not " + (f"a tensor of ({wanted})" if axes else "a scalar tensor")
        )
