from pathlib import Path

import numpy as np
import pytest
import torch

from routelab.config.decoding import Decoding
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate
from routelab.policy.policy import Policy
from routelab.study.plan import plan_run, plan_study
from routelab.training.loop import train
from routelab.training.trainer import Trainer
from tests.plugins.workshop import TINY, settings_with, written

EVERY_KIND = """
@plugins.encoder("blur")
class Blur(torch.nn.Module):
    def __init__(self, problem, model, *, dropout: float = 0.1):
        super().__init__()
        self.mix = torch.nn.Sequential(torch.nn.Linear(model.width, model.width), torch.nn.Dropout(dropout))

    def forward(self, nodes, features):
        near = torch.cdist(features, features).neg().softmax(dim=2)
        return nodes + self.mix(near @ nodes).relu()

@plugins.baseline("median")
class Median(plugins.Baseline):
    def estimate(self, batch, costs):
        return plugins.Estimate(costs.median(dim=1, keepdim=True).values)

@plugins.optimiser("rms")
def rms(groups, train, *, alpha: float = 0.9):
    return torch.optim.RMSprop(groups, alpha=alpha)

@plugins.generator("on_a_line")
def on_a_line(instances, random):
    instances.coordinates[..., 1] = 0.5
    return instances

class Nearest(plugins.StepDecoder):
    def __init__(self):
        super().__init__()
        self.sharpness = torch.nn.Parameter(torch.ones(()))

    def logits(self, points, context, allowed):
        here = points.gather(1, context.current[..., None].expand(-1, -1, points.shape[2]))
        return torch.where(allowed, -self.sharpness * torch.cdist(here, points), -torch.inf)

@plugins.policy("nearest")
def nearest(problem, model, seed):
    return torch.nn.Identity(), Nearest()
"""


def validation_costs(settings, folder):
    seen = []
    outcome = train(settings, 0, folder, observe=seen.append)
    return seen[0].metrics["validation/cost"], seen[-1].metrics["validation/cost"], outcome.engine


@pytest.mark.parametrize(
    ("plugin", "overrides"),
    [
        ("query_term.py", ["model.query=q_last+q_contrast", "model.options.q_contrast.pool=max"]),
        ("distance_bias.py", ["model.logit_bias=nearness", "model.options.nearness.start=0.1"]),
        ("leader_loss.py", ["train.loss=leader"]),
        ("open_routes.py", ["problem.name=open_cvrp"]),
        ("draught_limits.py", ["problem.name=draught", "model.regret=on"]),
    ],
)
def test_each_example_learns_on_the_fast_engine(plugin, overrides, tmp_path):
    before, after, engine = validation_costs(settings_with(plugin, *overrides), tmp_path)
    assert after < 0.97 * before and engine == "cpu"
    assert len(Path(plugin).read_text().splitlines()) < 60
    assert plan_study(Path(plugin).with_suffix(".yaml"), [f"run.{key}" for key in TINY]).jobs


def test_an_open_route_does_not_pay_for_the_way_back():
    settings = settings_with("open_routes.py", "problem.name=open_cvrp")
    problem = Policy("open_cvrp", settings.model).problem
    points, tour = np.array([[[0.0, 0], [3, 0], [3, 4], [0, 1]]]), np.array([[0, 1, 2, 0, 3, 0]])
    instances = problem.instances(points, {"demand": [[0, 1, 1, 1]], "capacity": 2})
    matrix = torch.cdist(torch.tensor(points), torch.tensor(points))
    assert problem.check(instances, tour)[0] == problem.costs(matrix, torch.tensor(tour)[None]).item() == 8


def test_a_boost_of_one_is_the_built_in_loss():
    gradients = []
    for overrides in ([], ["train.loss=leader", "train.options.leader.boost=1"], ["train.loss=leader"]):
        trainer = Trainer(settings_with("leader_loss.py", *overrides), 0, torch.device("cpu"))
        trainer.step()
        gradients.append(trainer.gradient)
    assert torch.equal(gradients[0], gradients[1]) and not torch.equal(gradients[0], gradients[2])


def test_an_edit_changes_the_keys_of_only_the_runs_that_use_the_file():
    def keys():
        return [
            job.key for job in plan_study(Path("query_term.yaml"), ["seeds=1", "run.model.layers=1"]).jobs
        ]

    before = keys()
    Path("query_term.py").write_text(Path("query_term.py").read_text().replace(".abs()", ".square()"))
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [True, False, False]


def test_other_kinds_train_together_and_repeat_exactly(tmp_path):
    chosen = ["model.encoder=blur", "train.baseline=median", "train.trajectories=5", "train.optimiser=rms"]
    settings = settings_with(written(EVERY_KIND), *chosen, "problem.distribution=on_a_line")
    assert (generate(settings.problem, 0, "test", 0, 3).coordinates[..., 1] == 0.5).all()
    first = validation_costs(settings, tmp_path / "a")
    torch.manual_seed(5)
    assert validation_costs(settings, tmp_path / "b") == first and first[1] < first[0]
    with pytest.raises(InputError, match="needs the plug-in that adds blur"):
        load_policy(tmp_path / "a" / "policy.pt")


def test_a_whole_policy_runs_on_the_plain_engine(tmp_path):
    settings = settings_with(written(EVERY_KIND), "model.policy=nearest", "problem.name=tsp")
    assert validation_costs(settings, tmp_path)[2] == "plain"
    assert load_policy(tmp_path / "policy.pt", settings.registry).decoder.sharpness > 1.05


@pytest.mark.parametrize("regret", ["off", "on"])
def test_the_pointer_network_learns_and_keeps_each_beams_state(regret, tmp_path):
    chosen = [
        "model.policy=pointer",
        "problem.name=tsp",
        f"model.regret={regret}",
        "validation.decode=sample:1",
    ]
    settings = plan_run(None, [*TINY, *chosen, "train.lr=1e-2", "budget.instances=5120"]).settings
    before, after, _ = validation_costs(settings, tmp_path)
    assert after < 0.9 * before
    policy, instances = load_policy(tmp_path / "policy.pt"), generate(settings.problem, 0, "test", 0, 64)
    greedy, one, many = (
        solve(policy, instances, Decoding(decode=mode)) for mode in ("greedy", "beam:1", "beam:30")
    )
    assert np.array_equal(greedy.tours, one.tours) and many.costs.mean() < greedy.costs.mean()


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        ("import no_such_module", "", r"mine\.py, line 3: ModuleNotFoundError"),
        ("def broken(:", "", r"mine\.py, line 3: SyntaxError"),
        ("x = 1", "", r"mine\.py: it adds nothing"),
        ("@plugins.loss\ndef mine(samples): ...", "", r"line 3: .*give it a lower-case name"),
        (
            '@plugins.baseline("my")\n@plugins.loss("my")\nclass Mine: ...',
            "",
            r"line 3: the name my is taken",
        ),
        ('@plugins.loss("mine")\ndef mine(samples, *, k=1): ...', "", r"line 3: the setting k needs a type"),
        (
            '@plugins.loss("mine")\ndef mine(samples):\n    return samples.costs',
            "train.loss=mine",
            r"line 3: mine returned shape \(2, 3\), not a scalar",
        ),
        (
            '@plugins.loss("mine")\ndef mine(samples):\n    return samples.rewards',
            "train.loss=mine",
            r"line 5: AttributeError",
        ),
        (
            '@plugins.query_term("q_mine")\nclass Mine(plugins.QueryTerm):\n'
            "    def describe(self, candidates, nodes):\n        return nodes.mean(dim=1)",
            "model.query=q_mine+q_last",
            r"line 3: describe returned shape \(2, 16\)",
        ),
        (
            '@plugins.generator("mine")\ndef mine(instances, random):\n    return instances[:1]',
            "problem.distribution=mine",
            r"line 3: mine returned coordinates",
        ),
        (
            '@plugins.problem("mine")\nclass Mine(plugins.Tsp):\n'
            "    def allowed(self, batch, state):\n        return torch.ones_like(state.unvisited)",
            "problem.name=mine",
            r"line 3: allowed must leave a finished trajectory exactly one move",
        ),
        (
            '@plugins.problem("mine")\nclass Mine(plugins.Cvrp):\n    def context(self, batch, state):\n'
            "        return plugins.Context(state.current, state.first, batch.capacity[:, None] / 50)",
            "problem.name=mine",
            r"line 3: the context now holds .* \(CHANGELOG",
        ),
        (
            '@plugins.problem("mine")\nclass Mine(plugins.Cvrp):\n    def costs(self, distances, paths):\n'
            "        return 2 * super().costs(distances, paths)",
            "problem.name=mine",
            r"line 3: a tour costs .* in training and .* by check",
        ),
        (EVERY_KIND, "model.options.blur.dropuot=0", r"unknown key\. Did you mean dropout"),
        (EVERY_KIND, "model.options.blur.dropout=some", r"dropout: expected a number"),
        (EVERY_KIND, "train.baseline=medain", r"Did you mean median"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(source, override, message):
    with pytest.raises(InputError, match=message):
        settings_with(written(source), *filter(None, [override]))
