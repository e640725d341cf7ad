"""What a study's Slurm job does on its allocation."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

from routelab.cluster.connection import loopback
from routelab.submission.nodes import running_node, wait_for_nodes

ROUTELAB = [sys.executable, "-m", "routelab"]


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
                subprocess.Popen([*srun, *ROUTELAB, "run-node", address], stdin=subprocess.PIPE)
            )
        wait_for_nodes(address, len(hosts))
        launch = subprocess.Popen([*ROUTELAB, "launch", f"--address={address}", *arguments])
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
