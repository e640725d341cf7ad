"""Our masks beside those of rl4co's MTVRPEnv. It needs the `peer` extra."""

import pytest
import torch

from routelab.config.parts import VARIANTS
from routelab.config.registry import NO_PLUGINS
from routelab.config.run import ProblemSettings
from routelab.instances.generators import generate
from routelab.problems.batch import Batch

pytestmark = pytest.mark.slow
COUNT, SIZE = 500, 30
TIE = 2e-5  # our lengths and times err on the safe side by less than this


def peer_state(env, batch, tighter):
    """With whole loads: as shares of the capacity, rl4co's float32 sums would refuse some exact fits."""
    zeros, fields = torch.zeros(batch.shape), batch.fields
    capacity = batch.capacity.float()[:, None]
    given = {
        "locs": batch.coordinates,
        "demand_linehaul": batch.demand.float(),
        "demand_backhaul": fields.get("pickup", zeros).float(),
        "distance_limit": fields.get("limit", zeros[:, 0] + torch.inf)[:, None] - tighter,
        "time_windows": torch.stack(
            [fields.get("opening", zeros), fields.get("closing", zeros + torch.inf) - tighter], dim=2
        ),
        "service_time": fields.get("service", zeros),
        "open_route": fields.get("open", zeros[:, 0] > 0)[:, None],
        "vehicle_capacity": capacity,
        "capacity_original": capacity,
        "speed": torch.ones_like(capacity),
    }
    return env.reset(pytest.importorskip("tensordict").TensorDict(given, batch_size=[COUNT]))


@pytest.mark.parametrize("name", [*VARIANTS, "mtvrp"])
def test_masks_and_costs_equal_rl4cos_over_random_play(name):
    env = pytest.importorskip("rl4co.envs").MTVRPEnv(generator_params={"variant_preset": "all"})
    problem, random = NO_PLUGINS.problem(name), torch.Generator().manual_seed(0)
    batch = problem.prepare(Batch.of(generate(ProblemSettings(name=name, size=SIZE), 0, "test", 0, COUNT)))
    state, theirs, tighter = problem.start(batch, 1), peer_state(env, batch, 0), peer_state(env, batch, TIE)
    actions, states, ties = [], 0, 0
    while not problem.finished(state).all():
        ours = problem.allowed(batch, state)[:, 0]
        assert (ours <= theirs["action_mask"]).all() and (ours >= tighter["action_mask"]).all()
        states += int((~problem.finished(state)).sum())
        ties += int((ours != theirs["action_mask"]).sum())
        actions.append(torch.where(ours, torch.rand(ours.shape, generator=random), -1).argmax(dim=1))
        state = problem.step(batch, state, actions[-1][:, None])
        theirs, tighter = (env.step(each.set("action", actions[-1]))["next"] for each in (theirs, tighter))
    taken = torch.stack(actions, dim=1)
    costs = problem.objective(batch, problem.path(taken[:, None], batch.nodes))[:, 0]
    torch.testing.assert_close(costs, -env._get_reward(theirs, taken))
    print(f"{name}: {states} states, {ties} ties")
    assert ties < 1e-3 * states
