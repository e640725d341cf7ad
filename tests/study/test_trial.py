import contextlib
import itertools
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from routelab.errors import InputError
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.plan import plan_study
from routelab.study.records import JournalEntry
from routelab.study.reference_jobs import ReferenceQueue
from routelab.study.run_files import Journal, read_journal, read_record
from routelab.study.status import ArmStatus, Monitor, RunStatus, StudyStatus
from routelab.study.trial import Trial
from routelab.study.wanted import Step, wanted

DRIFTING = """
from routelab import plugins

calls = 0


@plugins.problem("drifting")
class Drifting(plugins.Cvrp):
    def node_features(self, batch):
        global calls
        calls += 1
        return super().node_features(batch) * (-3) ** (calls % 2) * calls
"""


@pytest.fixture
def prepared(workplace):
    def prepare(name, *overrides):
        plan = plan_study(Path("tiny.yaml"), ["test.0.reference=none", *overrides])
        study, job = StudyFolder(workplace / name), plan.jobs[1]
        ReferenceQueue(plan, study, print, print)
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


def test_data_that_changes_under_a_study_fails_the_test_and_keeps_its_policy(prepared):
    box = Path(__file__).parents[1] / "instances" / "box.vrp"
    Path("box.vrp").write_text(box.read_text())
    plan, job, folder, study = prepared("study", "test.0.data=box.vrp")
    Path("box.vrp").write_text(box.read_text().replace("EUC_2D", "CEIL_2D"))
    (reason,) = Trial(job, folder, study).run().failed_tests.values()
    assert "the data changed" in reason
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


TWO_TESTS = (
    "test=[{data: uniform:cvrp6, limit: 4, reference: none}, {data: mixed:cvrp7, limit: 4, reference: none}]"
)


def test_a_test_that_fails_spoils_neither_the_training_nor_later_tests(prepared):
    plan, job, folder, study = prepared("study", TWO_TESTS)
    first, second = job.tests
    study.references(first).write_text("damaged")
    with contextlib.suppress(InputError):
        Trial(job, folder, study).run()
    assert (read_record(folder).status, folder.scores(second).exists()) == ("finished", True)
    run = Monitor(study).read(plan.manifest()).arms[1].runs[0]
    assert (run.state, run.reason.startswith("uniform:cvrp6")) == ("test failed", True)
    assert wanted(plan, study, {Step(job.key, first)}) == [each for each in plan.jobs if each != job]

    study.references(first).unlink()
    prepared("study", TWO_TESTS)
    assert job in wanted(plan, study)
    assert (Trial(job, folder, study).run().failed_tests, len(scores(job, folder))) == ({}, 2)


def test_a_policy_that_is_trained_again_keeps_no_score_of_the_lost_one(prepared):
    _, job, folder, study = prepared("study")
    before = Trial(job, folder, study).run()
    (key,), (genuine,) = job.tests, scores(job, folder)
    pq.write_table(genuine.take([1, 0, 2, 3]), folder.scores(key))  # as another machine's policy gave them
    folder.policy.unlink()
    _, job, folder, study = prepared("study", TWO_TESTS)
    after = Trial(job, folder, study).run()
    assert (scores(job, folder)[0], after.started_ms > before.started_ms) == (genuine, True)


def test_a_plugins_state_does_not_carry_from_one_test_to_the_next(prepared):
    Path("drifting.py").write_text(DRIFTING)
    arm = ["plugins=[drifting.py]", "run.problem.name=drifting"]
    _, both, after_another, study = prepared("both", *arm, TWO_TESTS)
    Trial(both, after_another, study).run()
    _, second, alone, study = prepared(
        "second", *arm, "test=[{data: mixed:cvrp7, limit: 4, reference: none}]"
    )
    Trial(second, alone, study).run()
    assert scores(both, after_another)[1] == scores(second, alone)[0]
