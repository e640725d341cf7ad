"""routelab settings"""

from typing import Annotated

import typer


def settings(
    schema: Annotated[
        bool, typer.Option("--schema", help="Prints a JSON Schema for editors instead.")
    ] = False,
) -> None:
    """Print every key of a study file, with its values and default."""
    from routelab.config.reference import editor_schema, settings_page

    print(editor_schema() if schema else settings_page())
