"""routelab launch"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from routelab.cli.options import Overrides, TrackingUri
from routelab.errors import InputError, RunError


def launch(
    study: Annotated[Path, typer.Argument(help="The study's YAML file.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default results/NAME.")] = None,
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Lists the arms and what is done.")] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="With --dry-run: measures the time and memory needed.")
    ] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Also repeats runs that diverged or ran out of memory.")
    ] = False,
    address: Annotated[
        str | None, typer.Option(help="Joins a running Ray cluster: its head's HOST:PORT, or auto.")
    ] = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run what is missing of a study, then report."""
    from routelab.cli.dry_run import print_estimate, print_plan, work_line
    from routelab.cli.progress import ReferenceProgress, watching
    from routelab.cluster.launch import Display, run_study
    from routelab.cluster.resources import allocate, this_machine
    from routelab.cluster.timed_runs import check_timed_runs
    from routelab.reporting.console import plain_console
    from routelab.study.folder import StudyFolder
    from routelab.study.plan import plan_study

    if estimate and not dry_run:
        raise InputError("--estimate goes with --dry-run")
    plan, console = plan_study(study, overrides or []), plain_console()
    folder = StudyFolder((out or Path("results", plan.name)).resolve())
    if folder.path.is_file():
        raise InputError(f"--out {out}: this is a file, not a folder")
    jobs = plan.missing_jobs(folder, retry_failed=retry_failed)
    say = partial(console.print, soft_wrap=True)
    arms, seeds = len(plan.study.arms), len(plan.study.settings.seeds)
    say(f"{plan.name}: {arms} arm{'s' * (arms > 1)} x {seeds} seed{'s' * (seeds > 1)}, in {folder.path}")
    for notice in plan.notices:
        say(f"Note: {notice}")
    if dry_run:
        print_plan(console, plan, folder)
    say(work_line(plan, jobs, folder))
    if dry_run:
        allocation = None
        if (jobs or plan.trials_left(folder)) and (estimate or not address):
            allocation = allocate(plan.study, [this_machine()])
        if kept := check_timed_runs(plan, folder, None if address else allocation, retry_failed=retry_failed):
            say(f"Note: {kept}")
        if estimate and allocation:
            print_estimate(console, plan, jobs, folder, allocation)
        return

    display = Display(
        lambda text: say(f"Note: {text}"), ReferenceProgress(), partial(watching, folder, console)
    )
    try:
        launched = run_study(
            plan,
            folder,
            address=address,
            tracking_uri=tracking_uri,
            retry_failed=retry_failed,
            display=display,
        )
    except (KeyboardInterrupt, SystemExit):
        print("Interrupted. The same command resumes.", file=sys.stderr)
        raise
    if launched.tracking_problem:
        raise RunError(
            f"{launched.tracking_problem}\nThe results are kept in {folder.path}."
            " When the store is back, the same command sends them and writes the report."
        )

    from routelab.reporting.report import write_report
    from routelab.reporting.terminal import print_report

    print_report(write_report(folder.path, tracking_uri, None, folder.path))
    if launched.failed:
        held_back = any(record.would_repeat for record in launched.failed)
        advice = (
            "Change their settings, or add --retry-failed." if held_back else "A new launch retries them."
        )
        raise RunError(f"{len(launched.failed)} of {arms * seeds} runs failed. {advice}")
    begun = [trial for trials in plan.searches(folder).values() for trial in trials.begun]
    if waiting := [trial for trial in begun if trial.state == "RUNNING"]:
        raise RunError(
            f"{len(waiting)} of {len(begun)} trials were cut short (the first: {waiting[0].reason})."
            " The same command resumes them, and then trains the final runs."
        )
    if untunable := [name for name, trials in plan.searches(folder).items() if trials.failure]:
        raise RunError(f"No trial succeeded for {'; '.join(untunable)}. Change the space or the settings.")
