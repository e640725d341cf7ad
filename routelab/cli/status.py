"""routelab status"""

from pathlib import Path
from typing import Annotated

import typer


def status(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")]) -> None:
    """Show a study's progress, also while it runs."""
    from routelab.cli.progress import run_line, status_table
    from routelab.reporting.console import plain_console
    from routelab.study.folder import StudyFolder
    from routelab.study.ownership import is_owned
    from routelab.study.parsing import folder_manifest
    from routelab.study.status import Monitor

    study = StudyFolder(folder.resolve())
    manifest = folder_manifest(study)
    driven, console = is_owned(study.path), plain_console()
    found = Monitor(study).read(manifest, driven=driven)
    console.print(status_table(found, bars=console.is_terminal))
    for arm in found.arms:
        for run in arm.runs:
            if run.failed:
                console.print(run_line(arm.name, run), soft_wrap=True)
    if not driven and not all(run.ended for run in found.runs):
        console.print("No launch is at work here. The same launch command resumes.")
