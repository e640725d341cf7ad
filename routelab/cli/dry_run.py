"""What a launch would do."""

from functools import partial
from statistics import fmean

from rich.console import Console
from rich.table import Column

from routelab.cli.progress import counts, duration, plain_table
from routelab.cluster.resources import allocate, this_machine
from routelab.config.arms import shown
from routelab.config.scoring import ScoringSettings
from routelab.garbage import importing
from routelab.study.continuation import head_starts, obstacle
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.ownership import is_owned
from routelab.study.plan import Plan
from routelab.study.reuse import reusable
from routelab.study.status import Monitor


def title_line(plan: Plan, folder: StudyFolder) -> str:
    arms, seeds, looks = len(plan.study.arms), len(plan.study.settings.seeds), plan.study.looks
    counted = f"{looks[0]} to {seeds} seeds" if looks else f"{seeds} seed{'s' * (seeds > 1)}"
    return f"{plan.name}: {arms} arm{'s' * (arms > 1)} x {counted}, in {folder.path}"


def work_line(plan: Plan, folder: StudyFolder, retry_failed: bool) -> str:
    left, jobs = plan.trials_left(folder), plan.missing_jobs(folder, retry_failed=retry_failed)
    if not jobs and not left:
        return "Nothing to train or score."
    stored = sum(folder.run(job.key).policy.exists() for job in jobs)
    copied = sum(bool(reusable(plan.reused, folder, job.key)) for job in jobs)
    untrained = _untrained(_own_jobs(plan, folder, retry_failed, most=False), folder)
    shares = head_starts(untrained, [folder, *plan.reused])
    runs = [
        len(_untrained(_own_jobs(plan, folder, retry_failed, most), folder)) + len(left) * _seeds(plan, most)
        for most in _extremes(plan)
    ]
    return (
        (f"Trials to run: {sum(left.values()):,}. " if left else "")
        + f"Runs to train: {' to '.join(f'{count:,}' for count in dict.fromkeys(runs))}."
        + (
            f" {len(shares):,} go on from shorter runs, at {fmean(shares.values()):.0%} on average."
            if shares
            else ""
        )
        + (f" Runs to reuse: {copied:,}." if copied else "")
        + (f" Stored policies to score: {stored:,}." if stored else "")
    )


def _extremes(plan: Plan) -> list[bool]:
    """The values of `most` that give the least and the most that the study can cost."""
    return [False, True] if plan.study.looks else [False]


def _seeds(plan: Plan, most: bool) -> int:
    return plan.study.looks[0] if plan.study.looks and not most else len(plan.study.settings.seeds)


def _untrained(jobs: list[Job], folder: StudyFolder) -> list[Job]:
    return [job for job in jobs if not folder.run(job.key).policy.exists()]


def _own_jobs(plan: Plan, folder: StudyFolder, retry_failed: bool, most: bool) -> list[Job]:
    jobs = plan.missing_jobs(folder, retry_failed=retry_failed, most=most)
    return [job for job in jobs if not reusable(plan.reused, folder, job.key)]


def print_plan(console: Console, plan: Plan, folder: StudyFolder) -> None:
    table = plain_table(Column("Arm", overflow="fold"), Column("Differs from the control in"), Column("Runs"))
    manifest = plan.manifest(folder)
    status = Monitor(folder).read(manifest, driven=is_owned(folder.path))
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
    for cause in dict.fromkeys(filter(None, (obstacle(arm.settings) for arm in plan.study.arms))):
        console.print(f"A longer budget cannot go on from a shorter run where {cause}.", soft_wrap=True)
    if looks := plan.study.looks:
        deciding = " and ".join(test.title for test in plan.study.primary)
        console.print(f"Rounds: looks at {', '.join(map(str, looks))} seeds, decided on {deciding}")
    if added := sum(arm.earlier_reports > 0 for arm in manifest.arms):
        console.print(
            f"Reported before with other seeds: {added} of {len(manifest.arms) - 1} comparisons. This is a"
            " further look at them, with a stricter bound that can also undo a verdict.",
            soft_wrap=True,
        )
    console.print(f"Tests: {'; '.join(test.title for test in plan.tests.values()) or 'none'}")


def print_estimate(console: Console, plan: Plan, folder: StudyFolder, retry_failed: bool) -> None:
    cases = [
        [*_own_jobs(plan, folder, retry_failed, most), *_searches_ahead(plan, folder, _seeds(plan, most))]
        for most in _extremes(plan)
    ]
    if not (jobs := cases[-1]):
        return
    allocation = allocate(plan.study, [this_machine(plan.study)])
    say = partial(console.print, style="dim", soft_wrap=True)
    say("Estimating from a few seconds of each kind of work")
    with importing():
        import torch

        from routelab.study.estimate import estimate
    torch.set_num_threads(allocation.cpus)
    shares = head_starts(_untrained(jobs, folder), [folder, *plan.reused])
    measured = estimate(plan, jobs, folder, allocation.device, shares, say)
    table = plain_table(
        Column("Arm", overflow="fold"), Column("Time left of its longest run", justify="right")
    )
    for arm in dict.fromkeys(job.arm for job in jobs):
        table.add_row(arm, duration(max(measured.seconds[job.key] for job in jobs if job.arm == arm)))
    console.print(table)
    lines = [
        f"References of {title}: {duration(seconds)} of one core, once per machine."
        for title, seconds in measured.references.items()
    ]
    walls = [
        measured.wall_seconds(case, allocation.slots, allocation.cores, bool(allocation.gpus))
        for case in cases
    ]
    gpu = f", and {measured.gpu_memory / 1e9:.1f} GB on its GPU" if measured.gpu_memory else ""
    lines.append(
        f"About {' to '.join(dict.fromkeys(map(duration, walls)))} on this machine,"
        f" {min(allocation.slots, len(jobs))} at a time, with start-up, references and tests."
        f" A run needs about {measured.memory / 1e9:.1f} GB{gpu}."
    )
    if plan.trials_left(folder):
        lines.append("This counts every trial in full at its arm's own settings; pruning saves much of it.")
    if measured.scaled_arms:
        lines.append(f"Arms that were not timed, but scaled by their arithmetic: {measured.scaled_arms}.")
    if allocation.workers > 1:
        lines.append(f"This times one worker, so {allocation.workers} can be up to as many times as fast.")
    console.print("\n".join(lines), soft_wrap=True)


def _searches_ahead(plan: Plan, folder: StudyFolder, seeds: int) -> list[Job]:
    """Placeholders for the trials and final runs whose settings are not known yet."""
    search, left, jobs = plan.study.search, plan.trials_left(folder), list[Job]()
    for arm in plan.study.arms:
        if search and arm.name in left:
            work = [(search.arms[arm.name].settings, dict[str, ScoringSettings]())] * left[arm.name]
            for number, (settings, tests) in enumerate(work + [(arm.settings, plan.tests)] * seeds):
                jobs.append(
                    Job(f"ahead-{list(left).index(arm.name)}-{number}", arm.name, 0, settings, tests=tests)
                )
    return jobs
