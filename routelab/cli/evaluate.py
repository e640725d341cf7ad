"""routelab evaluate"""

from pathlib import Path
from typing import Annotated

import typer

from routelab.errors import InputError


def evaluate(
    checkpoint: Annotated[Path, typer.Argument(help="A policy of routelab, AM, POMO or rl4co.")],
    data: Annotated[
        list[str], typer.Argument(help="Files, folders, or sets such as standard:cvrp20 and mixed:tsp100.")
    ],
    decode: Annotated[
        str | None, typer.Option(help="greedy, multistart, sample:N or beam:N. By default multistart.")
    ] = None,
    augment: Annotated[int, typer.Option(help="8 also solves the square's other seven symmetries.")] = 1,
    temperature: Annotated[float, typer.Option(help="Divides the logits in sample:N.")] = 1.0,
    limit: Annotated[int | None, typer.Option(help="Scores the first N instances of each DATA.")] = None,
    problem: Annotated[
        str | None, typer.Option(help="The problem that files are read for. By default the policy's.")
    ] = None,
    capacity: Annotated[int | None, typer.Option(help="What a vehicle holds, for a table of stops.")] = None,
    reference: Annotated[
        str, typer.Option(help="auto (supplied values, else a solver), none, or a file of costs.")
    ] = "auto",
    reference_iterations: Annotated[
        int | None,
        typer.Option(help="The solver's iterations per instance. By default they grow with its size."),
    ] = None,
    engine: Annotated[str, typer.Option(help="auto, plain, cpu or cuda.")] = "auto",
    device: Annotated[str, typer.Option(help="auto (a GPU if there is one), cpu, cuda or cuda:N.")] = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Cores for the policy and the solver. By default all.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="F.parquet", help="Writes a row per instance.")] = None,
    tours: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Saves each tour as a .sol, and named stops as a .csv.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draws the first 100 tours of each DATA.")
    ] = None,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="F.py", help="A plug-in that the policy uses. May be repeated."),
    ] = None,
    assume: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="What another tool's checkpoint does not tell, such as heads=4."
        ),
    ] = None,
) -> None:
    """Score a policy: costs, and gaps to the best known solutions."""
    from pydantic import ValidationError

    from routelab.config.plugin_files import blaming, read_plugin
    from routelab.config.registry import Registry
    from routelab.config.scoring import ScoringSettings

    if engine not in ("auto", "plain", "cpu", "cuda"):
        raise InputError(f"--engine {engine}: choose auto, plain, cpu or cuda")
    options: dict[str, object] = {"augment": augment, "temperature": temperature, "limit": limit}
    options |= {} if decode is None else {"decode": decode}  # the policy's problem has the default
    options |= {"problem": problem, "capacity": capacity}
    options |= {"reference": reference, "reference_iterations": reference_iterations}
    try:
        tests = [ScoringSettings.model_validate({"data": spec, **options}) for spec in data]
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"--{str(fault['loc'][0]).replace('_', '-')}: {cause}") from None
    if temperature != 1 and tests[0].mode != "sample":
        raise InputError("--temperature: it applies only to --decode sample:N")

    registry = Registry(tuple(map(read_plugin, plugin or [])))
    from routelab.cli.scores import Outputs, score_and_show

    outputs = Outputs(table=out, solutions=tours, pictures=draw)
    said = {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in assume or [])}
    with blaming(registry.files):
        score_and_show(
            checkpoint, registry, tests, outputs, engine=engine, device=device, threads=threads, assume=said
        )
