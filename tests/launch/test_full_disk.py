"""A disk that really fills: a small tmpfs, in a mount namespace of the test's own."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from routelab.errors import RunError
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.plan import plan_study
from routelab.study.run_files import read_journal, read_record
from routelab.study.trial import Trial
from tests.study_fixtures import finish, start, wait_until


@pytest.fixture
def disk(workplace):
    """The disk's path from here, and the prefix of a command that sees it at workplace/disk."""
    mount = "mkdir disk && mount -t tmpfs -o size=16m none disk && echo mounted && exec cat"
    if not shutil.which("unshare"):
        pytest.skip("needs Linux's unshare")
    command = ["unshare", "--mount", "sh", "-c", mount]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs the right to mount")
        entering = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={workplace}"]
        yield Path(f"/proc/{holder.pid}/cwd/disk"), entering


def fill(path):
    with contextlib.suppress(OSError), (path / "filler").open("ab", buffering=0) as filler:
        for size in (2**20, 2**12):
            while os.statvfs(path).f_bavail * 2**12 >= size:
                filler.write(bytes(size))


def test_a_launch_on_a_disk_that_fills_says_so_in_one_line_and_the_next_goes_on(disk, empty_store):
    path, entering = disk
    shutil.copy(empty_store, path / "mlflow.db")
    command = ["launch", "tiny.yaml", "--out=disk", "--set=factors=null", "--set=seeds=1"]
    command += ["--set=run.budget.instances=6400", "--set=test.0.reference=none"]
    launch = start(*command, prefix=entering)
    files = RunFolder(wait_until(lambda: list(path.glob("runs/*/journal.jsonl")), launch)[0].parent)
    fill(path)
    code, output = finish(launch)
    assert (code, output.count("the disk is full"), "Traceback" in output) == (1, 1, False), output
    assert len(output.splitlines()) < 7, output

    (path / "filler").unlink()
    code, output = finish(start(*command, prefix=entering))
    assert (code, read_record(files).instances_seen, len(read_journal(files))) == (0, 6400, 101), output


def test_a_disk_that_fills_before_scoring_fails_no_test_and_keeps_the_policy(disk):
    from routelab.study.reference_jobs import ReferenceQueue

    path, _ = disk
    plan, study = plan_study(Path("tiny.yaml"), ["test.0.reference=none"]), StudyFolder(path)
    job, files = plan.jobs[0], study.run(plan.jobs[0].key)
    Trial(job, files, study).run()
    ReferenceQueue(plan, study, print, print)
    fill(path)
    with pytest.raises(RunError, match="the disk is full"):
        Trial(job, files, study).run()
    assert (read_record(files).status, read_record(files).failed_tests) == ("finished", {})
    (path / "filler").unlink()
    Trial(job, files, study, train=lambda *_, **__: pytest.fail("trained again")).run()
    assert job not in plan.missing_jobs(study)
