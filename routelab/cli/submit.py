"""routelab submit, and the commands that its jobs run on the cluster."""

import math
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from routelab.cli.options import Overrides, TrackingUri
from routelab.errors import InputError
from routelab.tracking import URI_VARIABLE

if TYPE_CHECKING:
    from routelab.study.plan import Plan
    from routelab.submission.bundle import Order
    from routelab.submission.schedulers import Machines


class Target(StrEnum):
    ray = "ray"
    slurm = "slurm"
    kuberay = "kuberay"


_OWN_OPTIONS = {
    Target.ray: {"address", "detach", "logs", "status", "stop"},
    Target.slurm: {"nodes", "cpus", "gpus", "time", "partition", "account", "memory", "module", "directive"},
    Target.kuberay: {"nodes", "cpus", "gpus", "image", "volume", "secret"},
}
_KUBERNETES_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"


def submit(
    context: typer.Context,
    study: Annotated[Path, typer.Argument(help="The study's YAML file.")],
    to: Annotated[Target, typer.Option(help="The kind of cluster.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder that all nodes share.")] = None,
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Prints what would be sent.")] = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="As for launch.")] = False,
    tracking_uri: TrackingUri = None,
    address: Annotated[str | None, typer.Option(help="ray: the dashboard, http://HOST:8265.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="ray: returns without following the log.")] = False,
    logs: Annotated[bool, typer.Option("--logs", help="ray: follows the study's job.")] = False,
    status: Annotated[bool, typer.Option("--status", help="ray: prints the job's status.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="ray: checkpoints and stops the job.")] = False,
    nodes: Annotated[int | None, typer.Option(min=1, help="slurm, kuberay: by default 1.")] = None,
    cpus: Annotated[int | None, typer.Option(min=1, help="slurm, kuberay: cores of each node.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="slurm, kuberay: GPUs of each node.")] = None,
    time: Annotated[str | None, typer.Option(help="slurm: until a requeue. By default 24:00:00.")] = None,
    partition: Annotated[str | None, typer.Option(help="slurm: the partition.")] = None,
    account: Annotated[str | None, typer.Option(help="slurm: the account to charge.")] = None,
    memory: Annotated[str | None, typer.Option(help="slurm: memory of each node, as in 64G.")] = None,
    module: Annotated[list[str] | None, typer.Option(help="slurm: a module to load. Repeatable.")] = None,
    directive: Annotated[
        list[str] | None, typer.Option(help="slurm: a further option of sbatch, as in qos=long. Repeatable.")
    ] = None,
    image: Annotated[str | None, typer.Option(help="kuberay: by default routelab:VERSION.")] = None,
    volume: Annotated[
        str | None, typer.Option(help="kuberay: the shared claim. By default routelab.")
    ] = None,
    secret: Annotated[
        str | None, typer.Option(help="kuberay: a secret for the driver's environment.")
    ] = None,
) -> None:
    """Run a study on a cluster."""
    import routelab
    from routelab.study.plan import plan_study
    from routelab.submission import kuberay, sbatch
    from routelab.submission.bundle import Order, pack
    from routelab.submission.schedulers import checked, hand_over
    from routelab.tracking.location import check_uri, public_uri

    for name in sorted(set().union(*_OWN_OPTIONS.values()) - _OWN_OPTIONS[to]):
        if context.params[name] or type(context.params[name]) is int:  # --gpus 0 counts
            raise InputError(f"--{name} does not go with --to {to}")
    if tracking_uri:
        check_uri(tracking_uri)
    plan = plan_study(study, overrides or [])
    if (
        (search := plan.study.settings.search)
        and search.storage
        and public_uri(search.storage) != search.storage
    ):
        raise plan.study.document.error(
            ("search", "storage"),
            "a submitted study is stored on the cluster, so its URL must hold no credentials;"
            " keep them in the nodes' ~/.pgpass or ~/.my.cnf",
        )
    for place, name in enumerate(plan.study.settings.reuse):
        if to is not Target.slurm and not Path(name).expanduser().is_absolute():
            raise plan.study.document.error(
                ("reuse", place), "this folder is not sent; give an absolute path that the cluster has too"
            )
    base = kuberay.SHARED if to is Target.kuberay else Path.cwd()
    order = Order(
        name=plan.name,
        study=study.resolve(),
        folder=Path.cwd(),
        out=Path(os.path.normpath(base / (out or Path("results", plan.name)))),
        overrides=overrides or [],
        retry_failed=retry_failed,
        plan=plan.digest,
    )
    if to is Target.ray:
        if dry_run + detach + logs + status + stop > 1:
            raise InputError("give at most one of --dry-run, --detach, --logs, --status and --stop")
        if dry_run:
            _print_request(order, tracking_uri)
        elif not address:
            raise InputError("--to ray needs --address, as in http://HOST:8265")
        elif logs or status or stop:
            _attend(order, address, logs=logs, stop=stop)
        else:
            _submit_to_ray(order, address, tracking_uri, detach=detach)
        return

    machines = _machines(plan, nodes or 1, cpus, gpus)
    if to is Target.slurm:
        options = sbatch.SlurmOptions(
            time or "24:00:00", partition, account, memory, module or (), directive or ()
        )
        text = sbatch.script(order, machines, options, tracking_uri)
        command, environment = ["sbatch"], {URI_VARIABLE: tracking_uri} if tracking_uri else {}
    else:
        pods = kuberay.Pods(
            checked("--image", image or f"routelab:{routelab.__version__}", r"[\w./:@-]+", "me/routelab:1"),
            checked("--volume", volume or "routelab", _KUBERNETES_NAME, "my-claim"),
            secret and checked("--secret", secret, _KUBERNETES_NAME, "my-secret"),
        )
        text = kuberay.manifest(order, pack(order, kuberay.MOST_BYTES), machines, pods, tracking_uri)
        command, environment = ["kubectl", "create", "--filename=-"], {}
    if dry_run:
        print(text, end="")
    else:
        print(f"{hand_over(command, text, os.environ | environment)}\nResults go to {order.out}.")


def _machines(plan: "Plan", nodes: int, cpus: int | None, gpus: int | None) -> "Machines":
    """By default room for one run, and cores for the runs that may share a GPU. Refuses too little."""
    from routelab.cluster.resources import MOST_PER_GPU, Node, allocate
    from routelab.submission.schedulers import Machines

    wanted = plan.study.settings.resources
    workers = math.ceil(wanted.workers / nodes)
    if gpus is None:
        gpus = 0 if wanted.gpus == "auto" else math.ceil(wanted.gpus) * workers
    cpus = cpus or wanted.cpus * max(workers, gpus * (MOST_PER_GPU if wanted.workers == 1 else 1))
    allocate(plan.study, [Node(cpus, gpus)] * nodes, elsewhere=True)
    return Machines(nodes, cpus, gpus)


def _print_request(order: "Order", tracking_uri: str | None) -> None:
    import yaml

    from routelab.submission.bundle import input_files, pack
    from routelab.submission.ray_jobs import MOST_BYTES, request
    from routelab.tracking.location import public_uri

    contents = {
        "launch": order.arguments(),
        "tracking_uri": tracking_uri and public_uri(tracking_uri),
        "files": [str(file) for file in input_files(order)],
        "bytes": len(pack(order, MOST_BYTES)),
    }
    print(yaml.safe_dump(request(order) | {"archive": contents}, sort_keys=False, allow_unicode=True), end="")


def _submit_to_ray(order: "Order", address: str, tracking_uri: str | None, *, detach: bool) -> None:
    from routelab.submission.bundle import pack
    from routelab.submission.ray_jobs import MOST_BYTES, RayJobs

    archive, jobs = pack(order, MOST_BYTES), RayJobs(address)
    job = jobs.submit(order, archive, tracking_uri)
    print(f"Submitted job {job}. Results go to {order.out} on the cluster.")
    print("It goes on without this command; repeat it with --logs, --status or --stop.", flush=True)
    if not detach:
        jobs.follow(job)


def _attend(order: "Order", address: str, *, logs: bool, stop: bool) -> None:
    from routelab.submission.ray_jobs import RayJobs

    jobs = RayJobs(address)
    job = jobs.find(order)
    if logs:
        jobs.follow(job)
    if stop:
        jobs.stop(job)
    print(f"Job {job}: {jobs.status(job)}")


def run_bundle(archive: Path) -> None:
    """Launch a submitted study on the Ray cluster that runs this job."""
    from routelab.submission.bundle import URI_FILE, unpack

    order = unpack(archive)
    if archive.with_name(URI_FILE).exists():
        os.environ[URI_VARIABLE] = archive.with_name(URI_FILE).read_text(encoding="utf-8")
    os.chdir(order.folder)
    os.execv(
        sys.executable, [sys.executable, "-m", "routelab", "launch", "--address=auto", *order.arguments()]
    )


def run_allocation(arguments: list[str]) -> None:
    """Start Ray on this Slurm allocation, and launch a study there."""
    from routelab.submission import slurm

    raise typer.Exit(slurm.run_allocation(arguments))


def run_node(address: str) -> None:
    """Be one more Ray node of this Slurm allocation."""
    from routelab.submission import slurm

    slurm.run_node(address)
