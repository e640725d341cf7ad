"""Against a real MLflow server on loopback, which is `routelab ui` itself."""

import contextlib
import http.client
import http.server
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request

import pandas as pd
import pytest

from routelab.errors import InputError
from routelab.reporting.results import load_results
from routelab.tracking import recorder as recording
from routelab.tracking.browsing import browse
from routelab.tracking.location import remember
from routelab.tracking.recorder import Recorder
from routelab.tracking.store import Store
from tests.synthetic_study import plan, write_study

PAIR = plan({"model.regret": ["off", "on"]}, name="remote", seeds=2)
REPORT = """
import sys
from routelab.cli.main import main
try:
    main()
finally:
    assert not {"torch", "ray"} & set(sys.modules)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(folder, port):
    command = [sys.executable, "-m", "routelab", "ui", folder, "--port", str(port)]
    server = subprocess.Popen(command, cwd=folder, start_new_session=True)
    try:
        for _ in range(600):
            assert server.poll() is None
            with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextlib.contextmanager
def flaky_proxy(port, faults):
    """Its URI. It answers the first request that names each key of `faults` with that status, and pops it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = f"{self.command} {self.path}"
            fault = next((faults.pop(part) for part in list(faults) if part in request), None)
            status, content = fault, b""
            if fault != 429:  # a gateway can fail after the server has done the work
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
                    server.request(self.command, self.path, body, dict(self.headers))
                    response = server.getresponse()
                    status, content = (fault, b"") if fault else (response.status, response.read())
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_a_busy_server_does_not_end_a_report_or_get_a_run_twice(with_store, tmp_path):
    port, folder = free_port(), write_study(tmp_path / "driver", PAIR)
    faults = {"get-by-name": 429, "runs/search": 502, "runs/create": 502, "log-batch": 429}
    faults |= {"PUT /api/2.0/mlflow-artifacts": 429, "GET /api/2.0/mlflow-artifacts": 502}
    with serving(write_study(with_store, plan(seeds=1)).path, port), flaky_proxy(port, faults) as uri:
        remember(folder, uri)
        assert load_results(folder.path).arms["gap"].tolist() == pytest.approx([5.5, 5.5])
        store = Store(uri)
        assert (faults, len(store.client.search_runs([store.experiment_id("remote")]))) == ({}, 5)


def test_an_outage_that_outlasts_the_study_loses_nothing_and_shows_no_password(with_store, tmp_path, capfd):
    port = free_port()
    uri = f"http://ann:hunter2@127.0.0.1:{port}"
    folder = write_study(tmp_path / "driver", PAIR)
    with Recorder(folder, uri) as recorder:
        pass
    assert "Connection refused" in recorder.problem
    with pytest.raises(InputError, match="results are safe"):
        load_results(folder.path)

    with serving(write_study(with_store, plan(seeds=1)).path, port):
        assert load_results(folder.path).arms["gap"].tolist() == pytest.approx([5.5, 5.5])
        store = Store(uri)
        run = store.runs(store.experiment_id("remote"))[PAIR.arms[1].run_keys[1]]
        assert len(store.client.get_metric_history(run.info.run_id, "train/cost")) == 9

        options = ["report", "--tracking-uri", uri, "--study", "remote", "--out", tmp_path / "elsewhere"]
        subprocess.run([sys.executable, "-c", REPORT, *options], check=True)
        with pytest.raises(InputError, match=f"--port {port}: Address already in use"):
            browse(with_store, None, port)
    assert len(pd.read_parquet(tmp_path / "elsewhere/report/instances.parquet")) == 40
    assert list(with_store.glob("mlartifacts/*/*/artifacts/report/index.html"))
    printed = "".join(capfd.readouterr())
    assert "hunter2" not in recorder.problem + printed
    assert "DeprecationWarning" not in printed
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_server_that_never_answers_does_not_hold_the_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PATIENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with Recorder(write_study(tmp_path, PAIR), f"http://127.0.0.1:{silent.getsockname()[1]}") as recorder:
            recorder.changed(PAIR.arms[0].run_keys[0])
        assert "no answer" in recorder.problem
