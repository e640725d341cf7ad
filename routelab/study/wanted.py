"""The jobs that can start now. They follow from the plan and the folder alone, so resuming is free."""

from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from routelab.study.continuation import awaited_states
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.plan import Plan
from routelab.study.run_files import read_record


class Step(NamedTuple):
    """One run's training, or its scoring on one test."""

    run_key: str
    test_key: str | None = None


def wanted(
    plan: Plan, folder: StudyFolder, failed: Set[Step] = frozenset(), *, retry_failed: bool = False
) -> list[Job]:
    """`failed` are the steps that this launch has given up."""
    missing = [
        job for job in plan.missing_jobs(folder, retry_failed=retry_failed) if Step(job.key) not in failed
    ]
    awaiting_shorter = awaited_states(job for job in missing if not folder.run(job.key).policy.exists())
    jobs = []
    for job in missing:
        files = folder.run(job.key)
        record = read_record(files)
        tests = {key: test for key, test in job.tests.items() if Step(job.key, key) not in failed}
        can_score = any(folder.references(key).exists() and not files.scores(key).exists() for key in tests)
        if files.policy.exists():
            is_ready = can_score or record is None or record.status != "finished"
        else:
            has_start = job.parent is None or folder.run(job.parent.key).policy.exists()
            is_ready = has_start and job.key not in awaiting_shorter
        if is_ready:
            jobs.append(replace(job, tests=tests))
    return jobs
