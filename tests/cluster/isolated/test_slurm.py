"""Debian's Slurm and munge, with their files in a folder of the test's own."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from routelab.study.run_files import read_journal
from routelab.submission.nodes import kill_tree
from tests.cluster.isolated.outcomes import ADDRESS, costs, points, runs, statuses
from tests.study_fixtures import finish, start, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs Slurm")]

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/control.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
NodeName=one NodeHostname={host} NodeAddr={address} Port=7001 CPUs=1
NodeName=two NodeHostname={host} NodeAddr={address} Port=7002 CPUs=1
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def say(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def controller():
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, host = Path(name), socket.gethostname()
        folder.chmod(0o755)
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {host} one two\n")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, address=ADDRESS))
        (folder / "key").write_bytes(secrets.token_bytes(64))
        (folder / "key").chmod(0o600)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        assert os.getppid() <= 1, "the mount below needs the namespaces of make test-isolated"
        subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
        places = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        daemons = [subprocess.Popen(["munged", "-F", *(f"--{k}={folder / v}" for k, v in places.items())])]
        try:
            wait_until((folder / "munge").exists, daemons[0])
            daemons.append(subprocess.Popen(["slurmctld", "-D"]))
            daemons += [subprocess.Popen(["slurmd", "-D", "-N", node]) for node in ("one", "two")]
            wait_until(lambda: say("sinfo", "-h", "-o", "%T %D") == "idle 2", daemons[-1])
            yield daemons[1]
        finally:
            for daemon in daemons:
                kill_tree(daemon.pid)


def submit(out, *options):
    code, output = finish(start("submit", "tiny.yaml", "--to=slurm", "--out", out, "--set=seeds=1", *options))
    assert code == 0, output
    return output.split()[3]


def wait_for(condition, job, controller):
    def check():
        time.sleep(0.2)
        state = say("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")
        found = condition(state)
        assert found or state not in ("FAILED", "COMPLETED"), Path(f"slurm-{job}.out").read_text()
        return found

    wait_until(check, controller)


def test_a_job_requeues_itself_on_the_warning_and_resumes(controller, workplace, with_store):
    out = with_store.rename(workplace / "a $(touch pwned) 'b'")
    job = submit(
        out, "--partition=main", "--time=30", "--set=factors=null", "--set=run.budget.instances=16000"
    )
    wait_for(lambda state: points(out) > 5, job, controller)
    say("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda state: state == "PENDING", job, controller)
    [run] = runs(out)
    assert (statuses(out), (run.path / "checkpoint.pt").exists()) == (["interrupted"], True)
    before = read_journal(run)

    # Slurm would hold it back for two minutes. In the very second of the requeue, its credential is revoked.
    say("scontrol", "update", f"JobId={job}", "StartTime=now+5")
    wait_for(lambda state: state == "COMPLETED", job, controller)
    assert "Restarts=1" in say("scontrol", "show", "job", job)
    assert (statuses(out), len(costs(out))) == (["finished"], 4)
    assert read_journal(run)[: len(before)] == before
    assert not Path("pwned").exists()


def test_one_run_trains_on_two_nodes(controller, workplace, with_store):
    job = submit(with_store, "--nodes=2", "--set=factors=null", "--set=resources.workers=2")
    wait_for(lambda state: state == "COMPLETED", job, controller)
    assert statuses(with_store) == ["finished"]


def test_a_refusal_gives_slurms_cause(controller, workplace):
    code, output = finish(start("submit", "tiny.yaml", "--to=slurm", "--partition=absent"))
    assert (code, "invalid partition" in output) == (2, True), output
