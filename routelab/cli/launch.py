"""routelab launch"""

import gc
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from routelab.cli.options import Overrides, TrackingUri
from routelab.errors import InputError, RunError

COLLECT_AFTER = 50_000  # new objects; Python's default is 700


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
    submitted: Annotated[str | None, typer.Option(hidden=True)] = None,  # the plan's digest at submission
) -> None:
    """Run what is missing of a study, then report."""
    # Imports make most of the driver's objects, and the collector would search them again and again.
    gc.set_threshold(COLLECT_AFTER)
    from routelab.cli.dry_run import print_estimate, print_plan, title_line, work_line
    from routelab.cli.progress import ReferenceProgress, watching
    from routelab.launch.failures import what_failed
    from routelab.launch.loop import Display, Options, check_dry_run, run_study
    from routelab.reporting.console import plain_console
    from routelab.study.folder import StudyFolder
    from routelab.study.plan import plan_study

    if estimate and not dry_run:
        raise InputError("--estimate goes with --dry-run")
    plan, console = plan_study(study, overrides or []), plain_console()
    if submitted and submitted != plan.digest:
        raise InputError(
            f"{study}: its runs or tests are no longer those that were submitted, because it, a file that it"
            " names, or routelab itself differs here. Undo the change, or submit it again"
        )
    folder = StudyFolder((out or Path("results", plan.name)).resolve())
    options, say = Options(address, tracking_uri, retry_failed), partial(console.print, soft_wrap=True)
    notices = list(plan.notices)
    if dry_run:
        check_dry_run(plan, folder, options, notices.append)
    say(title_line(plan, folder))
    for notice in notices:
        say(f"Note: {notice}")
    if dry_run:
        print_plan(console, plan, folder)
    say(work_line(plan, folder, retry_failed))
    if dry_run:
        if estimate:
            print_estimate(console, plan, folder, retry_failed)
        return

    display = Display(
        lambda text: say(f"Note: {text}"), ReferenceProgress(console), partial(watching, folder, console)
    )
    try:
        report = run_study(plan, folder, options, display)
    except (KeyboardInterrupt, SystemExit):
        print("Interrupted. The same command resumes.", file=sys.stderr)
        raise

    from routelab.reporting.terminal import print_report

    print_report(report)
    if failure := what_failed(plan, folder):
        raise RunError(failure)
