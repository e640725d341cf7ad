"""routelab ui"""

from pathlib import Path
from typing import Annotated

import typer

from routelab.cli.options import TrackingUri


def ui(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
    tracking_uri: TrackingUri = None,
) -> None:
    """Open the MLflow UI on a study's store."""
    from routelab.tracking.browsing import browse

    browse(folder, tracking_uri, port)
