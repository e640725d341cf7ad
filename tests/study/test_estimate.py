"""The estimate's arithmetic. benchmarks/estimate.py compares it with real launches."""

from pathlib import Path

import pytest

from routelab.config.presets import resolve_run
from routelab.solvers.base import ReferenceModel, ReferenceTour
from routelab.study import estimate, reference_time
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.plan import plan_study
from routelab.training import engine_check
from routelab.training.footprint import Footprint, workload


def run(**given):
    return resolve_run({"budget": {"instances": 1000}, "validation": {"instances": 10, "points": 4}} | given)


def test_a_run_costs_its_start_its_instances_and_its_validations():
    footprint = Footprint(7, {20: 0.01}, 0.1, 0, 0)
    assert footprint.run_seconds(run()) == pytest.approx(7 + 10 + 5)
    assert footprint.run_seconds(run(budget={"seconds": 60})) == pytest.approx(60 + 5)
    assert footprint.run_seconds(run(budget={"instances": 0})) == pytest.approx(1)


def test_growing_instances_cost_between_the_smallest_and_the_largest():
    growing = run(problem={"size": 80}, train={"start_size": 20, "growth": 1.0})
    # The time goes with the square of a size that grows geometrically: (16 - 1) / ln 16 on average.
    assert Footprint(0, {20: 0.001, 80: 0.016}, 0, 0, 0).run_seconds(growing) == pytest.approx(5.41, rel=0.05)


def test_only_what_changes_the_work_needs_a_measurement_of_its_own():
    alike = [run(), run(train={"lr": 0.1, "schedule": "cosine"}), run(budget={"seconds": 5})]
    unlike = [run(), run(model={"regret": True}), run(train={"batch_size": 3}), run(budget={"instances": 0})]
    assert (len(set(map(workload, alike))), len(set(map(workload, unlike)))) == (1, 4)


def test_references_share_the_cores_with_runs_but_keep_no_gpu_waiting():
    jobs = [Job(key, "arm", 0, run()) for key in "abcd"]
    measured = estimate.Estimate(dict.fromkeys("abcd", 50), {"test": 80}, 0, 0, 0)
    fixed = estimate.LAUNCH_SECONDS + 2 * estimate.JOB_SECONDS
    assert measured.wall_seconds(jobs, 2, 2, on_gpu=False) == pytest.approx(fixed + 100 + 40)
    assert measured.wall_seconds(jobs, 2, 16, on_gpu=True) == pytest.approx(fixed + 100)


def test_a_long_search_is_extrapolated_from_short_ones(monkeypatch):
    class Search(ReferenceModel):
        solver, clock = "", 0.0

        def solve(self, iterations):
            self.clock += 0.02 + iterations / 1000
            return ReferenceTour([])

    search = Search()
    monkeypatch.setattr(reference_time, "working_seconds", lambda: search.clock)
    monkeypatch.setattr(Search, "iterations", lambda self, wanted: wanted)
    assert reference_time._solve_seconds(search, 20_000, 0.1) == pytest.approx(20.02)
    assert search.clock < 1


def test_arms_past_the_deadline_are_scaled_and_a_gpu_gives_its_checked_steps(workplace, monkeypatch):
    checked = engine_check.Verdict(engine="plain", footprint=Footprint(30, {6: 0.5}, 0, 0, 10**9))
    monkeypatch.setattr(estimate, "verdict", lambda *arguments: checked)
    monkeypatch.setattr(estimate, "DEADLINE_SECONDS", 0)
    plan = plan_study(Path("tiny.yaml"), ["seeds=1", "test=[]"])
    found = estimate.estimate(plan, plan.jobs, StudyFolder(workplace), lambda engine: "cpu:0", {}, print)
    off, on = (found.seconds[job.key] for job in plan.jobs)
    assert (off, found.scaled_arms, found.gpu_memory) == (pytest.approx(30 + 160), 1, 10**9)
    assert off < on < 1.5 * off


def test_a_thinned_step_is_timed_apart_from_an_exact_one():
    exact, thinned, more = (workload(resolve_run({"train": {"thinning": share}})) for share in (0, 0.02, 0.1))
    assert exact != thinned == more
