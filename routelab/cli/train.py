"""routelab train"""

import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from routelab.cli.options import Overrides

if TYPE_CHECKING:
    from routelab.training.loop import Progress


def train(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run's folder. The same command resumes it.")],
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN.yaml]", help="The keys of a study's `run:` block.")
    ] = None,
    overrides: Overrides = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="As one of a study's seeds.")] = 0,
    threads: Annotated[int | None, typer.Option(min=1, max=4096, help="By default all cores.")] = None,
) -> None:
    """Train one configuration in this process, without Ray or MLflow."""
    from routelab.cluster.resources import this_machine
    from routelab.engines.gpus import choose_device
    from routelab.study.folder import RunFolder
    from routelab.study.ownership import deferring_signals, owning
    from routelab.study.plan import plan_run
    from routelab.study.run_files import check_run_folder

    job, folder = plan_run(run, overrides or [], seed, _note), RunFolder(out.resolve())
    device = choose_device("auto", job.settings.engine, _note)
    with owning(folder.path):
        check_run_folder(folder, job)
        from routelab.study.trial import Trial

        stop = threading.Event()
        with deferring_signals(stop.set):
            threads = threads or this_machine().cpus
            show = partial(_print, maximises=job.settings.problem.definition.maximises)
            record = Trial(job, folder, None, device, threads, show, stop.is_set, notice=_note).run()
            if record.status == "interrupted":
                print("Interrupted. The same command resumes.")
    print(f"Trained on {record.instances_seen:,} instances in {record.train_seconds:.1f} s: {folder.policy}")


def _note(text: str) -> None:
    print(f"Note: {text}", flush=True)


def _print(progress: "Progress", maximises: str | None) -> None:
    from routelab.cli.progress import cost_text

    if progress.validation_index is not None:
        spent = f"{progress.instances_seen:>12,} instances {progress.seconds:8.1f} s"
        cost = cost_text(progress.metrics["validation/cost"], maximises)
        print(
            f"{progress.progress:4.0%} {spent}  validation {cost}",
            flush=True,
        )
