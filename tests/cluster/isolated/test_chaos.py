import contextlib
import os
import random
import shutil
import signal
from functools import partial

import pandas as pd
import psutil
import pytest

from routelab.submission.nodes import kill_tree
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


def test_a_study_in_rounds_ends_alike_with_one_slot_and_with_two_and_five_kills(workplace, with_store):
    arms = "arms={base: , idle: {train.lr: 1e-9}, close: {train.lr: 1.01e-3}, quick: {train.lr: 3e-3}}"
    command = ["launch", "tiny.yaml", "--set=factors=null", f"--set={arms}", "--set=seeds={min: 3, max: 8}"]
    command += ["--set=margin=3", "--set=test.0.limit=40"]
    calm = shutil.copytree(with_store, workplace / "calm")
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    code, output = finish(start(*command, "--out", calm, prefix=one_core))
    assert code == 0, output

    for moment in sorted(random.Random(1).sample(range(1, int(0.7 * points(calm))), 5)):
        launch = start(*command, "--out", with_store)
        wait_until(partial(workers, launch), launch)
        wait_until(partial(has_passed, with_store, max(moment, points(with_store) + 1)), launch)
        kill_tree(launch.pid)
        launch.communicate()
    code, output = finish(start(*command, "--out", with_store))
    assert code == 0, output
    undisturbed, killed = (
        pd.read_parquet(path / "report" / "comparisons.parquet") for path in (calm, with_store)
    )
    assert undisturbed["seeds"].nunique() > 1
    pd.testing.assert_frame_equal(killed, undisturbed)
    assert len(runs(with_store)) == len(runs(calm))
