import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from routelab.study.run_files import read_journal
from routelab.submission.nodes import free_ports, kill_tree
from tests.cluster.isolated.outcomes import assert_mirrored, points, runs
from tests.study_fixtures import finish, start, wait_until

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
OUTAGE_SECONDS = 60

pytestmark = [pytest.mark.slow, pytest.mark.skipif(PROGRAMS is None, reason="needs PostgreSQL")]


@contextlib.contextmanager
def serving(command, port, **options):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = subprocess.Popen(command, **options)
    try:
        wait_until(listens, server)
        yield
    finally:
        kill_tree(server.pid)


@pytest.fixture
def database():
    [port] = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        as_postgres = {"user": "postgres", "cwd": folder}
        subprocess.run([PROGRAMS / "initdb", "--no-sync", "--auth=trust", folder], check=True, **as_postgres)
        with serving(
            [PROGRAMS / "postgres", "-D", folder, "-k", folder, "-p", str(port)], port, **as_postgres
        ):
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"


def test_a_server_that_stops_for_a_minute_loses_no_point_and_pauses_no_run(database, workplace, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    [port] = free_ports(1)
    server = ["env", "PATH=", sys.executable, "-m", "mlflow", "server"]  # it must not find Docker
    server += ["--backend-store-uri", database, "--workers=1", "--host=127.0.0.1", f"--port={port}"]
    uri, out = f"http://ann:hunter2@127.0.0.1:{port}", workplace / "out"
    with serving(server, port):
        one_run = ["--set=seeds=1", "--set=factors=null", "--set=run.budget={seconds: 130}"]
        launch = start("launch", "tiny.yaml", "--out", out, "--tracking-uri", uri, *one_run)
        wait_until(lambda: points(out) > 8, launch)
    counts = []
    for _ in range(6):
        counts.append(points(out))
        time.sleep(OUTAGE_SECONDS / 6)
    assert counts == sorted(set(counts)), "training went on in every part of the outage"
    with serving(server, port):
        code, output = finish(launch)
        assert code == 0, output
        assert read_journal(runs(out)[0])[-1].progress == 1
        assert_mirrored(out, uri, "tiny")
    files = [path for path in workplace.rglob("*") if path.is_file()]
    assert "hunter2" not in output
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
