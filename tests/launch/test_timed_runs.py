"""Runs with a budget in seconds compare only if a second bought each of them the same."""

from pathlib import Path

import pytest

from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Node
from routelab.study import keys
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_study
from routelab.study.records import SearchRecord, TrialRecord
from routelab.study.run_files import read_record, update_record, write_record
from routelab.study.trial import Trial
from tests.study_fixtures import finish, start

TIMED = ["run.budget={seconds: 0.05}", "factors=null", "test=[]", "seeds=1"]
SEARCH = "search={trials: 2, space: {train.lr: {log: [1e-4, 1e-2]}}}"
ELSEWHERE = {"processor": "Another Model"}


@pytest.fixture
def folder(workplace):
    return StudyFolder(workplace / "study")


@pytest.fixture
def dry_run(routelab):
    def run(*overrides):
        settings = (f"--set={setting}" for setting in [*TIMED, *overrides])
        return routelab("launch", "tiny.yaml", "--out=study", "--dry-run", *settings)

    return run


def planned(*overrides):
    return plan_study(Path("tiny.yaml"), [*TIMED, *overrides])


def keys_of(*overrides):
    plan = planned(SEARCH, *overrides)
    return {plan.jobs[0].key, *plan.search_keys.values()}


def store(folder, *overrides, provenance=ELSEWHERE, status="finished", weights="policy.pt"):
    plan = planned(*overrides)
    for job in plan.missing_jobs(folder):
        update_record(folder.run(job.key), job, status=status, provenance=provenance)
        if weights:
            (folder.run(job.key).path / weights).touch()
    write_record(folder.manifest, plan.manifest(folder))


@pytest.mark.parametrize("more", ["resources.cpus=2", "resources.gpus=0.5", "resources.workers=2"])
def test_resources_enter_the_keys_of_timed_runs_only(workplace, more):
    counted = "run.budget={instances: 64}"
    assert keys_of().isdisjoint(keys_of(more))
    assert keys_of(counted) == keys_of(counted, more)


def test_a_faster_engine_makes_only_timed_runs_stale(workplace, monkeypatch):
    timed, counted = keys_of(), keys_of("run.budget={instances: 64}")
    monkeypatch.setattr(keys, "SPEED_REVISION", 99, raising=False)
    assert (timed & keys_of(), counted) == (set(), keys_of("run.budget={instances: 64}"))


def test_another_processor_trains_no_new_seed_but_leaves_a_finished_study(folder, dry_run):
    store(folder)
    code, output = dry_run("seeds=2")
    assert (code, "has processor Another Model and this launch has processor" in output) == (2, True), output
    assert dry_run()[0] == dry_run("test=[{data: uniform:cvrp6, limit: 2}]")[0] == 0
    store(folder, "run.budget={instances: 64}")
    assert dry_run("run.budget={instances: 64}", "seeds=2")[0] == 0


def test_a_checkpoint_binds_the_machine_and_an_early_failure_does_not(folder, dry_run):
    store(folder, status="failed", weights=None)
    assert dry_run()[0] == 0
    store(folder, status="interrupted", weights="checkpoint.pt")
    assert dry_run()[0] == 2


def test_a_run_whose_key_holds_no_resources_is_checked_by_its_record(folder, dry_run):
    store(folder, provenance={"threads": "4"})
    assert "has threads 4 and this launch has threads 1" in dry_run("seeds=2")[1]


def test_runs_of_separate_machines_are_not_brought_together(folder, dry_run):
    store(folder)
    store(folder, "seeds=[1]", provenance={"processor": "A Third Model"})
    assert dry_run("seeds=2")[0] == 2


def test_a_search_goes_on_only_on_the_machine_of_its_trials(folder, dry_run):
    store(folder, "seeds=[7]", status="pruned", weights=None)
    key, (search_key,) = planned("seeds=[7]").jobs[0].key, planned(SEARCH).search_keys.values()
    trial = TrialRecord(number=0, state="PRUNED", value=1, values={}, run_key=key, seed=7)
    write_record(folder.search(search_key), SearchRecord(trials=[trial]))
    assert f"the stored run {key} has" in dry_run(SEARCH)[1]


def test_a_killed_run_has_recorded_this_machine_and_may_resume_on_it(folder, dry_run):
    def die(progress):
        raise SystemExit

    (job,) = planned().jobs
    files = folder.run(job.key)
    with pytest.raises(SystemExit):
        Trial(job, files, observe=die).run()
    (files.path / "checkpoint.pt").touch()
    assert (bool(read_record(files).provenance["processor"]), dry_run()[0]) == (True, 0)


@pytest.mark.slow
def test_a_refusal_on_a_joined_cluster_leaves_the_stored_plan(folder):
    import_ray(None)
    import ray

    store(folder)
    before = folder.manifest.read_bytes()
    command = ["launch", "tiny.yaml", "--out", folder.path, *(f"--set={key}" for key in [*TIMED, "seeds=2"])]
    with private_ray(Node(2, 0), 1):
        code, output = finish(start(*command, "--address", ray.get_runtime_context().gcs_address))
    assert code == 2 and "do not compare" in output, output
    assert folder.manifest.read_bytes() == before
