import os
from pathlib import Path

import pytest
from hypothesis import Phase, settings

# Test processes run side by side, and OpenMP's idle threads would spin on each other's cores.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}

# Without shrinking: the examples are small, and a kernel that fails to compile would do so for minutes.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public instances and checkpoints, which are not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ROUTELAB_TEST_DATA", default))
    if not folder.is_dir():
        # A skip in CI would pass the checks against published results without running them.
        stop = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        stop(f"no public data in {folder}: set ROUTELAB_TEST_DATA")
    return folder
