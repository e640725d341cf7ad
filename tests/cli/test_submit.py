"""What is sent to each kind of cluster. tests/cluster/isolated runs it on real ones."""

import base64
import itertools
import json
import shlex
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jsonschema
import pytest
import yaml

from routelab.submission.bundle import unpack
from tests.study_fixtures import finish, start

AWKWARD = "a $(touch pwned) `touch pwned` 'b' \"c\"\n#SBATCH --nodes=9"
SECRET_URI = "postgresql://ann:hunter2@db/mlflow"


def closed(schema):
    """Kubernetes drops unknown fields, which hides a misspelt one."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )


def test_the_slurm_script_passes_awkward_paths_as_text(routelab, workplace, monkeypatch):
    echo = workplace / "echo"
    echo.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    echo.chmod(0o755)
    monkeypatch.setattr("routelab.submission.slurm.ROUTELAB", [str(echo)])
    options = shlex.split("--nodes 2 --gpus 4 --time 1-12 --partition gpu --account lab --dry-run")
    options += ["--out", AWKWARD, "--set", "name=it's $(id)", "--tracking-uri", SECRET_URI]
    code, script = routelab("submit", "tiny.yaml", "--to", "slurm", *options)
    assert code == 0, script
    directives = script.partition("set -eu")[0].split()
    wanted = "--nodes=2 --gpus-per-node=4 --time=1-12 --partition=gpu --account=lab --requeue"
    assert {*wanted.split(), "--job-name=routelab-it-s-id"} < set(directives)
    assert subprocess.run(["bash", "-c", script], capture_output=True).returncode == 1
    monkeypatch.setenv("ROUTELAB_TRACKING_URI", SECRET_URI)
    assert json.loads(subprocess.check_output(["bash", "-c", script]))[3:] == [
        f"--out={workplace / AWKWARD}",
        "--set=name=it's $(id)",
        str(workplace / "tiny.yaml"),
    ]
    assert "hunter2" not in script
    assert not Path("pwned").exists()


def test_the_slurm_script_takes_memory_modules_and_directives(routelab, workplace, monkeypatch):
    monkeypatch.setattr("routelab.submission.slurm.ROUTELAB", ["echo"])
    note = "it's $(touch pwned) #1"
    options = shlex.split("--gpus 2 --memory 64G --module gcc --module cuda/12.4 --dry-run")
    for directive in ("qos=long", "--exclusive", '#SBATCH --constraint="a|b"', "gres=gpu:a100:2"):
        options.append(f"--directive={directive}")
    code, script = routelab("submit", "tiny.yaml", "--to=slurm", *options, f"--directive=comment={note}")
    assert code == 0, script
    head = itertools.takewhile(lambda line: line.startswith("#"), script.splitlines()[1:])
    directives = [option for line in head for option in shlex.split(line)[1:]]
    wanted = ["--qos=long", "--exclusive", "--constraint=a|b", "--gres=gpu:a100:2", f"--comment={note}"]
    assert (directives[:5], "--mem=64G" in directives, "--gpus-per-node" in script) == (wanted, True, False)

    def printed(module):
        return subprocess.run(
            ["bash", "-c", f"module() {{ {module}; }}\n{script}"], capture_output=True
        ).stdout

    assert printed('echo "$@$UNSET"').startswith(b"load gcc\nload cuda/12.4\nrun-allocation")
    assert printed("false") == b""
    assert not Path("pwned").exists()


def test_the_rayjob_fits_kuberays_schema(routelab, public_data):
    options = shlex.split(
        "--to kuberay --nodes 3 --gpus 1 --secret db --tracking-uri http://db:5000 --dry-run"
    )
    _, job = yaml.safe_load_all(routelab("submit", "tiny.yaml", *options)[1])
    definition = yaml.load((public_data / "kuberay" / "ray.io_rayjobs.yaml").read_text(), yaml.CSafeLoader)
    [schema] = [v["schema"]["openAPIV3Schema"] for v in definition["spec"]["versions"] if v["name"] == "v1"]
    jsonschema.Draft4Validator(closed(schema)).validate(job)
    job["spec"]["entryPoint"] = ""
    assert not jsonschema.Draft4Validator(closed(schema)).is_valid(job)


def test_the_manifest_holds_users_text_only_inside_its_archive(routelab, workplace, monkeypatch):
    monkeypatch.setattr("routelab.submission.kuberay.SHARED", workplace)
    _, text = routelab("submit", "tiny.yaml", "--to", "kuberay", "--out", AWKWARD, "--dry-run")
    assert "pwned" not in text
    files, _ = yaml.safe_load_all(text)
    Path("sent.zip").write_bytes(base64.b64decode(files["binaryData"]["study.zip"]))
    assert unpack(Path("sent.zip")).out == workplace / AWKWARD


def test_a_dry_run_for_ray_lists_the_files_and_no_password(routelab, workplace):
    code, text = routelab("submit", "tiny.yaml", "--to", "ray", "--dry-run", "--tracking-uri", SECRET_URI)
    assert (code, yaml.safe_load(text)["archive"]["files"]) == (0, [str(workplace / "tiny.yaml")])
    assert "hunter2" not in text
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to slurm", "sbatch is not on PATH"),
        ("--to kuberay", "kubectl is not on PATH"),
        (
            f"--to slurm --set search.space.train.lr.log=[1,2] --set search.storage={SECRET_URI}",
            "no credentials",
        ),
        ("--to ray", "needs --address"),
        ("--to ray --address head:6379", "expected the dashboard"),
        ("--to ray --gpus 0", "--gpus does not go with"),
        ("--to slurm --time 0:30", "at least 10 minutes"),
        ("--to slurm --time '1h'", "--time '1h'"),
        ("--to slurm --partition 'a\n--nodes=9'", "--partition"),
        ("--to slurm --memory 64", "like 64G"),
        ("--to slurm --module 'a; id'", "like cuda/12.4"),
        ("--to slurm --directive 'qos=a\nid'", "one long option"),
        ("--to slurm --directive 'qos=a --nodes=9'", "of its own"),
        ("--to slurm --directive mem=4G", "use submit's --memory"),
        ("--to slurm --directive array=1-3", "one job runs the whole study"),
        ("--to kuberay --module cuda", "--module does not go with"),
        ("--to slurm --gpus 1 --set resources.workers=2", "2 workers"),
        ("--to kuberay --out /tmp/results", "under /shared"),
        (f"--to kuberay --tracking-uri {SECRET_URI}", "must not hold credentials"),
    ],
)
def test_bad_input_is_explained(routelab, monkeypatch, workplace, options, message):
    monkeypatch.setenv("PATH", str(workplace))
    code, output = routelab("submit", "tiny.yaml", *shlex.split(options))
    assert (code, message in output, "hunter2" in output) == (2, True, False), output


def test_a_dashboard_that_is_not_there_is_explained(workplace, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        options = ["--to=ray", f"--address=http://ann:hunter2@127.0.0.1:{reserved.getsockname()[1]}"]
        command = [sys.executable, "-m", "routelab", "submit", "tiny.yaml", *options]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Failed to connect" in done.stderr, "hunter2" in done.stderr) == (2, True, False)


def test_a_cluster_without_tokens_is_asked_without_one(workplace, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    (workplace / ".ray").mkdir()
    (workplace / ".ray" / "auth_token").write_text("of-another-cluster")
    monkeypatch.setenv("HOME", str(workplace))
    sent = []

    class Dashboard(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers.get("Authorization"))
            self.send_error(500)

    with HTTPServer(("127.0.0.1", 0), Dashboard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        finish(start("submit", "tiny.yaml", "--to=ray", f"--address=http://127.0.0.1:{server.server_port}"))
        server.shutdown()
    assert set(sent) == {None}


def test_a_slurm_job_refuses_a_study_that_was_edited_while_it_waited(routelab, workplace):
    script = routelab("submit", "tiny.yaml", "--to=slurm", "--dry-run")[1]
    arguments = shlex.split(script.rpartition("run-allocation -- ")[2])
    assert routelab("launch", "--dry-run", *arguments)[0] == 0
    Path("tiny.yaml").write_text(Path("tiny.yaml").read_text().replace("lr: 1e-3", "lr: 1e-2"))
    code, output = routelab("launch", "--dry-run", *arguments)
    assert (code, "no longer those that were submitted" in output) == (2, True)


def test_a_reused_folder_that_the_cluster_would_not_find_is_refused(routelab, workplace):
    (workplace / "other").mkdir()
    (workplace / "other" / "study.json").touch()
    command = ("submit", "tiny.yaml", "--to=kuberay", "--dry-run")
    code, output = routelab(*command, "--set=reuse=[other]")
    assert (code, "reuse.0: this folder is not sent" in output) == (2, True)
    assert routelab(*command, f"--set=reuse=[{workplace / 'other'}]")[0] == 0
