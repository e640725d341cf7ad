"""The MLflow UI for one study."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from routelab.errors import InputError, RunError
from routelab.tracking.location import public_uri
from routelab.tracking.reader import open_study
from routelab.tracking.view import ARMS_VIEW, VIEW_TAG

HOST = "127.0.0.1"


def browse(folder: Path, tracking_uri: str | None, port: int) -> None:
    """Print the study's address. If its store has no server, serve it until interrupted."""
    study = open_study(folder, tracking_uri, None)
    page = f"/#/experiments/{study.experiment.experiment_id}/runs?workflowType=machine_learning"
    if VIEW_TAG + ARMS_VIEW in study.experiment.tags:
        page += f"&compareRunsMode=CHART&viewStateShareKey={ARMS_VIEW}"
    if not study.store.is_database:
        print(f"The study is on a server: open {public_uri(study.store.uri).rstrip('/')}{page}")
        return
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(f"--port {port}: {os.strerror(error.errno or 0)}; choose another") from None
    print(f"Open http://{HOST}:{port}{page} (ready in a few seconds; Ctrl-C stops it)", flush=True)
    environment = {
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": study.store.uri,  # other users can read a command line
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        # Where MLflow finds a `docker`, it asks the daemon to remove its assistant's old containers.
        "PATH": "",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "PYTHONWARNINGS": "ignore",  # MLflow's libraries warn of things that only MLflow can change
    }
    options = [
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
        "--uvicorn-opts",
        "--log-level critical",
    ]
    # This process stays, to remove the copy that a read-only folder's store is served from.
    with subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], env=environment) as server:
        try:
            if code := server.wait():
                raise RunError(f"MLflow's server ended with exit code {code}")
        finally:
            server.terminate()
