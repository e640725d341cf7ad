"""`ray start` on free ports, kept from contacting anything outside its cluster."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

from routelab.cluster.connection import NO_REPORTS, OBJECT_STORE_BYTES, blocking_stop_signals, daemon_home
from routelab.engines.gpus import find_gpus
from routelab.errors import RunError

START_SECONDS = 300


@contextmanager
def running_node(
    cpus: int, *, head: str | None = None, host: str | None = None, options: Sequence[str] = ()
) -> Iterator[str]:
    """Join `head`, or be the head at `host`. Yields the head's address. RAY_AUTH_TOKEN must be set."""
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--num-cpus={cpus}"]
    gpus = find_gpus()  # Ray would count every card, also those that a Slurm job has not reserved
    if gpus.notice:
        print(f"Note: on {socket.gethostname()}, {gpus.notice}", flush=True)
    command.append(f"--num-gpus={len(gpus.cards)}")
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    command += [
        f"--object-store-memory={OBJECT_STORE_BYTES}",
        *([f"--node-ip-address={host}"] if host else []),
    ]
    if head:
        command.append(f"--address={head}")
    else:
        port, client_port = free_ports(2)
        head = f"{host}:{port}"
        command += ["--head", f"--port={port}", f"--ray-client-server-port={client_port}"]
        command.append("--include-dashboard=false")
    with daemon_home() as home:
        environment = os.environ | home | NO_REPORTS | {"RAY_AUTH_MODE": "token"}
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(card.visible_name for card in gpus.cards)
        with blocking_stop_signals():
            node = psutil.Popen(
                [*command, f"--temp-dir={home['HOME']}", *options],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        try:
            yield head
        finally:
            kill_tree(node.pid)


def kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def wait_for_nodes(address: str, count: int) -> None:
    # Unlike ray.init, it needs no node of its own.
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    deadline, joined = time.monotonic() + START_SECONDS, 0
    host, _, port = address.rpartition(":")
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            listening = probe.connect_ex((host, int(port))) == 0
        nodes = GcsClient(address=address).get_all_node_info().values() if listening else []
        if (joined := sum(node.state == node.ALIVE for node in nodes)) >= count:
            return
        time.sleep(0.5)
    raise RunError(f"only {joined} of {count} Ray nodes started within {START_SECONDS} seconds")
