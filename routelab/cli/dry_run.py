"""What a launch would do."""

from rich.console import Console
from rich.table import Column

from routelab.cli.progress import counts, duration, plain_table
from routelab.cluster.resources import Allocation
from routelab.config.arms import shown
from routelab.config.scoring import ScoringSettings
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.ownership import is_owned
from routelab.study.plan import Plan
from routelab.study.status import Monitor


def work_line(plan: Plan, jobs: list[Job], folder: StudyFolder) -> str:
    left = plan.trials_left(folder)
    if not jobs and not left:
        return "Nothing to train or score."
    stored = sum(folder.run(job.key).policy.exists() for job in jobs)
    runs = len(jobs) - stored + len(left) * len(plan.study.settings.seeds)
    return (
        (f"Trials to run: {sum(left.values()):,}. " if left else "")
        + f"Runs to train: {runs:,}."
        + (f" Stored policies to score: {stored:,}." if stored else "")
    )


def print_plan(console: Console, plan: Plan, folder: StudyFolder) -> None:
    table = plain_table(Column("Arm", overflow="fold"), Column("Differs from the control in"), Column("Runs"))
    status = Monitor(folder).read(plan.manifest(folder), driven=is_owned(folder.path))
    for arm, progress in zip(plan.study.arms, status.arms, strict=True):
        differences = "\n".join(f"{key}: {value}" for key, value in plan.differences(arm).items())
        table.add_row(
            arm.name, "(control)" if arm == plan.study.control else differences or "tuning", counts(progress)
        )
    console.print(table)
    control = plan.study.control.settings
    budget = shown(control.budget.model_dump(exclude_none=True))
    console.print(
        f"Control: {control.problem.name}{control.problem.size}, preset {control.preset}, budget {budget}"
    )
    if search := plan.study.search:
        method = search.settings
        console.print(
            f"Search: {method.trials} trials an arm, sampler {method.sampler}, pruner {method.pruner},"
            f" over {', '.join(search.space)}"
        )
    console.print(f"Tests: {'; '.join(test.title for test in plan.tests.values()) or 'none'}")


def print_estimate(
    console: Console, plan: Plan, jobs: list[Job], folder: StudyFolder, allocation: Allocation
) -> None:
    from routelab.study.estimate import estimate

    ahead = _searches_ahead(plan, folder)
    jobs = [*jobs, *ahead]
    device = allocation.device(jobs[0].settings.engine)
    measured = estimate(jobs, folder, device, allocation.cpus)
    table = plain_table(
        Column("Arm", overflow="fold"), Column("Time left of its longest run", justify="right")
    )
    for arm in dict.fromkeys(job.arm for job in jobs):
        table.add_row(arm, duration(max(measured.seconds[job.key] for job in jobs if job.arm == arm)))
    console.print(table)
    slots = min(allocation.slots, len(jobs))
    gpu = f", and {measured.gpu_memory / 1e9:.1f} GB on its GPU" if measured.gpu_memory else ""
    console.print(
        f"About {duration(measured.wall_seconds(slots))} on this machine, {slots} at a time, without start-up"
        f" and references. A run needs about {measured.memory / 1e9:.1f} GB{gpu}."
        + (
            " This counts every trial in full at its arm's own settings; pruning saves much of it."
            * bool(ahead)
        ),
        soft_wrap=True,
    )


def _searches_ahead(plan: Plan, folder: StudyFolder) -> list[Job]:
    """Stand-ins for the trials and final runs whose settings are not known yet."""
    search, left, jobs = plan.study.search, plan.trials_left(folder), list[Job]()
    for arm in plan.study.arms:
        if search and arm.name in left:
            work = [(search.arms[arm.name].settings, dict[str, ScoringSettings]())] * left[arm.name]
            for settings, tests in work + [(arm.settings, plan.tests)] * len(plan.study.settings.seeds):
                jobs.append(Job(f"ahead-{len(jobs)}", arm.name, 0, settings, tests=tests))
    return jobs
