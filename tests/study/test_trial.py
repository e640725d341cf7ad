import itertools
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from routelab.errors import InputError
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.held_out import prepare_test
from routelab.study.plan import plan_study
from routelab.study.records import JournalEntry
from routelab.study.run_files import Journal, read_journal, read_record
from routelab.study.status import ArmStatus, RunStatus, StudyStatus
from routelab.study.trial import Trial


@pytest.fixture
def prepared(workplace):
    def prepare(name, *overrides):
        plan = plan_study(Path("tiny.yaml"), ["test.0.reference=none", *overrides])
        study, job = StudyFolder(workplace / name), plan.jobs[1]
        for key, test in job.tests.items():
            prepare_test(study, key, test, plan.registry, 1, print)
        return plan, job, study.run(job.key), study

    return prepare


def scores(job, folder):
    return [pq.read_table(folder.scores(key)) for key in job.tests]


def test_a_resumed_run_equals_an_undisturbed_one_and_repeats_no_step(prepared):
    _, job, whole, study = prepared("whole")
    Trial(job, whole, study).run()
    _, job, cut, study = prepared("cut")
    calls = itertools.count()
    assert Trial(job, cut, study, should_stop=lambda: next(calls) == 3).run().status == "interrupted"

    def die(progress):
        if progress.step == 6:
            raise SystemExit

    with pytest.raises(SystemExit):
        Trial(job, cut, study, observe=die).run()
    cut.journal.write_bytes(cut.journal.read_bytes()[:-9])
    record = Trial(job, cut, study).run()
    assert (record.status, record.instances_seen, record.provenance["engine"]) == ("finished", 320, "plain")
    assert len(cut.journal.read_text().splitlines()) == 11
    assert [entry.metrics.get("train/cost") for entry in read_journal(cut)] == [
        entry.metrics.get("train/cost") for entry in read_journal(whole)
    ]
    assert scores(job, cut) == scores(job, whole)


@pytest.mark.parametrize(
    "tear", [lambda whole: b"", lambda whole: whole[:-9], lambda whole: bytes(len(whole))]
)
def test_a_torn_record_is_rebuilt_without_training_again(prepared, tear):
    plan, job, folder, study = prepared("study")
    before = Trial(job, folder, study).run()
    folder.record.write_bytes(tear(folder.record.read_bytes()))
    assert job in plan.missing_jobs(study)
    after = Trial(job, folder, study, train=lambda *_, **__: pytest.fail("trained again")).run()
    lost = {"started_ms", "ended_ms", "busy_seconds", "provenance"}
    assert after.model_dump(exclude=lost) == before.model_dump(exclude=lost)
    assert job not in plan.missing_jobs(study)


def test_a_record_of_a_newer_format_is_not_taken_for_torn(tmp_path):
    RunFolder(tmp_path).record.write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer routelab"):
        read_record(RunFolder(tmp_path))


def test_data_that_changes_under_a_study_fails_the_run_and_keeps_its_policy(prepared):
    box = Path(__file__).parents[1] / "instances" / "box.vrp"
    Path("box.vrp").write_text(box.read_text())
    plan, job, folder, study = prepared("study", "test.0.data=box.vrp")
    Path("box.vrp").write_text(box.read_text().replace("EUC_2D", "CEIL_2D"))
    with pytest.raises(InputError, match="the data changed"):
        Trial(job, folder, study).run()
    assert read_record(folder).status == "failed"
    assert folder.policy.exists()
    assert job in plan.missing_jobs(study)


def test_time_left_uses_each_arms_pace_and_the_runs_at_work():
    slow = ArmStatus("slow", [RunStatus(0, "running", 0.5, 7.0, 100), RunStatus(1)])
    quick = ArmStatus("quick", [RunStatus(0, "finished", 1, 6.0, 20), RunStatus(1, "running", 0.5, 9.0, 20)])
    assert StudyStatus("s", [slow, quick]).seconds_left == 100
    assert StudyStatus("s", [slow, slow, quick]).seconds_left == pytest.approx((150 + 150 + 10) / 3)
    assert (quick.progress, quick.validation_cost) == (0.75, 6.0)


@pytest.mark.parametrize("last_step", [4, 8, 12])
def test_a_timed_run_that_resumes_at_another_pace_keeps_its_final_validation(tmp_path, last_step):
    folder = RunFolder(tmp_path)
    for attempt in ({0: 0, 2: 0.2, 4: 0.5, 8: 0.9}, {3: 0.6, last_step: 1}):
        journal = Journal(folder)
        for step, progress in attempt.items():
            spent = dict.fromkeys(
                ("step", "instances_seen", "trajectories_seen", "seconds", "timestamp_ms"), step
            )
            journal.append(
                JournalEntry(**spent, progress=progress, metrics={"validation/cost": 9 - progress})
            )
    assert [entry.step for entry in read_journal(folder)] == [0, 2, 3, last_step]
    assert read_journal(folder)[-1].metrics == {"validation/cost": 8}
    assert len(folder.journal.read_text().splitlines()) == 4


def test_the_manifest_names_files_left_out_of_a_test(prepared):
    Path("set").mkdir()
    Path("set/box.vrp").write_text((Path(__file__).parents[1] / "instances" / "box.vrp").read_text())
    Path("set/broken.vrp").write_text("NAME: broken")
    plan, _, _, study = prepared("study", "test.0.data=set")
    assert "broken.vrp" in " ".join(plan.manifest(study).tests[0].notices)
