"""Whole launches, on a real Ray and a real MLflow store."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from routelab.cli.progress import headline
from routelab.evaluation.policy_files import load_policy
from routelab.study.folder import RunFolder
from routelab.study.records import TrialRecord
from routelab.study.run_files import read_journal, read_record
from routelab.study.searches import Trials
from routelab.study.status import ArmStatus, RunStatus, StudyStatus
from tests.study_fixtures import finish, start, wait_until


def policies(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/policy.pt")}


def descendants_of_launch(workplace):
    """Processes that inherited this test's own cache folder."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("ROUTELAB_CACHE") == str(workplace / "cache"):
                found.append(process)
    return found


def test_a_study_runs_once_and_then_only_what_is_added(workplace, with_store, routelab):
    arms = "arms={base: , regret: {model.regret: on}, wild: {train.lr: 1e30}}"
    command = ["launch", "tiny.yaml", "--out", str(with_store), "--set", "factors=null", "--set", arms]
    tracing = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto", "-o", "trace"]
    code, output = finish(start(*command, prefix=tracing if shutil.which("strace") else []))
    assert code == 1, output
    assert "wild seed 0: failed: diverged" in output
    assert "regret seed 1: finished, validation" in output
    assert "\x1b" not in output
    assert not descendants_of_launch(workplace)
    if shutil.which("strace"):
        addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', Path("trace").read_text())
        assert {"127.0.0.1"} <= set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    runs = pd.read_parquet(with_store / "report" / "runs.parquet")
    assert runs.groupby("arm")["status"].agg(set).to_dict() == {
        "base": {"finished"},
        "regret": {"finished"},
        "wild": {"failed"},
    }
    assert runs["provenance"].str.contains('"threads": "1", "workers": "1", "gpus": ').all()
    first = policies(with_store)

    code, output = routelab(*command)
    assert (code, policies(with_store)) == (1, first)
    assert "Nothing to train or score" in output
    assert "Runs to train: 2" in routelab(*command, "--retry-failed", "--dry-run")[1]
    assert "wild seed 1: failed: diverged" in routelab("status", str(with_store))[1]

    tests = "test=[{data: uniform:cvrp6, limit: 4, reference_iterations: 10}, {data: mixed:cvrp9, limit: 3}]"
    grown = ["--set", "seeds=3", "--set", tests, "--set", "test.1.reference=none"]
    for record in with_store.glob("runs/*/run.json"):  # a power loss; the wild runs also leave the plan
        record.write_bytes(record.read_bytes()[:99])
    code, output = finish(start("launch", "tiny.yaml", "--out", with_store, *grown))
    assert (code, output.count("run.json was damaged")) == (0, 6), output
    assert "Runs to train: 2. Stored policies to score: 4." in output
    assert policies(with_store).items() > first.items()
    instances = pd.read_parquet(with_store / "report" / "instances.parquet")
    assert instances.groupby("arm").size().to_dict() == {"regret=off": 21, "regret=on": 21}
    assert instances["gap"].count() == 24


def test_a_killed_worker_and_a_stopped_launch_change_nothing(workplace, with_store, routelab):
    budget = "budget.instances=9600"
    command = ["launch", "tiny.yaml", "--out", str(with_store), "--set", f"run.{budget}"]
    command += ["--set", "factors=null", "--set", "seeds=1", "--set", "test.0.reference=none"]
    launch = start(*command, start_new_session=True)
    folder = RunFolder(wait_until(lambda: list(with_store.glob("runs/*/journal.jsonl")), launch)[0].parent)
    [worker] = [
        p for p in psutil.Process(launch.pid).children(True) if "ImplicitFunc" in "".join(p.cmdline())
    ]
    worker.kill()
    steps = len(read_journal(folder))
    code, output = routelab(*command)
    assert (code, "another routelab is at work" in output) == (2, True)
    assert "1 running" in routelab("status", str(with_store))[1]
    assert "1 running" in routelab(*command, "--dry-run")[1]

    wait_until(lambda: len(read_journal(folder)) > steps + 1, launch)
    os.killpg(launch.pid, signal.SIGTERM)
    code, output = finish(launch)
    assert (code, read_record(folder).status) == (143, "interrupted"), output
    assert (folder.path / "checkpoint.pt").exists()
    assert not descendants_of_launch(workplace)

    code, output = finish(start(*command))
    assert code == 0, output
    assert routelab("train", "run.yaml", "--set", budget, "--threads", "1", "--out", "alone")[0] == 0
    resumed, alone = (load_policy(path / "policy.pt").state_dict() for path in (folder.path, Path("alone")))
    assert all(torch.equal(resumed[name], alone[name]) for name in alone)
    assert [e.step for e in read_journal(folder)] == [e.step for e in read_journal(RunFolder(Path("alone")))]


def test_runs_that_have_no_result_yet_are_said_to_be_starting():
    def shown(*runs):
        return headline(StudyStatus("tiny", [ArmStatus("arm", [*runs, RunStatus(9)])]))

    assert "may compile" in shown(RunStatus(0, "running"))
    assert "may compile" not in shown(RunStatus(0, "running"), RunStatus(1, "finished", 1, 3.5))
    assert "may compile" not in shown(RunStatus(0, "interrupted"))


def test_a_search_shows_the_trials_that_are_under_way():
    begun = [TrialRecord.model_construct(state=state) for state in ("PRUNED", "RUNNING", "RUNNING")]
    status = StudyStatus("tiny", [ArmStatus("arm", [RunStatus(0)], Trials(12, begun))])
    assert headline(status) == "tiny: 1 of 12 trials, 2 more begun; 1 waiting"


def test_help_gives_each_commands_whole_summary(routelab, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in routelab("--help")[1].partition("Commands:")[2]


def test_dry_run_lists_what_differs_and_writes_nothing(routelab):
    code, output = routelab(
        "launch", "tiny.yaml", "--dry-run", "--estimate", "--set", "factors.model.regret=[on]"
    )
    assert code == 0
    assert re.search(r"Timing .*\(1 of 1\)", output) and "References of uniform:cvrp6" in output
    assert re.search(r"About \d+ s on this machine.* needs about \d+\.\d GB", output)
    assert re.search(
        r"regret=on +model.regret: on +2 waiting", routelab("launch", "tiny.yaml", "--dry-run")[1]
    )
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.yaml"], "gone.yaml: No such file"),
        (["tiny.yaml", "--set", "resources.cpus=100000"], "asks for 100000 cores"),
        (["tiny.yaml", "--out", "run.yaml"], "not a folder"),
        (["tiny.yaml", "--address", "nonsense"], "HOST:PORT"),
        (["tiny.yaml", "--tracking-uri", "nonsense"], "expected a URI"),
    ],
)
def test_bad_input_starts_nothing(routelab, arguments, message):
    code, output = routelab("launch", *arguments)
    assert (code, message in output, Path("results").exists()) == (2, True, False), output


def test_an_address_where_nothing_listens_is_refused(routelab):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        code, output = routelab("launch", "tiny.yaml", "--address", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert (code, "no Ray cluster answers" in output) == (2, True)


@pytest.mark.parametrize("arguments", ["--help", "launch tiny.yaml --dry-run", "launch tiny.yaml --set x=1"])
def test_quick_commands_import_nothing_heavy(workplace, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "routelab", *arguments.split()]
    imported = set(re.findall(r"\| +(\w+)", subprocess.run(command, capture_output=True, text=True).stderr))
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "ray", "mlflow", "optuna", "pandas", "matplotlib"})


@pytest.mark.slow
def test_arms_that_wait_for_one_another_and_for_references_finish_in_one_launch(workplace, with_store):
    arms = "arms={long: {budget.instances: 640}, tuned: {model.checkpoint: {arm: long}}, short: }"
    settings = ["factors=null", arms, "run.train.schedule=wsd", "test.0.limit=300"]
    code, output = finish(
        start("launch", "tiny.yaml", "--out", with_store, *(f"--set={s}" for s in settings))
    )
    assert (code, "once per machine: 300 of 300" in output) == (0, True), output
    assert pd.read_parquet(with_store / "report" / "instances.parquet")["gap"].count() == 3 * 2 * 300
    curves = pd.read_parquet(with_store / "report" / "curves.parquet").query("seed == 0 and step == 8")
    seconds = curves.groupby("arm")["seconds"].first()
    assert seconds["long"] == seconds["short"] != seconds["tuned"]  # the very same steps
