import json
import shlex
import signal
import subprocess
import sys

import pytest

from routelab.cluster import connection

LITTERING = """
import gc, threading, time
from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Node

def litter(references):
    while ray.is_initialized():
        time.sleep(1e-4)
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        del cycle
        time.sleep(1e-4)

import_ray(None)
import ray

with private_ray(Node(1, 0), 1):
    thread = threading.Thread(target=litter, args=([ray.put(0) for _ in range(3000)],))
    thread.start()
    gc.set_threshold(1)
thread.join()
print("alive", gc.isenabled())
"""


def test_garbage_that_another_thread_collects_while_ray_stops_does_not_end_the_process():
    done = subprocess.run([sys.executable, "-c", LITTERING], capture_output=True, text=True)
    assert done.stdout == "alive True\n", done.stderr


UNDER_UV = """
import json, os
from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Node

import_ray(None)
import ray

with private_ray(Node(1, 0), 1):
    found = {"launch": os.nice(0), "uv": "py_executable" in ray.get_runtime_context().runtime_env}
    if not found["uv"]:
        found["worker"] = ray.get(ray.remote(lambda: os.nice(0)).remote())
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def under_uv(tmp_path_factory):
    """What a launch sees below a process whose command line is `uv run launch.py`."""
    folder = tmp_path_factory.mktemp("uv")
    (folder / "uv").symlink_to("/bin/sh")
    (folder / "run").write_text(f'{shlex.quote(sys.executable)} "$1"; exit $?')
    (folder / "launch.py").write_text(UNDER_UV)
    done = subprocess.run(["./uv", "run", "launch.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_under_uv_run_workers_use_the_launchs_own_environment(under_uv):
    assert not under_uv["uv"]


def test_workers_keep_the_launchs_priority(under_uv):
    assert under_uv["worker"] == under_uv["launch"]


@pytest.mark.parametrize(("system", "interface"), [("linux", "lo"), ("darwin", "lo0")])
def test_gloo_is_given_the_systems_own_loopback_interface(monkeypatch, system, interface):
    monkeypatch.setattr(sys, "platform", system)
    assert connection.loopback()["GLOO_SOCKET_IFNAME"] == interface


def test_a_system_without_posix_signals_is_refused_in_one_line(routelab, monkeypatch):
    monkeypatch.delattr(signal, "pthread_sigmask")
    assert routelab("--help") == (2, "error: routelab needs Linux or macOS; on Windows, run it in WSL\n")
