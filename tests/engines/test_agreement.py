"""The cpu engine gives what the plain one defines, and every rollout ends in a feasible tour."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

from routelab.config.run import ModelSettings, ProblemSettings, TrainSettings
from routelab.engines.base import RolloutPlan
from routelab.engines.catalogue import make_engine
from routelab.engines.draws import Draws
from routelab.engines.rollout import roll_out
from routelab.instances.generators import generate
from routelab.policy.decoder import QueryIndex
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.problems.checker import checked_costs
from routelab.training.loss import log_likelihood

CPU = torch.device("cpu")

problems = st.one_of(
    st.builds(ProblemSettings, size=st.integers(1, 18), capacity=st.sampled_from([9, 20, 127, 128, 10**9])),
    st.builds(ProblemSettings, name=st.just("tsp"), size=st.integers(2, 18)),
)
models = st.builds(
    ModelSettings,
    query=st.sampled_from(["q_last", "q1+q_last", "q2+q_last", "q1+q2+q_last"]),
    regret=st.booleans(),
    width=st.sampled_from([12, 16]),
    heads=st.sampled_from([1, 3, 4, 8, 11, 16]),
    head_width=st.sampled_from([1, 4, 7]),
    layers=st.integers(0, 2),
    feed_forward=st.sampled_from([5, 32]),
    norm=st.sampled_from(["instance", "batch", "none"]),
    encoder=st.sampled_from(["attention", "prenorm"]),
    features=st.sampled_from(["plain", "geometric"]),
    glimpse=st.sampled_from(["attention", "residual", "mlp"]),
    logit_bias=st.sampled_from(["none", "log_distance", "learned"]),
    local_attention=st.booleans(),
    attention_bias=st.booleans(),
    query_bias=st.booleans(),
    logit_keys=st.sampled_from(["embedding", "projection"]),
    first_move=st.sampled_from(["forced", "chosen"]),
)


def sample(engine, policy, batch, trajectories, seed):
    draws = Draws(seed, "test", range(batch.shape[0]), range(trajectories), CPU)
    forced = policy.settings.first_move == "forced"
    runner = make_engine(engine, CPU)
    return roll_out(runner, policy, batch, range(trajectories), forced=forced, draws=draws, may_regret=True)


@pytest.mark.parametrize("engine", ["plain", "cpu"])
@given(problems, models, st.integers(1, 3), st.integers(1, 14), st.integers(0, 999))
def test_every_rollout_ends_and_is_feasible(engine, problem, model, count, trajectories, seed):
    instances, policy = generate(problem, seed, "test", 0, count), Policy(problem.name, model, seed)
    batch = Batch.of(instances)
    rollout = sample(engine, policy, batch, trajectories, seed)
    assert rollout.actions.shape[2] <= policy.rules.max_moves(instances.nodes)
    lengths = policy.problem.costs(batch.distances(), rollout.paths)
    for instance, trajectory in np.ndindex(count, trajectories):
        tour = rollout.paths[instance, trajectory].unique_consecutive().numpy()
        (cost,) = checked_costs(instances[instance : instance + 1], tour[None])
        assert cost == pytest.approx(lengths[instance, trajectory].item(), rel=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@settings(max_examples=60)
@given(
    problems.filter(lambda p: p.size > 3), models, st.integers(1, 3), st.integers(1, 14), st.integers(0, 999)
)
def test_engines_agree_on_tours_likelihoods_and_gradients(threads, problem, model, count, trajectories, seed):
    batch, results = Batch.of(generate(problem, seed, "test", 0, count)), []
    weights = torch.randn(count, trajectories, generator=torch.Generator().manual_seed(seed))
    torch.set_num_threads(threads)
    for engine in ("plain", "cpu"):
        policy = Policy(problem.name, model, seed)
        for parameter in policy.decoder.logit_bias.parameters():  # they start at zero
            torch.nn.init.normal_(parameter, std=0.1, generator=torch.Generator().manual_seed(seed))
        rollout = sample(engine, policy, batch, trajectories, seed)
        likelihood = log_likelihood(rollout, batch.nodes, TrainSettings(regret_weight=0.5))
        parameters = list(policy.parameters())
        gradients = torch.autograd.grad((weights * likelihood).sum(), parameters, materialize_grads=True)
        results.append((rollout.actions, likelihood, torch.cat([g.flatten() for g in gradients])))
    torch.set_num_threads(1)
    plain, cpu = results
    assert torch.equal(plain[0], cpu[0])
    torch.testing.assert_close(cpu[1], plain[1], atol=1e-3, rtol=1e-4)
    assert (cpu[2] - plain[2]).norm() <= 2e-4 * plain[2].norm()


@pytest.mark.parametrize("glimpse", ["attention", "mlp"])
@pytest.mark.parametrize("scalars", [2, 4, 7])
def test_engines_agree_on_a_query_of_several_scalars(scalars, glimpse):
    batch, results = Batch.of(generate(ProblemSettings(size=11), 0, "test", 0, 2)), []
    model = ModelSettings(width=16, layers=1, glimpse=glimpse, logit_bias="learned", attention_bias=False)
    for name in ("plain", "cpu"):
        torch.manual_seed(scalars)
        policy, engine = Policy("cvrp", model), make_engine(name, CPU)
        policy.decoder.glimpse.load = None  # it would take the CVRP's one scalar
        for parameter in policy.decoder.logit_bias.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        moves = engine.moves(policy.decoder, torch.randn(2, 12, 16), batch, RolloutPlan(9, 5, 12))
        for _ in range(5):
            index = QueryIndex(
                torch.randint(12, (2, 9)), torch.randint(5, (2, 9)), torch.randn(2, 9, scalars)
            )
            allowed = (torch.rand(2, 9, 12) < 0.6) | (torch.arange(12) == 3)
            moves.choose(index, allowed, torch.rand(2, 9))
        chosen = moves.chosen_log_probabilities()
        parameters = list(policy.decoder.parameters())
        gradients = torch.autograd.grad(chosen.square().sum(), parameters, materialize_grads=True)
        results.append((chosen, torch.cat([gradient.flatten() for gradient in gradients])))
    plain, cpu = results
    torch.testing.assert_close(cpu[0], plain[0], atol=1e-3, rtol=1e-4)
    assert (cpu[1] - plain[1]).norm() <= 2e-4 * plain[1].norm()


@pytest.mark.parametrize("engine", ["plain", "cpu"])
def test_a_diverged_policy_still_ends_its_tours_and_shows_nan(engine):
    policy = Policy("cvrp", ModelSettings(width=8, layers=1, regret=True))
    policy.decoder.key.weight.data.fill_(np.nan)
    rollout = sample(engine, policy, Batch.of(generate(ProblemSettings(size=9), 0, "test", 0, 2)), 3, 0)
    assert rollout.log_probabilities.sum(dim=2).isnan().all()


def test_draws_are_uniform_unrelated_and_independent_of_the_batch():
    draws = Draws(3, "test", range(40), range(30), CPU)
    values = torch.stack([draws(move) for move in range(40)]).numpy()
    assert values.min() > 0 and values.max() < 1
    assert kstest(values.ravel(), "uniform").pvalue > 0.01
    for axis in range(3):
        assert abs(np.corrcoef(values.ravel(), np.roll(values, 1, axis).ravel())[0, 1]) < 0.02
    part = Draws(3, "test", range(7, 9), range(20, 25), CPU)
    assert np.array_equal(part(33), values[33, 7:9, 20:25])


def test_a_larger_microbatch_may_follow_a_smaller_one():
    engine, policy, gradients = make_engine("cpu", CPU), Policy("cvrp", ModelSettings(width=8, layers=1)), []
    for count in (2, 5, 2):
        batch = Batch.of(generate(ProblemSettings(size=6), 0, "test", 0, count))
        total = roll_out(engine, policy, batch, range(3), forced=True).log_probabilities.sum()
        gradients.append(torch.autograd.grad(total, policy.decoder.key.weight)[0])
    assert gradients[0].any() and torch.equal(gradients[0], gradients[2])
