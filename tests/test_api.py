import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import routelab
from routelab.config.run import ModelSettings
from routelab.policy.policy import Policy

EXAMPLES = Path(__file__).parents[1] / "examples"
NOTEBOOK = """
import routelab

study = {
    "plugins": ["open_routes.py", "leader_loss.py"],
    "run": {
        "problem": {"name": "open_cvrp", "size": 5},
        "model": {"width": 16, "layers": 1, "feed_forward": 16},
        "budget": {"instances": 64},
    },
    "factors": {"train.loss": ["reinforce", "leader"]},
}

def policies():
    runs = routelab.run_study(routelab.load_study(study, {"seeds": 1}), "out").runs
    assert list(runs.status) == ["finished"] * 2, runs.reason
    return [f"out/runs/{key}/policy.pt" for key in runs.run_key]

before = policies()
with open("leader_loss.py", "a") as file:
    file.write("# edited")
after = policies()
assert before[0] == after[0] and before[1] != after[1]
print(routelab.solve(routelab.load_policy(after[1], ["open_routes.py"]), [[0, 0], [30, 40]], [0, 1], 1))
"""


def test_a_notebook_runs_a_study_with_plugins_twice_and_solves_an_instance(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "Solution(tour=[0, 1, 0], cost=50.0)\n", done.stderr


def test_a_dictionary_is_checked_like_a_file():
    plan = routelab.load_study({"factors": {"train.lr": np.array([1e-5, 1e-3])}}, {"run.model.regret": True})
    assert [(job.settings.train.lr, job.settings.model.regret) for job in plan.jobs[:2]] == [
        (1e-5, True),
        (1e-3, True),
    ]
    with pytest.raises(
        routelab.InputError, match=r"the study: run\.train\.lrr: unknown key\. Did you mean lr"
    ):
        routelab.load_study({"run": {"train": {"lrr": 1}}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"demand": [0, 1]}, "it has no capacity, which the cvrp needs"),
        ({"demand": [1], "capacity": 3}, "one for each node, the depot first"),
        ({"demand": [0, 4], "capacity": 3}, "above the capacity"),
        ({"demand": [0, 1], "capacity": 3, "decode": "best"}, "not greedy"),
        ({}, "it has no demand"),
    ],
)
def test_solve_names_what_is_wrong(arguments, message):
    with pytest.raises(routelab.InputError, match=message):
        routelab.solve(Policy("cvrp", ModelSettings(width=8, layers=0)), [[0, 0], [1, 1]], **arguments)
