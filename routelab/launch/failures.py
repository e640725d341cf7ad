"""Why a launch has ended with work undone."""

from routelab.study.folder import StudyFolder
from routelab.study.plan import Plan
from routelab.study.run_files import read_record


def what_failed(plan: Plan, folder: StudyFolder) -> str | None:
    # An arm may need more seeds of the one that it starts from than that one's own comparison does.
    jobs = {job.key: job for job in (*plan.known_jobs(folder), *plan.missing_jobs(folder, retry_failed=True))}
    records = [record for key in jobs if (record := read_record(folder.run(key)))]
    if failed := [record for record in records if record.status != "finished"]:
        held_back = any(record.would_repeat for record in failed)
        advice = (
            "Change their settings, or add --retry-failed." if held_back else "A new launch retries them."
        )
        return f"{len(failed)} of {len(jobs)} runs failed. {advice}"
    if unscored := [record for record in records if record.failed_tests.keys() & plan.tests.keys()]:
        return f"{len(unscored)} of {len(jobs)} runs failed on a test. A new launch scores them again."
    searches = plan.searches(folder)
    begun = [trial for trials in searches.values() for trial in trials.begun]
    if waiting := [trial for trial in begun if trial.state == "RUNNING"]:
        return (
            f"{len(waiting)} of {len(begun)} trials were cut short (the first: {waiting[0].reason})."
            " The same command resumes them, and then trains the final runs."
        )
    if untunable := [name for name, trials in searches.items() if trials.failure]:
        return f"No trial succeeded for {'; '.join(untunable)}. Change the space or the settings."
    return None
