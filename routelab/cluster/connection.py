"""Starting a private Ray on loopback, or joining a cluster. Ray is imported once its options are set."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from routelab.cluster.resources import Node
from routelab.errors import InputError, check_system
from routelab.garbage import collector_paused

USER_HOME = "ROUTELAB_USER_HOME"  # where workers of a private Ray find the real home folder
CONNECT_SECONDS = 10
QUIET_WAIT_SECONDS = 20  # with nothing at work, until a launch says what it waits for
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
OBJECT_STORE_BYTES = 100 * 2**20  # runs exchange files, not objects
_LONGEST_SCRATCH = 25  # characters; Ray's socket paths below it must stay under 108

# Despite its name this also holds on Linux. Unless it is 0, Ray listens on every interface.
_OPEN_TO_NETWORK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# Ray would lower its workers' priority by 15, and they would then give way to any other work.
KEEP_PRIORITY = {"RAY_worker_niceness": "0"}
# Tune's workers have an environment of their own, so those that Ray starts ahead would never be used.
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# A head sends one report even with the statistics off, so it is given nowhere to send it.
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0"}
_ALWAYS = NO_REPORTS | {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner at any verbosity
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, each worker would build its own environment
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would report SIGTERM as a crash
    # The study's folder is the record of a launch, and the launch handles signals.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


def loopback() -> dict[str, str]:
    """The environment that keeps Ray and gloo on this machine."""
    return {_OPEN_TO_NETWORK: "0", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def import_ray(address: str | None) -> None:
    """Call this before anything else imports Ray, which reads some options only then."""
    check_system()
    os.environ.update(_ALWAYS)
    if address is None:
        os.environ[_OPEN_TO_NETWORK] = "0"
    from ray._private import ray_constants

    if address is None and ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError(
            "Ray was imported before routelab could confine it to loopback;"
            f" set {_OPEN_TO_NETWORK}=0 before importing it"
        )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)


def check_address(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError("--address: expected auto, or the HOST:PORT that `ray start --head` printed")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--address {address}: no Ray cluster answers there: {error}") from None


@contextmanager
def joined_ray(address: str) -> Iterator[list[Node]]:
    """Connect to a running cluster, and yield its nodes."""
    import ray

    try:
        _init(address=address, runtime_env={"env_vars": KEEP_PRIORITY})
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address {address}: {error}") from None
    try:
        living = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        yield [Node(int(has.get("CPU", 0)), int(has.get("GPU", 0))) for has in living]
    finally:
        _disconnect()


@contextmanager
def private_ray(machine: Node, threads: int) -> Iterator[list[Node]]:
    """Run a Ray that talks to loopback only, needs a token, and leaves no process or file behind."""
    import ray

    from routelab.cluster.lean_ray import without_monitoring

    if ray.is_initialized():  # the clean-up below would end the user's own Ray
        raise InputError("this process is already connected to a Ray; call ray.shutdown() first")
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _token()}
    pools = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
    cards = ",".join(card.visible_name for card in machine.cards)
    visible = {"CUDA_VISIBLE_DEVICES": cards} if cards else {}
    users_home = {"HOME": str(Path.home())}

    def import_tune() -> None:
        with _environment(users_home):
            import_module("ray.tune")

    with _environment(token), daemon_home() as home:
        try:
            settings = home | pools | visible | loopback() | KEEP_PRIORITY | _NO_SPARE_WORKERS
            with _environment(settings), without_monitoring(meanwhile=import_tune):
                _init(
                    address="local",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    _temp_dir=home["HOME"],
                )
            yield [machine]
        finally:
            _shut_down(home["HOME"])


@contextmanager
def daemon_home() -> Iterator[dict[str, str]]:
    """The environment of Ray's daemons, with a scratch HOME."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_SCRATCH else "/tmp"
    with tempfile.TemporaryDirectory(None, "ray-", parent, ignore_cleanup_errors=True) as scratch:
        # Unless this file is in their home, Ray's daemons query cloud metadata addresses.
        Path(scratch, BOOTSTRAP_FILE).write_text("{}")
        yield {"HOME": scratch, USER_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def restore_home() -> None:
    """For a worker: the user's credentials and caches are not in the daemons' home."""
    os.environ["HOME"] = os.environ.get(USER_HOME) or os.environ.get("HOME", "/")


@contextmanager
def blocking_stop_signals() -> Iterator[None]:
    """Daemons inherit blocked signals, so one sent to the whole process group reaches only the driver.

    The runs then have time to write their checkpoints.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _init(**options: Any) -> None:
    import ray

    with _keeping_handlers(), blocking_stop_signals():
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)


@contextmanager
def _keeping_handlers() -> Iterator[None]:
    """ray.init installs a SIGTERM handler that exits with 15."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        if signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)


def _disconnect() -> None:
    """Ray ends the process if a thread, such as the recorder's, frees one of its objects meanwhile."""
    import ray

    with collector_paused():
        ray.shutdown(wait_for_processes=True)


def _shut_down(scratch: str) -> None:
    """End our own child processes that name the scratch folder, and all that they started."""
    from routelab.cluster.lean_ray import without_grace

    started = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any(scratch in argument for argument in child.cmdline()):
                started += [child, *child.children(recursive=True)]
    with without_grace():
        _disconnect()
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@cache
def _token() -> str:
    """One a process, because Ray keeps the first token that it reads."""
    return secrets.token_hex(32)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
