"""Runs with a budget in seconds compare only if they had equal resources."""

from pathlib import Path

import pytest

from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Allocation, Node
from routelab.cluster.timed_runs import check_timed_runs
from routelab.errors import InputError
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_study
from routelab.study.records import SearchRecord, TrialRecord
from routelab.study.run_files import read_record, update_record, write_record
from routelab.study.trial import Trial
from tests.study_fixtures import finish, start

TIMED = ["run.budget={seconds: 0.05}", "factors=null", "test=[]", "seeds=1"]
ONE_CORE = {"threads": "1", "workers": "1", "gpus": "0", "device": "cpu"}


@pytest.fixture
def folder(workplace):
    return StudyFolder(workplace / "study")


def planned(*overrides):
    return plan_study(Path("tiny.yaml"), [*TIMED, *overrides])


def store(folder, *overrides, provenance=ONE_CORE, status="finished", weights="policy.pt"):
    plan = planned(*overrides)
    for job in plan.missing_jobs(folder):
        update_record(folder.run(job.key), job, status=status, provenance=provenance)
        if weights:
            (folder.run(job.key).path / weights).touch()
    write_record(folder.manifest, plan.manifest(folder))


def check(folder, *overrides, cpus=1, gpus=0, workers=1):
    plan = planned(*overrides, f"resources={{cpus: {cpus}, workers: {workers}}}")
    return check_timed_runs(plan, folder, Allocation(cpus, gpus, 1, workers))


@pytest.mark.parametrize("more", [{"cpus": 2}, {"gpus": 1}, {"workers": 2}])
def test_other_resources_train_no_new_seed_but_leave_a_finished_study(folder, more):
    store(folder)
    assert check(folder, "seeds=2") is None
    with pytest.raises(InputError, match=r"resources: the stored run \w+ had \(cpus: 1, workers: 1, gpus: 0"):
        check(folder, "seeds=2", **more)
    assert "stays as it is" in check(folder, **more)
    assert "stays as it is" in check(folder, "test=[{data: uniform:cvrp6, limit: 2}]", **more)
    assert check(folder, "run.budget={seconds: 9}", **more) is None


def test_a_budget_in_instances_takes_any_resources(folder):
    store(folder, "run.budget={instances: 64}")
    assert check(folder, "run.budget={instances: 64}", "seeds=2", cpus=2) is None


def test_a_checkpoint_binds_the_resources_and_an_early_failure_does_not(folder):
    store(folder, status="failed", weights=None)
    assert check(folder, cpus=2) is None
    store(folder, status="interrupted", weights="checkpoint.pt")
    with pytest.raises(InputError, match=r"would give others \(cpus: 2"):
        check(folder, cpus=2)


def test_a_record_without_workers_and_gpus_is_checked_by_what_it_has(folder):
    store(folder, provenance={"threads": "1", "device": "NVIDIA H100"})
    assert check(folder, "seeds=2", gpus=0.5) is None
    with pytest.raises(InputError, match="device: cuda"):
        check(folder, "seeds=2")


def test_runs_of_separate_launches_are_not_brought_together(folder):
    store(folder)
    store(folder, "seeds=[1]", provenance=ONE_CORE | {"threads": "2"})
    with pytest.raises(InputError, match=r"cpus: 2.*cpus: 1.*do not compare"):
        check(folder, "seeds=2")
    store(folder, "seeds=2")  # a study that was finished so keeps its report
    assert "stays as it is" in check(folder, "seeds=2")


def test_a_search_goes_on_only_with_the_resources_of_its_trials(folder):
    search = "search={trials: 2, space: {train.lr: {log: [1e-4, 1e-2]}}}"
    store(folder, "seeds=[7]", status="pruned", weights=None)
    key, (search_key,) = planned("seeds=[7]").jobs[0].key, planned(search).search_keys.values()
    trial = TrialRecord(number=0, state="PRUNED", value=1, values={}, run_key=key, seed=7)
    write_record(folder.search(search_key), SearchRecord(trials=[trial]))
    assert check(folder, search) is None
    with pytest.raises(InputError, match=key):
        check(folder, search, cpus=2)


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_killed_run_has_recorded_its_resources_and_the_launch_starts_nothing(routelab, folder, options):
    def die(progress):
        raise SystemExit

    (job,) = planned().jobs
    files = folder.run(job.key)
    with pytest.raises(SystemExit):
        Trial(job, files, observe=die, reserved=Allocation(1, 0, 1, workers=4).provenance).run()
    (files.path / "checkpoint.pt").touch()
    before = read_record(files)
    code, output = routelab("launch", "tiny.yaml", "--out=study", *options, *(f"--set={s}" for s in TIMED))
    assert (code, "had (cpus: 1, workers: 4, gpus: 0)" in output) == (2, True), output
    assert (read_record(files), folder.manifest.exists()) == (before, False)


def test_the_cpu_engine_is_not_bound_by_a_launchs_gpus(folder):
    store(folder, "run.engine=cpu")
    assert check(folder, "run.engine=cpu", "seeds=2", gpus=1) is None


@pytest.mark.slow
def test_a_refusal_on_a_joined_cluster_leaves_the_stored_plan(folder):
    import_ray(None)
    import ray

    store(folder, provenance=ONE_CORE | {"gpus": "1", "device": "cuda"})
    before = folder.manifest.read_bytes()
    command = ["launch", "tiny.yaml", "--out", folder.path, *(f"--set={key}" for key in [*TIMED, "seeds=2"])]
    with private_ray(Node(2, 0), 1):
        code, output = finish(start(*command, "--address", ray.get_runtime_context().gcs_address))
    assert code == 2 and "would not compare" in output, output
    assert folder.manifest.read_bytes() == before
