import shutil
from pathlib import Path

import pytest

from routelab.config.run import ModelSettings
from routelab.errors import InputError
from routelab.evaluation.policy_files import save_policy
from routelab.policy.policy import Policy
from routelab.study.jobs import JobQueue
from routelab.study.plan import plan_run, plan_study

pytestmark = pytest.mark.usefixtures("workplace")
TESTS = Path(__file__).parents[1]
SMALL = ModelSettings(width=8, heads=1, head_width=8, layers=1, feed_forward=8)


def plan(*overrides):
    return plan_study(Path("tiny.yaml"), overrides)


def keys(*overrides):
    return {job.key for job in plan(*overrides).jobs}


def test_a_key_ignores_names_presets_tests_and_resources():
    renamed = ["name=other", "factors=null", "arms={a: , b: {preset: regret, model.query: q_last}}"]
    assert keys(*renamed, "test=[]", "resources.cpus=2") == keys()
    assert plan_run(Path("run.yaml"), seed=1).key in keys()


def test_a_key_follows_settings_seed_and_numerics(monkeypatch):
    before = keys()
    assert len(before) == 4
    assert before < keys("seeds=3")
    assert before.isdisjoint(keys("run.train.lr=2e-3"))
    monkeypatch.setattr("routelab.study.keys.NUMERICS_VERSION", 0)
    assert before.isdisjoint(keys())


def test_a_checkpoint_enters_by_content_and_brings_its_architecture():
    save_policy(Policy("cvrp", SMALL, 1), Path("a.pt"))
    shutil.copy("a.pt", "b.pt")
    first = plan_run(None, ["model.checkpoint=a.pt"])
    assert first.settings.model.width == 8
    assert plan_run(None, ["model.checkpoint=b.pt"]).key == first.key
    save_policy(Policy("cvrp", SMALL, 2), Path("a.pt"))
    assert plan_run(None, ["model.checkpoint=a.pt"]).key != first.key
    with pytest.raises(InputError, match="a cvrp policy"):
        plan_run(None, ["model.checkpoint=a.pt", "problem.name=tsp"])


def test_a_tests_key_follows_its_data_and_decoding_but_not_its_name():
    box = Path(shutil.copy(TESTS / "instances" / "box.vrp", "."))
    before = plan("test=[{data: box.vrp}]").tests.keys()
    assert plan("test=[{data: box.vrp, name: other}]").tests.keys() == before
    assert plan("test=[{data: box.vrp, augment: 8}]").tests.keys() != before
    box.write_text("COMMENT : edited\n" + box.read_text())
    assert plan("test=[{data: box.vrp}]").tests.keys() != before


def test_a_test_for_another_problem_is_refused():
    with pytest.raises(InputError, match=r"line 12: test\.0\.data: .* cvrp data, but .* solves the tsp"):
        plan("run.problem.name=tsp")


def test_unequal_budgets_are_pointed_out_but_an_untrained_row_is_not():
    assert "different budgets" in plan("factors.budget.instances=[64, 128]").notices[0]
    assert not plan("factors.budget.instances=[64, 0]").notices


def test_the_costliest_jobs_go_first_and_then_seed_by_seed():
    order = [(job.arm, job.seed) for job in iter(JobQueue(plan().jobs).next_job, None)]
    assert order == [("regret=on", 0), ("regret=on", 1), ("regret=off", 0), ("regret=off", 1)]


@pytest.mark.parametrize("name", ["regret", "decoder_query", "baseline"])
def test_each_paper_study_keeps_its_small_studys_arms(name):
    small, paper = (plan_study(TESTS.parent / "ablations" / part / f"{name}.yaml") for part in ("", "paper"))
    assert [arm.levels for arm in paper.study.arms] == [arm.levels for arm in small.study.arms]
    assert {job.settings.problem.size for job in paper.jobs} == {100}
    assert not small.notices


def test_mtvrp_is_tested_on_each_variant_and_orienteering_reports_its_prize():
    manifest = plan_study({"run": {"problem": {"name": "mtvrp", "size": 5}}}).manifest()
    assert len({test.data for test in manifest.tests}) == len(manifest.primary) == 16
    assert (manifest.tests[-1].data, manifest.maximises) == ("uniform:ovrpbltw5", None)
    assert plan_study({"run": {"problem": {"name": "op", "size": 5}}}).manifest().maximises == "prize"
