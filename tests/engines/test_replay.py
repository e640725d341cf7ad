"""Replayed rules give the very bits of the rules themselves, and only rules that promise to be pure are."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from routelab.config.run import ModelSettings, ProblemSettings
from routelab.engines.base import Tours
from routelab.engines.cpu.replay import Replay
from routelab.engines.cpu.tours import KEPT_SHAPES, Recordings
from routelab.instances.generators import generate
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.problems.cvrp.rules import Cvrp

SMALL = {"width": 8, "layers": 0}


def started(policy, seed, size=9):
    instances = generate(ProblemSettings(name=policy.problem_name, size=size), seed, "test", 0, 3)
    batch = policy.problem.prepare(Batch.of(instances))
    return policy, batch, policy.rules.start(batch, 5)


def assert_plays_alike(recordings, policy):
    for seed in range(2):  # the second batch reuses the recording
        given = started(policy, seed)
        plain, replayed = Tours(*given), recordings.tours(*given)
        torch.manual_seed(seed)
        while not plain.are_finished():
            assert not replayed.are_finished()
            seen = [tree_leaves((tours.view(), tours.state)) for tours in (plain, replayed)]
            assert all(a is b is None or torch.equal(a, b) for a, b in zip(*seen, strict=True))
            allowed = plain.view()[1]
            action = (torch.rand(allowed.shape) + allowed).argmax(dim=2)
            plain.step(action)
            replayed.step(action)
        assert replayed.are_finished()


@pytest.mark.parametrize("regret", [False, True])
@pytest.mark.parametrize("problem", ["tsp", "cvrp", "op", "pctsp", "spctsp", "sdvrp", "vrptw", "mtvrp"])
def test_every_problem_replays_exactly(problem, regret):
    assert_plays_alike(Recordings(), Policy(problem, ModelSettings(regret=regret, **SMALL)))


def with_rules(kind):
    policy = Policy("cvrp", ModelSettings(**SMALL))
    policy.problem = policy.rules = kind()
    return policy


class NoLongLegs(Cvrp):
    is_pure = True

    def allowed(self, batch, state):
        here = batch.coordinates[torch.arange(batch.shape[0])[:, None], state.current]
        is_near = torch.cdist(here, batch.coordinates).lt(0.5) | (state.current == 0)[..., None]
        return self.with_depot(super().allowed(batch, state) & is_near, state)


def test_a_pure_plug_in_is_replayed_whatever_its_operations():
    assert_plays_alike(Recordings(), with_rules(NoLongLegs))


@pytest.mark.parametrize("parent", [Cvrp, NoLongLegs])
def test_so_is_one_that_changes_no_rule(parent):
    """Or it would train less than the control in a budget of seconds."""

    class Squared(parent):
        features = 3

        def costs(self, distances, paths):
            return super().costs(self.squared(distances), paths)

        def squared(self, distances):
            return distances.square()

    assert_plays_alike(Recordings(), with_rules(Squared))


def test_other_plug_ins_are_not():
    class Heir(NoLongLegs):
        def allowed(self, batch, state):
            return super().allowed(batch, state)

    class Helped(Cvrp):
        def with_depot(self, allowed, state):
            return super().with_depot(allowed, state)

    class Mixed(NoLongLegs, Helped):
        pass

    class Branching(Cvrp):
        is_pure = True

        def step(self, batch, state, action):
            return super().step(batch, state, action) if action.any() else state

    class Widening(Cvrp):
        is_pure = True

        def step(self, batch, state, action):
            return super().step(batch, state, action)._replace(load=state.load.long())

    for kind in (Heir, Helped, Mixed, Branching, Widening):
        assert Recordings().tours(*started(with_rules(kind), 0)) is None


def test_only_the_latest_shapes_are_kept():
    recordings, policy = Recordings(), with_rules(Cvrp)
    first = recordings.tours(*started(policy, 0, 2))
    assert recordings.tours(*started(policy, 1, 2)) is first
    for size in range(3, 3 + KEPT_SHAPES):
        recordings.tours(*started(policy, 0, size))
    assert recordings.tours(*started(policy, 0, 2)) is not first


def test_types_views_and_axes_follow_torch():
    def work(small, numbers, index):
        turned = numbers.T.clone()
        turned[1:] += torch.tensor([1.0]).mul_(2)
        return [
            small * 100,
            small / 3,
            small < 2.5,
            torch.add(numbers, small, alpha=2),
            small.div(2, rounding_mode="floor"),
            1 - numbers,
            turned.t_().gather(0, index),
            numbers.scatter(0, index[:1], numbers + 1),
            torch.cat([small, numbers], dim=1),
            *numbers.max(dim=1),
        ]

    def inputs(seed):
        torch.manual_seed(seed)
        return torch.randint(9, (3, 4), dtype=torch.int8), torch.randn(3, 4), torch.randint(3, (3, 4))

    kept, replay = inputs(0), Replay()
    with replay:
        results = work(*kept)
    torch._foreach_copy_(kept, inputs(1))
    replay()
    torch.testing.assert_close(results, work(*inputs(1)), rtol=0, atol=0)
