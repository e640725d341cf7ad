"""The sbatch script of a study."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from routelab.errors import InputError
from routelab.submission import slurm
from routelab.submission.bundle import Order
from routelab.submission.schedulers import Machines, checked, job_name
from routelab.tracking import URI_VARIABLE
from routelab.tracking.location import public_uri

WARNING_SECONDS = 180  # Slurm may send the warning up to a minute earlier still
# Directives that submit has an option for, and those that would break the job.
_RESERVED = {
    **{name: f"use submit's --{name}" for name in ("nodes", "time", "partition", "account")},
    "mem": "use submit's --memory",
    "cpus-per-task": "use submit's --cpus",
    **dict.fromkeys(("ntasks", "ntasks-per-node"), "the job runs one task on each node"),
    **dict.fromkeys(("array", "wrap"), "one job runs the whole study"),
    **dict.fromkeys(
        ("signal", "requeue", "no-requeue", "open-mode"), "the job sets this, to go on after its time limit"
    ),
}


@dataclass(frozen=True)
class SlurmOptions:
    time: str
    partition: str | None = None
    account: str | None = None
    memory: str | None = None  # of each node
    modules: Sequence[str] = ()
    directives: Sequence[str] = ()  # further long options of sbatch, as in qos=long


def script(order: Order, machines: Machines, options: SlurmOptions, tracking_uri: str | None) -> str:
    modules = [checked("--module", name, r"\w[\w./+@:=-]*", "cuda/12.4") for name in options.modules]
    lines = [
        "#!/bin/bash" + " -l" * bool(modules),  # `module` is a function that login shells define
        *_directives(order, machines, options),
        *(f"module load {name} || exit" for name in modules),  # before set -u, which module systems trip
        "set -eu",
        f"cd {shlex.quote(str(order.folder))}",
        *([_tracking_line(tracking_uri)] if tracking_uri else []),
        "# Starts Ray on every node, with a private token and free ports, and launches the study there.",
        "# On USR1, sent before the time limit, the runs write checkpoints and the job requeues itself.",
        f"exec {shlex.join([*slurm.ROUTELAB, 'run-allocation', '--', *order.arguments()])}",
    ]
    return "\n".join(lines) + "\n"


def _directives(order: Order, machines: Machines, options: SlurmOptions) -> list[str]:
    time, memory, partition, account = options.time, options.memory, options.partition, options.account
    if _minutes(checked("--time", time, r"(\d{1,4}-)?\d{1,6}(:\d\d?){0,2}", "90, 12:00:00 or 2-00")) < 10:
        raise InputError(f"--time {time}: give at least 10 minutes, because the last 4 are for checkpoints")
    further = dict(map(_parse_directive, options.directives))
    names_gpus = "gpus-per-node" in further or "gpu" in re.split("[,:]", further.get("gres", ""))
    own = {
        "job-name": "job-name" not in further and job_name(order.name),
        "partition": partition and checked("--partition", partition, r"[\w.,+-]+", "gpu or gpu,long"),
        "account": account and checked("--account", account, r"[\w.@+-]+", "my-group"),
        "nodes": machines.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": machines.cpus,
        "gpus-per-node": not names_gpus and machines.gpus,
        # Slurm would read a bare 64 as megabytes.
        "mem": memory and checked("--memory", memory, r"0|\d{1,9}[KMGTkmgt]B?", "64G or 1500M, or 0 for all"),
        "time": time,
        "signal": f"B:USR1@{WARNING_SECONDS}",
        "open-mode": "append",
    }
    # The last one counts, so no abbreviation among the user's can replace one of ours.
    return [
        *(f"#SBATCH --{name}" + (f"={_quoted(value)}" if value else "") for name, value in further.items()),
        *(f"#SBATCH --{name}={value}" for name, value in own.items() if value),
        "#SBATCH --requeue",
    ]


def _parse_directive(text: str) -> tuple[str, str]:
    """The name and the value, which is empty for a switch."""
    found = re.fullmatch(r"(?:#SBATCH +)?(?:--)?([a-z][a-z-]+)(?:[= ](.+))?", text.strip())
    if not found or not text.isprintable():
        raise InputError(
            f"--directive {text!r}: expected one long option of sbatch, such as qos=long or exclusive"
        )
    name, value = found[1], found[2] or ""
    if name in _RESERVED:
        raise InputError(f"--directive {text!r}: {_RESERVED[name]}")
    if " --" in f" {value}":
        raise InputError(f"--directive {text!r}: give each option a --directive of its own")
    return name, re.sub(r"""^(["'])(.*)\1$""", r"\2", value)  # as copied from a cluster's own script


def _quoted(value: str) -> str:
    """sbatch reads quotes as a shell does, but a backslash escapes even between single ones."""
    return shlex.quote(value.replace("\\", "\\\\"))


def _tracking_line(uri: str) -> str:
    if public_uri(uri) == uri:
        return f"export {URI_VARIABLE}={shlex.quote(uri)}"
    return f': "${{{URI_VARIABLE}:?it holds credentials, so sbatch must pass it on from the environment}}"'


def _minutes(time: str) -> int:
    """Slurm reads M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    days, _, clock = time.rpartition("-")
    parts = [*map(int, clock.split(":"))]
    if days or len(parts) == 3:
        return (int(days or 0) * 24 + parts[0]) * 60 + sum(parts[1:2])
    return parts[0]
