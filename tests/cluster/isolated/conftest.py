"""These tests start servers, so they run only in a network namespace of their own: `make test-isolated`."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster.isolated.outcomes import ADDRESS


@pytest.fixture(scope="session", autouse=True)
def isolated():
    if {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"} or os.geteuid():
        pytest.skip("needs root and an empty network namespace: make test-isolated")
    subprocess.run(["ip", "address", "replace", ADDRESS, "dev", "lo"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        yield
