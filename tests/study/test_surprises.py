"""Studies that would run, but answer another question than the one asked."""

import pytest

from routelab import InputError, load_study
from routelab.config.run import ModelSettings
from routelab.evaluation.policy_files import save_policy
from routelab.instances.datasets import load_dataset
from routelab.policy.policy import Policy
from routelab.study.plan import plan_run


@pytest.mark.parametrize("factor", ["train.regret_weight", "train.warmup", "train.rollout_alpha"])
def test_a_factor_that_nothing_reads_is_refused(factor):
    with pytest.raises(InputError, match=f"same settings.*{factor} has no effect"):
        load_study({"factors": {factor: [0.1, 0.2]}})


def test_the_default_test_has_the_runs_capacity():
    (test,) = load_study({"run": {"problem": {"capacity": 100}}}).tests.values()
    assert set(load_dataset(test.data, 3).parts[0].instances.capacity) == {100}


def test_a_variant_does_not_take_its_parents_folder(tmp_path):
    (tmp_path / "parent.yaml").write_text("name: parent")
    (tmp_path / "child.yaml").write_text("extends: parent.yaml")
    assert load_study(tmp_path / "child.yaml").name == "child"


@pytest.mark.filterwarnings("ignore")
def test_fine_tuning_keeps_a_shared_switch_and_a_published_row_does_not(tmp_path):
    save_policy(Policy("cvrp", ModelSettings(width=8, layers=1)), tmp_path / "a.pt")
    stored = {"model.checkpoint": tmp_path / "a.pt"}
    arms = {"tuned": stored, "published": stored | {"budget": {"instances": 0}}}
    plan = load_study({"run": {"model.regret": True}, "arms": arms})
    assert [arm.settings.model.regret for arm in plan.study.arms] == [True, False]


def test_a_short_reference_file_is_found_when_planning(tmp_path):
    (tmp_path / "costs.txt").write_text("4.0\n4.1\n")
    with pytest.raises(InputError, match=r"costs\.txt"):
        load_study({"test": [{"data": "uniform:cvrp5", "limit": 9, "reference": tmp_path / "costs.txt"}]})


def test_a_key_beside_the_run_block_is_refused(tmp_path):
    (tmp_path / "run.yaml").write_text("run: {problem: {size: 5}}\nbudget: {instances: 64}")
    with pytest.raises(InputError, match="line 2: budget: beside"):
        plan_run(tmp_path / "run.yaml")
