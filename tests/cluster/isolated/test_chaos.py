import contextlib
import os
import random
import shutil
import signal
from functools import partial

import psutil
import pytest

from routelab.tracking.store import sqlite_uri
from tests.cluster.isolated.outcomes import assert_mirrored, costs, points, runs
from tests.study_fixtures import finish, start, wait_until

pytestmark = pytest.mark.slow

ARMS = (
    "arms={regret: {model.regret: on},"
    " rollout: {preset: am, train.rollout_epochs: 8, train.rollout_instances: 32}}"
)
COMMAND = ["launch", "tiny.yaml", "--set=factors=null", f"--set={ARMS}", "--set=seeds=1"]
COMMAND += ["--set=run.budget.instances=12800", "--set=test.0.limit=50", "--set=test.0.reference=none"]


def workers(launch):
    found = []
    for process in psutil.Process(launch.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * ("ImplicitFunc" in "".join(process.cmdline()))
    return found


def has_passed(folder, count):
    return points(folder) >= count


def test_ten_random_kills_change_no_cost(workplace, with_store):
    calm = shutil.copytree(with_store, workplace / "calm")
    code, output = finish(start(*COMMAND, "--out", calm))
    assert code == 0, output

    chance = random.Random(7)
    blows = chance.sample(["driver", "worker", "term", "ctrl-c"] * 2 + ["driver", "term"], 10)
    moments = sorted(chance.sample(range(1, int(0.8 * points(calm))), 10))
    launch = None
    for blow, moment in zip(blows, moments, strict=True):
        launch = launch or start(*COMMAND, "--out", with_store, start_new_session=True)
        wait_until(partial(workers, launch), launch)  # those of a killed driver write on for a moment
        wait_until(partial(has_passed, with_store, max(moment, points(with_store) + 1)), launch)
        if blow == "worker":
            chance.choice(wait_until(partial(workers, launch), launch)).kill()
            continue
        if blow == "driver":
            launch.kill()
            launch.wait()
        else:
            number = signal.SIGTERM if blow == "term" else signal.SIGINT
            os.killpg(launch.pid, number)
            code, output = finish(launch)
            assert code == 128 + number, output
        launch = None
    if launch is None:
        checkpoint = next(run.path / "checkpoint.pt" for run in runs(with_store) if not run.policy.exists())
        checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    code, output = finish(launch or start(*COMMAND, "--out", with_store))
    assert code == 0, output
    assert len(costs(calm)) == 100
    assert costs(with_store) == costs(calm)
    assert_mirrored(with_store, sqlite_uri(with_store / "mlflow.db"), "tiny")
