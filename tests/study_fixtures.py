"""A study small enough to train in a second, and the program as a user runs it."""

import subprocess
import sys
import time

import pytest

from routelab.cli.main import main
from routelab.files import cache_folder

KERNELS = cache_folder() / "kernels"  # tests share these, which take half a minute to compile

TINY_RUN = """\
run:
  problem: {size: 6}
  model: {width: 16, heads: 2, head_width: 8, layers: 1, feed_forward: 16}
  budget: {instances: 320}
  train: {batch_size: 32, lr: 1e-3}
  validation: {instances: 16, points: 2}
  engine: plain
"""
TINY_STUDY = f"""{TINY_RUN}\
factors:
  model.regret: [off, on]
seeds: 2
test:
  - {{data: "uniform:cvrp6", limit: 4, reference_iterations: 10}}
"""


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The current folder, holding tiny.yaml and run.yaml."""
    monkeypatch.chdir(tmp_path)
    KERNELS.mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "kernels").symlink_to(KERNELS)
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / "cache"))
    (tmp_path / "tiny.yaml").write_text(TINY_STUDY)
    (tmp_path / "run.yaml").write_text(TINY_RUN)
    return tmp_path


@pytest.fixture
def routelab(workplace, monkeypatch, capsys):
    """Runs a command in this process, and returns its exit code and output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["routelab", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, "".join(capsys.readouterr())

    return run


def start(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "routelab", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    return process.returncode, output


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert process.poll() is None, process.stdout.read()
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail("the awaited state never came")
        time.sleep(0.02)
    return found
