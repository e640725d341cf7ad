"""The runner on a real Ray."""

import contextlib
import os
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Allocation, Node
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.plan import plan_run
from routelab.study.run_files import read_journal, read_record
from tests.study_fixtures import finish, start, wait_until


class Search:
    """Tries two runs and prunes one. The evidence run exists only once both have ended."""

    def __init__(self):
        self.jobs = [plan_run(Path("run.yaml"), seed=seed) for seed in range(3)]
        self.waiting = [replace(job, role="tuning") for job in self.jobs[:2]]
        self.asked, self.ended = [], {}
        self.unpicklable = threading.Lock()

    def next_job(self):
        return self.waiting.pop() if self.waiting else None

    def should_prune(self, job, validation_index, cost):
        self.asked.append((job.seed, validation_index))
        return job.seed == 1 and validation_index == 1

    def job_ended(self, job, record):
        self.ended[job.seed] = (record.status, record.instances_seen)
        if len(self.ended) == 2:
            self.waiting.append(self.jobs[2])


def test_a_source_can_prune_jobs_and_add_new_ones_from_results(workplace):
    import_ray(None)
    from routelab.cluster.runner import run_jobs

    search, folder, changed, home = Search(), StudyFolder(workplace), set(), os.environ["HOME"]
    with private_ray(Node(2, 0), 1):
        run_jobs(search, folder, Allocation(1, 0, 2), changed.add)
    assert search.ended == {0: ("finished", 320), 1: ("pruned", 160), 2: ("finished", 320)}
    assert sorted(search.asked) == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]
    assert read_journal(folder.run(search.jobs[1].key))[-1].progress == 0.5
    assert changed == {job.key for job in search.jobs}
    assert os.environ["HOME"] == home


@pytest.mark.slow
def test_on_a_joined_cluster_a_run_whose_worker_keeps_dying_fails_alone(workplace, with_store):
    import_ray(None)
    import ray

    arms = "arms={quick: , doomed: {budget.seconds: 600}}"
    command = [
        "launch",
        "tiny.yaml",
        "--out",
        with_store,
        "--set=factors=null",
        "--set=seeds=1",
        "--set",
        arms,
    ]
    with private_ray(Node(2, 0), 1):
        launch = start(*command, "--address", ray.get_runtime_context().gcs_address)
        wait_until(lambda: any(read_record(RunFolder(p)).ended_ms for p in finished(with_store)), launch)
        while launch.poll() is None:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if "ImplicitFunc.train" in "".join(process.cmdline()):
                        process.kill()
            time.sleep(0.2)
        code, output = finish(launch)
    assert code == 1, output
    assert "quick seed 0: finished" in output
    assert "doomed seed 0: failed: its worker was lost 4 times" in output
    assert "A new launch retries them" in output


def finished(folder):
    return [scores.parent for scores in folder.glob("runs/*/scores")]
