"""Reports on real mounts, made in a private namespace: a read-only one, and one that fills up."""

import json
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from routelab.reporting.results import load_results
from tests.synthetic_study import plan, write_study

FACTORS = {"model.regret": ["off", "on"]}
# One process makes every attempt, since importing takes longer than they do.
FILLING = """
import json, shutil, sys
from pathlib import Path
from routelab.errors import InputError, RunError
from routelab.reporting.report import write_report
from routelab.tracking.recorder import Recorder
from tests.synthetic_study import plan, write_study

source, disk = map(Path, sys.argv[1:])
folder = write_study(shutil.copytree(source, disk / "study"), plan({"model.regret": ["off", "on"]}, seeds=1))

def report():
    write_report(folder.path, None, None, folder.path)

def launch():
    with Recorder(folder, None):
        pass

def contents():
    return {path: path.read_bytes() for path in folder.report.rglob("*.*")}

def attempt(action, free):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free))
    try:
        action()
    except (InputError, RunError) as error:
        return str(error), contents() == before
    finally:
        (disk / "filler").unlink()

report()
before = contents()
write_study(folder.path, plan({"model.regret": ["off", "on"]}, seeds=2))
outcomes = [attempt(report, 0), attempt(report, 12_288), attempt(launch, 8_192)]
launch()
outcomes += [attempt(report, free) for free in (0, 20_480, 204_800)]
report()
print(json.dumps([outcomes, contents() != before]))
"""


@pytest.fixture
def mounted(tmp_path):
    """Runs Python after a `mount` onto tmp_path/mount."""
    point = tmp_path / "mount"
    point.mkdir()

    def run(mount, *arguments):
        shell = ["unshare", "-rm", "sh", "-c", f'mount {mount} "$0" && exec "$@"', point]
        if not shutil.which("unshare") or subprocess.run([*shell, "true"], check=False).returncode:
            pytest.skip("needs a mount namespace")
        return subprocess.run(
            [*shell, sys.executable, *arguments], capture_output=True, text=True, check=False
        )

    return run


def test_a_full_disk_is_one_line_and_the_next_report_goes_on(with_store, tmp_path, mounted):
    done = mounted("-t tmpfs -o size=12m tmpfs", "-c", FILLING, with_store, tmp_path / "mount")
    assert (done.returncode, done.stderr) == (0, "")
    outcomes, renewed = json.loads(done.stdout)
    for message, report_is_whole in outcomes:
        assert ("the disk is full" in message, "\n" in message, report_is_whole) == (True, False, True), (
            message
        )
    assert renewed


def test_a_read_only_study_at_another_path_is_reported_with_its_unsent_runs(with_store, tmp_path, mounted):
    load_results(write_study(with_store, plan(FACTORS, seeds=1)).path)
    write_study(with_store, plan(FACTORS, seeds=2))
    command = ["-m", "routelab", "report", tmp_path / "mount", "--out", tmp_path / "out"]
    done = mounted(f"--bind -o ro {shlex.quote(str(with_store))}", *command)
    assert (done.returncode, done.stderr) == (0, "")
    assert pd.read_parquet(tmp_path / "out/report/arms.parquet")["gap"].tolist() == pytest.approx([5.5, 5.5])
