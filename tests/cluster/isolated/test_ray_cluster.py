"""A Ray head with the Jobs API, and a second node."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from routelab.submission.nodes import free_ports, kill_tree, running_node, wait_for_nodes
from tests.cluster.isolated.outcomes import ADDRESS, costs, points, runs, statuses
from tests.study_fixtures import finish, start, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def head():
    """The addresses of the head and of its Jobs API."""
    [port] = free_ports(1)
    options = ["--include-dashboard=true", f"--dashboard-port={port}"]
    with running_node(1, host=ADDRESS, options=options) as address:
        wait_for_nodes(address, 1)
        yield address, f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def second_node(address, prefix=()):
    environment = os.environ | {"SLURM_CPUS_PER_TASK": "1"}
    node = start("run-node", address, prefix=prefix, env=environment, stdin=subprocess.PIPE)
    try:
        wait_for_nodes(address, 2)
        yield node
    finally:
        finish(node)


def test_a_submitted_study_survives_a_lost_node(head, workplace, with_store):
    Path("a $(b) 'c'").mkdir()
    Path("a $(b) 'c'/child.yaml").write_text("extends: ../tiny.yaml\nseeds: 1\nrun.budget.instances: 9600\n")
    command = ["submit", "a $(b) 'c'/child.yaml", "--to=ray", "--address", head[1], "--out", with_store]
    with second_node(head[0]) as node:
        job = start(*command)
        wait_until(
            lambda: len(runs(with_store)) == 2 and all(r.journal.exists() for r in runs(with_store)), job
        )
        assert statuses(with_store) == ["running", "running"]
        kill_tree(node.pid)
    code, output = finish(job)
    assert (code, statuses(with_store), len(costs(with_store))) == (0, ["finished"] * 2, 8), output
    assert "regret=on seed 0: finished" in output
    assert "succeeded" in finish(start(*command, "--status"))[1]


def test_a_failed_study_is_a_failed_job_and_no_log_has_the_password(head, workplace, with_store):
    command = ["submit", "tiny.yaml", "--to=ray", "--address", head[1], "--out", with_store]
    command += ["--set=seeds=1", "--set=factors=null", "--set=run.train.lr=1e30"]
    code, output = finish(
        start(*command, f"--tracking-uri=sqlite:///{with_store}/mlflow.db?password=hunter2")
    )
    assert (code, "diverged" in output, "hunter2" in output) == (1, True, False), output
    assert ": failed" in finish(start(*command, "--status"))[1]
    [raylet] = [p for p in psutil.Process().children(recursive=True) if p.name() == "raylet"]
    logs = Path(raylet.environ()["HOME"], "session_latest", "logs")
    files = [path for path in [*logs.rglob("*"), *with_store.rglob("*")] if path.is_file()]
    assert any(path.name.startswith("job-driver-routelab") for path in files)
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_stopping_a_job_leaves_checkpoints(head, workplace, with_store):
    command = ["submit", "tiny.yaml", "--to=ray", "--address", head[1], "--out", with_store]
    command += ["--set=seeds=1", "--set=factors=null", "--set=run.budget.instances=1e6"]
    job = start(*command)
    wait_until(lambda: points(with_store), job)
    workers = [p for p in psutil.Process().children(recursive=True) if "ImplicitFunc" in p.name()]
    assert [worker.nice() for worker in workers] == [os.nice(0)]
    assert ": stopped" in finish(start(*command, "--stop"))[1]
    assert finish(job)[0] == 1
    assert statuses(with_store) == ["interrupted"]
    assert list(with_store.glob("runs/*/checkpoint.pt"))


def test_a_wrong_token_and_a_silent_server_are_explained(head, workplace):
    wrong = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
    code, output = finish(start("submit", "tiny.yaml", "--to=ray", "--address", head[1], env=wrong))
    assert (code, "a refused one" in output) == (2, True), output
    code, output = finish(start("launch", "tiny.yaml", "--address", head[0], env=wrong))
    assert (code, "token" in output, "Traceback" in output) == (2, True, False), output
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        code, output = finish(start("submit", "tiny.yaml", "--to=ray", "--address", address))
    assert (code, "timed out" in output) == (2, True), output


def test_a_node_that_does_not_share_the_folder_is_refused(head, workplace, with_store):
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', with_store]
    with second_node(head[0], hiding):
        code, output = finish(start("launch", "tiny.yaml", "--address", head[0], "--out", with_store))
    assert (code, f"does not see {with_store}" in output, runs(with_store)) == (2, True, []), output


def test_a_node_with_another_routelab_is_refused(head, workplace):
    # The driver stands for the odd one out.
    launch = "import routelab; routelab.__version__ = '0.0'; from routelab.cli.main import main; main()"
    command = [sys.executable, "-c", launch, "launch", "tiny.yaml", "--address", head[0]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "but the driver has 0.0" in done.stderr) == (2, True), done.stderr


def test_a_missing_gpu_is_an_error_unless_the_cluster_can_grow(head, workplace, with_store):
    command = ["launch", "tiny.yaml", "--address", head[0], "--out", with_store, "--set=resources.gpus=1"]
    code, output = finish(start(*command))
    assert (code, "no GPU" in output) == (2, True), output

    launch = start(*command, "--set=resources.autoscale=2", env=os.environ | {"PYTHONUNBUFFERED": "1"})
    assert any("waiting for the cluster" in line and "GPUs: 1" in line for line in launch.stdout)
    launch.terminate()
    assert finish(launch)[0] == 143
