"""A longer budget goes on from a shorter run."""

from pathlib import Path

import pytest
import torch

from routelab.config.run import TrainSettings
from routelab.evaluation.policy_files import load_policy
from routelab.launch.work import Work
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_study
from routelab.study.run_files import read_journal
from routelab.study.trial import Trial
from routelab.training.schedule import learning_rate

BASE = ["factors=null", "seeds=1", "test=[]", "run.train={batch_size: 8, warmup_steps: 3}"]
WSD = "run.train.schedule=wsd"
PLUGIN = """
from routelab import plugins

calls = 0


@plugins.loss("halved")
def halved(samples):
    return (samples.advantages * samples.log_likelihoods).mean() / 2


@plugins.loss("counting")
def counting(samples):
    global calls
    calls += 1
    return halved(samples) * calls
"""


def launch(out, *overrides):
    """The last run's folder, and the steps that were trained."""
    plan, folder = plan_study(Path("tiny.yaml"), [*BASE, *overrides]), StudyFolder(Path(out).resolve())
    work, seen = Work(plan, folder), []
    work.store_plan()
    while jobs := list(iter(work.next_job, None)):
        for job in jobs:
            work.job_ended(job, Trial(job, folder.run(job.key), folder, observe=seen.append).run())
    return folder.run(plan.jobs[-1].key), sum(progress.step > 0 for progress in seen)


def assert_same_run(ours, theirs):
    one, other = (load_policy(run.policy).state_dict() for run in (ours, theirs))
    assert all(torch.equal(one[name], other[name]) for name in other)
    curves = [
        [(e.step, e.progress, e.metrics.get("train/cost")) for e in read_journal(run)]
        for run in (ours, theirs)
    ]
    assert curves[0] == curves[1]


def test_wsd_rises_by_steps_stays_level_and_falls_to_zero():
    wsd = TrainSettings(schedule="wsd", lr=1.0, warmup_steps=4)
    rates = [learning_rate(wsd, *at) for at in ((0.01, 1), (0.5, 50), (0.8, 80), (0.9, 90), (1, 100))]
    assert rates == pytest.approx([0.25, 1, 1, 0.5, 0])


@pytest.mark.parametrize(
    ("settings", "short", "steps"),
    [
        ([WSD], 80, 12),
        (
            [WSD, "run.train={optimiser: soap, loss: preference, clip_ratio: 2}", "run.model.regret=on"],
            80,
            12,
        ),
        (["run.preset=compact", "run.problem.size=20"], 80, 13),
        (["run.train={schedule: steps, baseline: critic}"], 80, 11),
        ([], 80, 10),
        ([], 77, 11),
        ([WSD, "plugins=[idea.py]", "run.train.loss=halved"], 80, 12),
        ([WSD, "plugins=[idea.py]", "run.train.loss=counting"], 80, 20),
        (["run.train.schedule=linear"], 80, 20),
    ],
)
def test_a_doubled_budget_gives_the_weights_of_one_long_run(workplace, settings, short, steps):
    Path("idea.py").write_text(PLUGIN)
    launch("study", *settings, f"run.budget.instances={short}")
    continued, trained = launch("study", *settings, "run.budget.instances=160")
    whole, in_one_go = launch("whole", *settings, "run.budget.instances=160")
    assert (trained, in_one_go) == (steps, 20)
    assert_same_run(continued, whole)


def test_budgets_as_a_factor_share_their_training_and_a_shorter_one_takes_nothing(workplace, routelab):
    budgets = "factors.budget.instances=[160, 40, 80]"
    output = routelab("launch", "tiny.yaml", "--dry-run", *(f"--set={s}" for s in [*BASE, WSD, budgets]))[1]
    assert "Runs to train: 3. 2 go on from shorter runs, at 40% on average." in output
    assert launch("study", WSD, budgets)[1] == 5 + 6 + 12
    assert launch("study", WSD, "run.budget.instances=24")[1] == 3


def test_a_reused_folders_state_serves_and_a_damaged_one_does_not(workplace):
    launch("other", WSD, "run.budget.instances=80")
    continued, trained = launch("study", WSD, "run.budget.instances=160", "reuse=[other]")
    (state,) = Path("other").glob("states/*/*.pt")
    state.write_bytes(state.read_bytes()[:-99])
    again, retrained = launch("again", WSD, "run.budget.instances=160", "reuse=[other]")
    assert (trained, retrained) == (12, 20)
    assert_same_run(continued, again)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("run.train.schedule=cosine", "cosine spreads over"), ("run.preset=am", "the baseline rollout is told")],
)
def test_the_dry_run_says_where_it_cannot_go_on(routelab, setting, cause):
    assert cause in routelab("launch", "tiny.yaml", "--dry-run", f"--set={setting}")[1]
