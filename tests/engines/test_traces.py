"""Each trace is one training step of the papers' own code."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from routelab.config.run import ModelSettings, TrainSettings
from routelab.engines.base import RolloutPlan
from routelab.engines.catalogue import make_engine
from routelab.engines.rollout import roll_out
from routelab.evaluation.foreign import translate
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.training.loss import Reinforce, Samples, log_likelihood

TRACES = ["cvrp_qlast", "cvrp_q1_q2", "cvrp_regret_q2", "tsp_plain", "tsp_regret"]


def cases(*quick_on_cuda):
    """Triton's interpreter takes seconds for each, so most of the cuda engine's are slow tests."""
    return pytest.mark.parametrize(
        ("engine", "trace"),
        [
            pytest.param(
                engine, name, marks=[pytest.mark.slow] * (engine == "cuda" and name not in quick_on_cuda)
            )
            for engine in ("plain", "cpu", "cuda")
            for name in TRACES
        ],
        indirect=True,
    )


@pytest.fixture
def device(request):
    return (
        request.getfixturevalue("gpu")
        if request.node.callspec.params["engine"] == "cuda"
        else torch.device("cpu")
    )


@pytest.fixture
def engine(request, device):
    return make_engine(request.param, device)


@pytest.fixture
def trace(request, device):
    arrays = dict(np.load(Path(__file__).parents[1] / "traces" / f"{request.param}.npz"))

    def named(prefix):
        part = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        found = translate(part, Path(request.param), {"heads": 4})
        return {name: weight.to(device) for name, weight in found.weights.items()}, found.settings

    problem = request.param.partition("_")[0]
    weights, architecture = named("weight/")
    policy = Policy(problem, ModelSettings(**architecture)).to(device)
    policy.load_state_dict(weights)
    fields = {name: arrays[name] for name in ("demand", "capacity") if problem == "cvrp"}
    batch = Batch.of(policy.problem.instances(arrays["coordinates"], fields), device)
    found = {name: torch.tensor(array, device=device) for name, array in arrays.items() if "/" not in name}
    # Our actions leave out the opening depot.
    for name in ("actions", "greedy_actions"):
        found[name] = found[name][..., policy.problem.depots :].long()
    return SimpleNamespace(policy=policy, batch=batch, gradients=named("gradient/")[0], **found)


class RecordedDraws:
    """Draws that fall in the middle of each recorded action's share."""

    def __init__(self, trace):
        probabilities = trace.probabilities.double()
        middles = (probabilities.cumsum(3) - probabilities / 2).gather(3, trace.actions[..., 1:, None])
        self.middles = middles[..., 0].permute(2, 0, 1).float()

    def __call__(self, move):
        return self.middles[min(move, len(self.middles)) - 1].contiguous()

    def between(self, start, stop):
        return torch.stack([self(move) for move in range(start, stop)])


def same_moves(actions, recorded):
    """An engine may go on after the last tour has ended, standing still."""
    ours, rest = actions.tensor_split([recorded.shape[2]], dim=2)
    return torch.equal(ours, recorded) and (rest == recorded[..., -1:]).all()


@cases()
def test_masks_and_probabilities(trace, engine):
    policy, batch, rules = trace.policy, trace.batch, trace.policy.rules
    nodes = batch.nodes
    with torch.no_grad():
        embeddings = engine.encode(policy.encoder, policy.problem.node_features(batch))
        moves = engine.moves(policy.decoder, embeddings, batch, RolloutPlan(20, 100, trace.allowed.shape[3]))
        state = rules.step(batch, rules.start(batch, 20), trace.actions[..., 0].contiguous())
        for move in range(trace.allowed.shape[2]):
            live, allowed = ~rules.finished(state), rules.allowed(batch, state)
            assert torch.equal(allowed[live], trace.allowed[:, :, move][live])
            index = policy.decoder.query_index(rules.context(batch, state), nodes)
            probabilities = moves.log_probabilities(index, allowed).exp()
            torch.testing.assert_close(
                probabilities[live], trace.probabilities[:, :, move][live], atol=1e-5, rtol=1e-4
            )
            state = rules.step(batch, state, trace.actions[..., move + 1].contiguous())
    assert rules.finished(state).all()


@cases("cvrp_regret_q2", "tsp_plain")
def test_costs_loss_and_gradients(trace, engine):
    draws = RecordedDraws(trace)
    rollout = roll_out(
        engine, trace.policy, trace.batch, range(20), forced=True, draws=draws, may_regret=True
    )
    assert same_moves(rollout.actions, trace.actions)
    costs = trace.policy.problem.costs(trace.batch.distances(), rollout.paths)
    torch.testing.assert_close(costs, trace.cost)
    likelihood = log_likelihood(rollout, trace.batch.nodes, TrainSettings())
    loss = Reinforce(TrainSettings())(Samples(costs, costs - costs.mean(dim=1, keepdim=True), likelihood))
    # A cost's last bit, 1e-6, is multiplied by log-likelihoods near -100.
    torch.testing.assert_close(loss, trace.loss, atol=2e-4, rtol=0)
    loss.backward()
    largest = max(gradient.abs().max() for gradient in trace.gradients.values())
    for name, parameter in trace.policy.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        torch.testing.assert_close(gradient, trace.gradients[name], atol=1e-5 * largest, rtol=1e-4, msg=name)


@cases()
def test_greedy_tours(trace, engine):
    with torch.no_grad():
        rollout = roll_out(engine, trace.policy, trace.batch, range(20), forced=True)
    assert same_moves(rollout.actions, trace.greedy_actions)
    torch.testing.assert_close(
        trace.policy.problem.costs(trace.batch.distances(), rollout.paths), trace.greedy_cost
    )
