"""routelab report"""

from pathlib import Path
from typing import Annotated

import typer

from routelab.cli.options import TrackingUri
from routelab.errors import InputError


def report(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="The study's folder.")] = None,
    tracking_uri: TrackingUri = None,
    study: Annotated[str | None, typer.Option(help="The study's name, when there is no DIR.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Writes OUT/report/. By default DIR, or results/STUDY.")
    ] = None,
) -> None:
    """Write a study's tables, figures and page, from MLflow."""
    if folder is None and not (tracking_uri and study):
        raise InputError("give a study's folder, or both --tracking-uri and --study")
    if out is None and folder is None and study != Path(str(study)).name.lstrip("."):
        raise InputError(f"--study {study}: this name cannot be a folder's, so give --out")

    from routelab.reporting.report import write_report
    from routelab.reporting.terminal import print_report

    print_report(write_report(folder, tracking_uri, study, out or folder or Path("results", str(study))))
