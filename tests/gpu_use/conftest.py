import os
from pathlib import Path

import pytest

from routelab.engines import gpus
from tests.study_fixtures import routelab, workplace  # noqa: F401

STAND_IN = Path(__file__).with_name("stand_in")


class StandInGpu:
    def __init__(self, path):
        self.path = path
        self.has()

    def has(self, *faults):
        self.path.write_text(" ".join(faults))

    def count(self, event):
        log = self.path.with_suffix(".log")
        return log.read_text().split().count(event) if log.exists() else 0


@pytest.fixture
def card(workplace, monkeypatch):  # noqa: F811
    """A stand-in GPU for the processes that the test starts."""
    monkeypatch.setenv("STAND_IN_GPU", str(workplace / "card"))
    monkeypatch.setenv("PATH", str(STAND_IN), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    monkeypatch.syspath_prepend(STAND_IN)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    gpus._probed.cache_clear()
    yield StandInGpu(workplace / "card")
    gpus._probed.cache_clear()
