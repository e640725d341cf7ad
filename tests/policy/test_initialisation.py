import torch

from routelab.config.run import ModelSettings
from routelab.policy.policy import Policy


def test_arms_start_their_shared_parameters_alike_whatever_the_global_state():
    small = Policy("cvrp", ModelSettings(width=16, layers=1), seed=4).state_dict()
    torch.manual_seed(99)
    large = Policy(
        "cvrp", ModelSettings(width=16, layers=2, regret=True, query="q1+q2+q_last"), 4
    ).state_dict()
    assert all(torch.equal(value, large[name]) for name, value in small.items())
    assert 0.5 < large["decoder.regret_token"].abs().max() < 1


def test_seeds_differ():
    first, second = (Policy("tsp", ModelSettings(width=16, layers=0), seed) for seed in (0, 1))
    assert not torch.equal(first.decoder.key.weight, second.decoder.key.weight)
