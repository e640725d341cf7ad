"""What a launch would do."""

from rich.console import Console
from rich.table import Column

from routelab.cli.progress import counts, duration, plain_table
from routelab.cluster.resources import Allocation
from routelab.config.arms import shown
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.plan import Plan
from routelab.study.status import Monitor


def work_line(jobs: list[Job], folder: StudyFolder) -> str:
    if not jobs:
        return "Nothing to train or score."
    stored = sum(folder.run(job.key).policy.exists() for job in jobs)
    return f"Runs to train: {len(jobs) - stored:,}." + (
        f" Stored policies to score: {stored:,}." if stored else ""
    )


def print_plan(console: Console, plan: Plan, folder: StudyFolder) -> None:
    table = plain_table(Column("Arm", overflow="fold"), Column("Differs from the control in"), Column("Runs"))
    status = Monitor(folder).read(plan.manifest(), driven=False)
    for arm, progress in zip(plan.study.arms, status.arms, strict=True):
        differences = "\n".join(f"{key}: {value}" for key, value in plan.differences(arm).items())
        table.add_row(arm.name, differences or "(control)", counts(progress))
    console.print(table)
    control = plan.study.control.settings
    budget = shown(control.budget.model_dump(exclude_none=True))
    console.print(
        f"Control: {control.problem.name}{control.problem.size}, preset {control.preset}, budget {budget}"
    )
    console.print(f"Tests: {'; '.join(test.title for test in plan.tests.values()) or 'none'}")


def print_estimate(console: Console, jobs: list[Job], folder: StudyFolder, allocation: Allocation) -> None:
    from routelab.study.estimate import estimate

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
        f" and references. A run needs about {measured.memory / 1e9:.1f} GB{gpu}.",
        soft_wrap=True,
    )
