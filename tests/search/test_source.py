"""Searches on real Optuna and MLflow stores. A formula stands in for training, so the answer is known."""

import math
import re
from collections import Counter
from pathlib import Path

import optuna
import pandas as pd
import pyarrow.parquet as pq
import pytest

from routelab.files import replacing
from routelab.launch.work import Work
from routelab.reporting.report import write_report
from routelab.reporting.searches import write_best_settings
from routelab.search.importance import importances
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_run, plan_study
from routelab.study.records import JournalEntry
from routelab.study.run_files import Journal, end_record, read_record
from routelab.tracking.recorder import Recorder
from tests.synthetic_study import scores

SPACE = """\
train.lr: {log: [1e-4, 1e-1]}
train.schedule: {choice: [constant, cosine, steps]}
train.warmup: {float: [0, 0.5], when: {train.schedule: cosine}}
train.milestones: {choice: [[0.5], [0.5, 0.9]]}
"""
POINTS = 9


class Driver:
    """Plays the runner's part. The best rate is 0.01."""

    def __init__(self, *overrides, space=SPACE, out="study"):
        Path("space.yaml").write_text(space)
        settings = [
            "search={space: space.yaml, trials: 6}",
            f"run.validation.points={POINTS}",
            "test=[]",
            *overrides,
        ]
        self.plan, self.folder = plan_study(Path("tiny.yaml"), settings), StudyFolder(Path(out).resolve())
        self.source, self.jobs = Work(self.plan, self.folder), []
        self.source.store_plan()

    def train(self, job):
        files, status = self.folder.run(job.key), "finished"
        files.path.mkdir(parents=True, exist_ok=True)
        if job.settings.train.lr > 1:
            return end_record(files, job, "failed", reason="diverged", would_repeat=True)
        journal = Journal(files)
        for point in range(POINTS + 1):
            cost = 5 + abs(math.log10(job.settings.train.lr) + 2) + 1 / (1 + point)
            spent = dict.fromkeys(
                ("step", "instances_seen", "trajectories_seen", "seconds", "timestamp_ms"), point
            )
            journal.append(JournalEntry(**spent, progress=point / POINTS, metrics={"validation/cost": cost}))
            if job.role == "tuning" and self.source.should_prune(job, point, cost):
                status = "pruned"
                break
        return end_record(files, job, status)

    def run(self):
        while job := self.source.next_job():
            self.jobs.append(job)
            self.source.job_ended(job, self.train(job))
        return self.plan.searches(self.folder)

    def stored(self):
        url = f"sqlite:///{self.folder.path}/optuna.db"
        return [optuna.load_study(study_name=name, storage=url) for name in optuna.get_all_study_names(url)]


def test_arms_tune_side_by_side_and_their_runs_use_the_best_trial(workplace):
    driver = Driver("search.budget.instances=90")
    searches = driver.run()
    order = [(job.arm, job.role) for job in driver.jobs]
    assert order[:4] == [("regret=off", "tuning"), ("regret=on", "tuning")] * 2
    assert order[-5:] == [
        *[("regret=off", "evidence")] * 2,
        ("regret=on", "tuning"),
        *[("regret=on", "evidence")] * 2,
    ]
    for job in driver.jobs:
        if job.role == "tuning":
            assert (job.tests, job.settings.budget.instances, job.seed in (0, 1)) == ({}, 90, False)
        else:
            assert (job.settings.train.lr, job.settings.budget.instances) == (
                searches[job.arm].best.values["train.lr"],
                320,
            )
    for study, trials in zip(driver.stored(), searches.values(), strict=True):
        assert [trial.state.name for trial in study.trials] == [trial.state for trial in trials.begun]
        assert (len(study.trials), trials.left, study.best_value) == (6, 0, trials.best.value)
        # The space lacks the preset's milestones, and the first trial has them all the same.
        assert trials.begun[0].values == {
            "train.lr": 1e-3,
            "train.schedule": "constant",
            "train.milestones": [0.9, 0.95],
        }
        for trial in study.trials:
            assert ("train.warmup" in trial.params) == (trial.params["train.schedule"] == "cosine")
            assert 0 not in trial.intermediate_values


@pytest.mark.parametrize(
    ("sampler", "pruner"), [("tpe", "halving"), ("qmc", "hyperband"), ("random", "median")]
)
def test_each_method_nears_the_best_rate(workplace, sampler, pruner):
    trials = Driver("factors=null", f"search={{trials: 16, sampler: {sampler}, pruner: {pruner}}}").run()[
        "tuned"
    ]
    assert abs(math.log10(trials.best.values["train.lr"]) + 2) < 0.5  # the arm's own is 1 away
    assert len({trial.values["train.lr"] for trial in trials.begun}) == 16
    assert trials.count("PRUNED") > 0
    if pruner == "halving":
        assert {trial.points for trial in trials.begun if trial.state == "PRUNED"} <= {1, 3}


def test_a_search_resumes_from_any_point_and_extends(workplace):
    first = Driver("factors=null", "search.parallel=2")
    untold, unfinished = first.source.next_job(), first.source.next_job()
    assert first.source.next_job().role == "evidence"  # the search is at its limit
    first.train(untold)
    first.source.should_prune(unfinished, 1, 0.0)
    first.stored()[0].ask()  # a kill before the trial had any value

    second = Driver("factors=null")
    trials = second.run()["tuned"]
    assert (second.jobs[0], untold in second.jobs) == (unfinished, False)
    assert (len(second.stored()[0].trials), trials.left) == (6, 0)

    third = Driver("factors=null", "search.trials=8", "name=renamed")
    extended = third.run()["tuned"]
    assert (extended.begun[:6], sum(job.role == "tuning" for job in third.jobs)) == (trials.begun, 2)
    assert len({trial.values["train.lr"] for trial in extended.begun}) == 8
    assert Driver("factors=null").run()["tuned"] == trials  # fewer again: the later ones do not count


def test_failed_trials_keep_their_reason_and_the_search_goes_on(workplace):
    space = "train.lr: {log: [1e-3, 1e3]}\ntrain.trajectories: {choice: [1, 6]}"
    trials = Driver("factors=null", "search={trials: 9, sampler: qmc}", space=space).run()["tuned"]
    reasons = Counter(trial.reason.partition(":")[0] for trial in trials.begun if trial.state == "FAIL")
    assert (reasons["invalid settings"], reasons["diverged"] > 0, trials.left) == (4, True, 0)
    assert trials.best.values["train.lr"] < 1


def test_importance_finds_the_one_parameter_that_matters(workplace):
    driver = Driver("factors=null", "search={trials: 24, sampler: qmc}")
    begun, space = driver.run()["tuned"].begun, driver.plan.study.search.space
    shares = importances(begun, space)
    assert (max(shares, key=shares.get), sum(shares.values())) == ("train.lr", pytest.approx(1))
    assert importances(begun[:3], space) == {}


def test_the_report_comes_from_the_store_alone_and_names_an_arm_without_a_good_trial(workplace, with_store):
    arms = "arms={'a/../$b': , wild: {train.batch_size: 4}}"
    driver = Driver("factors=null", arms, "search.trials=8", space="train.lr: {log: [1e-4, 1e-3]}")
    train = driver.train
    driver.train = lambda job: (
        end_record(driver.folder.run(job.key), job, "failed", reason="out of memory", would_repeat=True)
        if job.arm == "wild"
        else train(job)
    )
    best = driver.run()["a/../$b"].best
    with Recorder(driver.folder, None):
        pass
    report = write_report(None, f"sqlite:///{with_store}/mlflow.db", "tiny", Path("elsewhere"))
    notes = " ".join(report.summary.caveats)
    assert (
        "“wild” has no runs, because none of its 8 trials succeeded (the first failure: out of memory)"
        in notes
    )
    assert re.search("The best train.lr .* at the high edge", notes)
    table = pd.read_parquet(report.path / "trials.parquet")
    assert table.groupby("arm").size().to_dict() == {"a/../$b": 8, "wild": 8}
    assert table.loc[table["best"], ["train.lr", "value"]].values.tolist() == [
        [best.values["train.lr"], best.value]
    ]
    assert {"figures/search.png", "figures/slices.png"} < set(report.summary.files)

    [file] = (report.path / "best").iterdir()
    Path("more.yaml").write_text(f"extends: {file}\nseeds: 2")
    finals = [job.key for job in driver.jobs if job.role == "evidence"]
    assert [job.key for job in plan_study(Path("more.yaml")).jobs] == finals
    assert plan_run(file).key == finals[0]


def losing_trial_one():
    driver = Driver("factors=null")
    train = driver.train

    def unlucky(job):
        files = driver.folder.run(job.key)
        if (record := read_record(files)) and record.trial == 1:
            return end_record(files, job, "failed", reason="its worker was lost")
        return train(job)

    driver.train = unlucky
    return driver


def test_a_lost_worker_leaves_its_trial_to_the_next_launch(workplace):
    first = losing_trial_one()
    trials = first.run()["tuned"]
    assert (trials.left, trials.count("FAIL"), trials.begun[1].reason) == (1, 0, "its worker was lost")
    assert not any(job.arm == "tuned" and job.role == "evidence" for job in first.jobs)
    second = Driver("factors=null")
    trials = second.run()["tuned"]
    assert (trials.left, trials.count("FAIL")) == (0, 0)
    assert [job.role for job in second.jobs if job.arm == "tuned"] == ["tuning", "evidence", "evidence"]


def test_a_trial_that_fails_in_three_launches_no_longer_holds_up_its_search(workplace):
    launches = [losing_trial_one().run()["tuned"] for _ in range(3)]
    assert [(trials.left, trials.count("FAIL")) for trials in launches] == [(1, 0), (1, 0), (0, 1)]


def test_the_best_settings_bring_their_plugins(workplace):
    Path("idea.py").write_text(
        "from routelab import plugins\n\n@plugins.loss('mine')\ndef mine(*given):\n    pass\n"
    )
    driver = Driver("factors=null", "plugins=[idea.py]", "search.trials=1")
    searches = driver.run()
    write_best_settings(driver.folder.path, driver.plan.manifest(driver.folder), searches)
    best = plan_study(driver.folder.path / "best" / "tuned.yaml")
    assert [Path(plugin.path).name for plugin in best.registry.plugins] == ["idea.py"]


def test_all_trials_of_a_search_have_one_seed_that_is_no_evidence_seed(workplace):
    seeds = {trial.seed for trial in Driver("factors=null").run()["tuned"].begun}
    assert len(seeds) == 1 and seeds.pop() >= 2**31


@pytest.mark.parametrize("at_once", [1, 6])
def test_trials_with_equal_settings_share_one_run(workplace, at_once):
    driver = Driver("factors=null", "search.pruner=none", space="train.lr: {choice: [1e-3, 1e-2]}")
    tuning = []
    while jobs := [job for _ in range(at_once) if (job := driver.source.next_job())]:
        for job in jobs:
            tuning += [job.key] * (job.role == "tuning")
            driver.source.job_ended(job, driver.train(job))
    trials = driver.plan.searches(driver.folder)["tuned"]
    assert (len(tuning), trials.count("COMPLETE"), sum(t.progress for t in trials.begun)) == (2, 6, 2)
    assert len({(trial.values["train.lr"], trial.value) for trial in trials.begun}) == 2


def test_a_tuned_arm_goes_through_its_rounds_after_its_search(workplace):
    driver = Driver("factors=null", "seeds={min: 2, max: 5}", "test=[{data: uniform:cvrp6, reference: none}]")
    train = driver.train

    def scored(job):
        record = train(job)
        for key in job.tests:  # which arm leads changes with the seed, so no look decides
            with replacing(driver.folder.run(job.key).scores(key)) as draft:
                pq.write_table(scores((job.arm == "tuned") * (-1) ** job.seed, 4, job.key), draft)
        return record

    driver.train = scored
    driver.run()
    tuned = [(job.role, job.seed) for job in driver.jobs if job.arm == "tuned"]
    assert tuned[6:] == [("evidence", seed) for seed in range(5)]
