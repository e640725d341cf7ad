"""The `routelab` program. Command X is the function X in routelab/cli/X.py.

Command modules import heavy libraries inside their function, which keeps `--help` quick.
"""

import atexit
import gc
import signal
import sys
from functools import reduce
from importlib import import_module
from typing import Annotated

import typer

import routelab
from routelab.cli import submit
from routelab.errors import CrowdedGpuError, InputError, RunError, check_system

COMMANDS = ("launch", "status", "report", "ui", "train", "evaluate", "submit", "init", "settings")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"routelab {routelab.__version__}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Ablations and hyperparameter search for neural routing policies."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_program,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"routelab.cli.{name}"), name))
    for job_command in (submit.run_bundle, submit.run_allocation, submit.run_node):
        app.command(hidden=True)(job_command)
    return app


def main() -> None:
    """Exit 0 when all is done, 1 when a run failed, 2 on bad input, 130 or 143 when interrupted."""
    try:
        check_system()
        atexit.register(gc.freeze)  # Python would spend a second on searching the libraries for garbage
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})  # a Ray job inherits its node's mask
        build_app()(prog_name="routelab")
    except (InputError, RunError, CrowdedGpuError, OSError) as error:
        from routelab.tracking.location import without_credentials

        # A message may quote the argument at fault, and that may hold a database's password.
        print(f"error: {reduce(without_credentials, sys.argv[1:], str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
