"""The options that several commands share."""

from typing import Annotated

import typer

from routelab.tracking import URI_VARIABLE

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides one key. May be repeated.")
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        envvar=URI_VARIABLE,
        help="The MLflow store, with its credentials. By default DIR's last one, or SQLite in DIR.",
    ),
]
