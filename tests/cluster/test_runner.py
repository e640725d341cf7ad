"""The runner on a real Ray."""

import os
import threading
from dataclasses import replace
from pathlib import Path

from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Allocation, Node
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_run
from routelab.study.run_files import read_journal


class Search:
    """Tries two runs and prunes one. The evidence run exists only once both have ended."""

    def __init__(self):
        self.jobs = [plan_run(Path("run.yaml"), seed=seed) for seed in range(3)]
        self.waiting = [replace(job, role="tuning") for job in self.jobs[:2]]
        self.asked, self.ended = [], {}
        self.unpicklable = threading.Lock()

    @property
    def exhausted(self):
        return len(self.ended) >= 2 and not self.waiting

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
