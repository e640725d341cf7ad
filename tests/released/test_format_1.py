"""A study's folder as a released routelab wrote it must open whole, whatever NUMERICS_VERSION is by now."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from routelab import load_policy, load_study
from routelab.config.registry import NO_PLUGINS
from routelab.evaluation.scoring import score_dataset
from routelab.study import keys
from routelab.study.folder import StudyFolder
from routelab.study.held_out import load_test
from routelab.study.run_files import read_journal
from routelab.training.loop import train

STUDY = Path(__file__).with_name("study.yaml")
FINISHED, INTERRUPTED, TEST = "40836f07ed65d6d6", "6febc01d0af30a40", "ce7407ff9ea11274"


@pytest.fixture
def folder(tmp_path):
    return StudyFolder(shutil.copytree(STUDY.with_name("format-1"), tmp_path / "study", dirs_exist_ok=True))


def test_status_shows_both_runs(routelab, folder):
    code, output = routelab("status", str(folder.path))
    assert (code, "1 finished" in output, "1 interrupted" in output) == (0, True, True), output


def test_the_policy_still_gives_its_stored_scores(folder):
    run, (test,) = folder.run(FINISHED), load_study(STUDY).tests.values()
    scores = score_dataset(
        load_policy(run.policy), *load_test(folder, TEST, test, NO_PLUGINS), test, engine="plain"
    )
    stored = pd.read_parquet(run.scores(TEST))
    pd.testing.assert_frame_equal(scores.to_pandas()[stored.columns], stored)


def test_the_checkpoint_resumes_where_it_stopped(folder):
    run, job, seen = folder.run(INTERRUPTED), load_study(STUDY).jobs[1], []
    stopped = read_journal(run)[-1]
    outcome = train(job.settings, job.seed, run.path, observe=seen.append)
    assert (stopped.step, [progress.step for progress in seen]) == (3, [4, 5, 6])
    assert (outcome.finished, outcome.instances_seen) == (True, 48)
    assert load_policy(run.policy).settings.regret


def test_the_report_holds_its_scores_and_curves(routelab, with_store, folder):
    code, output = routelab("report", str(folder.path))
    assert (code, "1 of 2 runs lack results (1 interrupted)" in output) == (0, True), output
    instances, curves = (
        pd.read_parquet(folder.report / f"{name}.parquet") for name in ("instances", "curves")
    )
    stored = pd.read_parquet(folder.run(FINISHED).scores(TEST))
    assert instances.query("seed == 0")["gap"].tolist() == stored["gap"].tolist()
    assert curves.groupby("seed")["step"].max().to_dict() == {0: 6, 1: 3}


@pytest.mark.parametrize(("numerics", "work"), [(1, "Runs to train: 1."), (2, "Runs to train: 2.")])
def test_only_new_numerics_make_a_launch_train_the_finished_run_again(
    routelab, folder, monkeypatch, numerics, work
):
    monkeypatch.setattr(keys, "NUMERICS_VERSION", numerics)
    code, output = routelab("launch", str(STUDY), "--out", str(folder.path), "--dry-run")
    assert (code, output.splitlines()[-1]) == (0, work), output
