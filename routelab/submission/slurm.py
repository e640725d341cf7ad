"""The sbatch script of a study, and what it does on its allocation."""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

from routelab.cluster.connection import loopback
from routelab.errors import InputError
from routelab.submission.bundle import Order
from routelab.submission.nodes import running_node, wait_for_nodes
from routelab.submission.schedulers import Machines, checked, job_name
from routelab.tracking import URI_VARIABLE
from routelab.tracking.location import public_uri

WARNING_SECONDS = 180  # Slurm may send the warning up to a minute earlier still
_ROUTELAB = [sys.executable, "-m", "routelab"]


def script(
    order: Order,
    machines: Machines,
    tracking_uri: str | None,
    *,
    time: str,
    partition: str | None,
    account: str | None,
) -> str:
    if _minutes(checked("--time", time, r"(\d{1,4}-)?\d{1,6}(:\d\d?){0,2}", "90, 12:00:00 or 2-00")) < 10:
        raise InputError(f"--time {time}: give at least 10 minutes, because the last 4 are for checkpoints")
    options = {
        "job-name": job_name(order.name),
        "partition": partition and checked("--partition", partition, r"[\w.,+-]+", "gpu or gpu,long"),
        "account": account and checked("--account", account, r"[\w.@+-]+", "my-group"),
        "nodes": machines.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": machines.cpus,
        "gpus-per-node": machines.gpus,
        "time": time,
        "signal": f"B:USR1@{WARNING_SECONDS}",
        "open-mode": "append",
    }
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH --{name}={value}" for name, value in options.items() if value),
        "#SBATCH --requeue",
        "set -eu",
        f"cd {shlex.quote(str(order.folder))}",
        *([_tracking_line(tracking_uri)] if tracking_uri else []),
        "# Starts Ray on every node, with a private token and free ports, and launches the study there.",
        "# On USR1, sent before the time limit, the runs write checkpoints and the job requeues itself.",
        f"exec {shlex.join([*_ROUTELAB, 'run-allocation', '--', *order.arguments()])}",
    ]
    return "\n".join(lines) + "\n"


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


def run_allocation(arguments: list[str]) -> int:
    """Launch with these arguments on a Ray that spans the allocation. Returns the launch's exit code."""
    received: set[int] = set()
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, frame: received.add(number))
    hosts = subprocess.check_output(["scontrol", "show", "hostnames"], text=True).split()
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), PYTHONUNBUFFERED="1")
    if len(hosts) == 1:
        os.environ.update(loopback())
    with ExitStack() as stack:
        address = stack.enter_context(running_node(_cpus(), host=_own_address(hosts)))
        if others := len(hosts) - 1:
            srun = [
                "srun",
                f"--nodes={others}",
                f"--ntasks={others}",
                f"--cpus-per-task={_cpus()}",
                "--no-kill",
            ]
            srun += ["--kill-on-bad-exit=0", "--wait=0", f"--exclude={os.environ['SLURMD_NODENAME']}"]
            # Leaving closes their input, which ends them.
            stack.enter_context(
                subprocess.Popen([*srun, *_ROUTELAB, "run-node", address], stdin=subprocess.PIPE)
            )
        wait_for_nodes(address, len(hosts))
        launch = subprocess.Popen([*_ROUTELAB, "launch", f"--address={address}", *arguments])
        while launch.poll() is None and not received:
            signal.sigtimedwait([signal.SIGCHLD], 0.2)
        launch.terminate()
        code = launch.wait()
    if signal.SIGUSR1 in received and code not in (0, 1, 2):
        print("The time limit is near: requeueing.", flush=True)
        subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
    return code


def run_node(address: str) -> None:
    """Serve the head until standard input closes."""
    signal.signal(signal.SIGTERM, lambda number, frame: None)  # the runs need time for checkpoints
    with running_node(_cpus(), head=address):
        sys.stdin.read()


def _cpus() -> int:
    return int(os.environ["SLURM_CPUS_PER_TASK"])


def _own_address(hosts: list[str]) -> str:
    """As the other nodes reach it. A host's own name often stands for loopback."""
    if len(hosts) == 1:
        return "127.0.0.1"
    other = next(host for host in hosts if host != os.environ["SLURMD_NODENAME"])
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((other, 9))  # picks a route and sends nothing
        return str(probe.getsockname()[0])
