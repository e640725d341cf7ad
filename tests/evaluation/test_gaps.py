"""The gap is 100 (cost - reference) / |reference|, whatever the sign of the problem's costs."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from routelab.config.run import ModelSettings
from routelab.config.scoring import ScoringSettings
from routelab.evaluation.policy_files import save_policy
from routelab.evaluation.references import References
from routelab.evaluation.scoring import score_dataset
from routelab.instances.datasets import load_dataset
from routelab.policy.policy import Policy
from tests.study_fixtures import routelab, workplace  # noqa: F401

PRIZE = '''
from routelab import plugins

@plugins.problem("prize")
class Prize(plugins.Tsp):
    """A prize of 20, less the tour's length."""

    def costs(self, distances, paths):
        return super().costs(distances, paths) - 20

    def check(self, instances, tours):
        return super().check(instances, tours) - 20
'''
UNTRAINED = """
plugins: [prize.py]
run:
  problem: {name: prize, size: 3}
  model: {width: 8, heads: 2, head_width: 4, layers: 1, feed_forward: 8}
  budget: {instances: 0}
  validation: {instances: 2}
  engine: plain
"""


@pytest.fixture
def evaluate(routelab, workplace):  # noqa: F811
    """Scores on one triangle: each tour is 12 long, so it costs 12 in tsp.pt and -8 in prize/policy.pt."""
    np.savez("triangle.npz", locs=[[[0, 0], [3, 0], [3, 4]]])
    save_policy(Policy("tsp", ModelSettings(width=8, layers=0)), workplace / "tsp.pt")
    (workplace / "prize.py").write_text(PRIZE)
    (workplace / "prize.yaml").write_text(UNTRAINED)
    code, output = routelab("train", "prize.yaml", "--out", "prize")
    assert code == 0, output

    def run(policy, reference):
        (workplace / "costs.txt").write_text(f"{reference}\n")
        options = "--plugin prize.py --engine plain --reference costs.txt --out scores.parquet"
        return routelab("evaluate", policy, "triangle.npz", *options.split())

    return run


@pytest.mark.parametrize(("reference", "gap"), [(-10, 20), (-8, 0), (-5, -60)])
def test_a_negative_cost_above_its_reference_has_a_positive_gap(evaluate, reference, gap):
    code, output = evaluate("prize/policy.pt", reference)
    assert code == 0, output
    assert pq.read_table("scores.parquet")["gap"].to_pylist() == [pytest.approx(gap)]


@pytest.mark.parametrize(
    ("policy", "reference", "sign"), [("prize/policy.pt", 10, "negative"), ("tsp.pt", -12, "positive")]
)
def test_a_reference_of_the_other_sign_is_refused(evaluate, policy, reference, sign):
    code, output = evaluate(policy, reference)
    cause = f"costs.txt: the reference of instance 0 is {reference}, but the problem's costs are {sign}"
    assert (code, cause in " ".join(output.split())) == (2, True), output


def test_only_a_cost_of_0_has_a_gap_to_a_reference_of_0(tmp_path):
    path = str(tmp_path / "two.npz")
    np.savez(path, locs=[[[5, 5], [5, 5]], [[0, 0], [3, 4]]])
    policy, references = (
        Policy("tsp", ModelSettings(width=8, layers=0)),
        References(np.zeros(2), ["a"] * 2, []),
    )
    scores = score_dataset(policy, load_dataset(path), references, ScoringSettings(data=path), engine="plain")
    assert scores["gap"].to_pylist() == [0, None]


def test_scores_count_the_routes_beyond_a_files_vehicles(tmp_path):
    for vehicles in (1, 3):
        rows = "".join(f"{node} {node} 0 {min(node, 1)} 0 99 0\n" for node in range(4))
        (tmp_path / f"{vehicles}.txt").write_text(f"NUMBER CAPACITY\n{vehicles} 1\nCUST NO. XCOORD.\n{rows}")
    policy, references = (
        Policy("vrptw", ModelSettings(width=8, layers=0)),
        References(np.ones(2), ["a"] * 2, []),
    )
    test = ScoringSettings(data=str(tmp_path))
    scores = score_dataset(policy, load_dataset(test.data), references, test, engine="plain")
    assert scores["excess_routes"].to_pylist() == [2, 0]
