"""Several workers for a run, and several runs on a GPU, on a real Ray with a declared GPU."""

import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch

from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Allocation, Node, allocate
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.jobs import JobQueue
from routelab.study.plan import plan_run, plan_study
from routelab.study.run_files import read_journal, read_record
from routelab.study.trial import Trial

MACHINE = Node(4, 1)
PAIR = Allocation(cpus=1, gpus=0, slots=1, workers=2)

pytestmark = pytest.mark.usefixtures("workplace")


@pytest.fixture(scope="module")
def ray():
    import_ray(None)
    import ray

    with private_ray(MACHINE, 1):
        yield ray


def job(*overrides, seed=0):
    return plan_run(Path("run.yaml"), overrides, seed)


def run(source, allocation, changed=lambda key: None):
    from routelab.cluster.runner import run_jobs

    folder = StudyFolder(Path.cwd())
    run_jobs(source, folder, allocation, changed)
    return folder


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def metric(files, name):
    return [entry.metrics[name] for entry in read_journal(files) if name in entry.metrics]


class Pruning(JobQueue):
    def should_prune(self, job, validation_index, cost):
        return validation_index == 1


def test_two_workers_train_as_one_and_are_freed_by_pruning(ray):
    short = ["budget.instances=128", "train.lr=1e-5"]
    rollout = ["preset=am", "train.rollout_epochs=2", "train.rollout_instances=16"]
    pruned, pomo, am = replace(job(seed=1), role="tuning"), job(*short), job(*short, *rollout)
    folder = run(Pruning([pruned, pomo, am]), PAIR)
    assert read_record(folder.run(pruned.key)).status == "pruned"
    for each in (pomo, am):
        alone, together = RunFolder(Path("alone", each.key)), folder.run(each.key)
        Trial(each, alone).run()
        for name in ("train/gradient_norm", "train/cost", "validation/cost"):
            assert metric(together, name) == pytest.approx(metric(alone, name), rel=1e-4)
        one, two = (load_policy(files.policy).state_dict() for files in (alone, together))
        # Adam moves a weight by the learning rate even where its gradient is only rounding.
        assert torch.cat([(one[name] - two[name]).abs().flatten() for name in one]).quantile(0.9) < 1e-7
    wait_for(lambda: ray.available_resources().get("CPU") == MACHINE.cpus)


@pytest.mark.slow
def test_a_killed_worker_is_retried_and_a_failed_run_frees_its_workers(ray):
    wild, steady = job("train.lr=1e30"), job("budget.instances=3200")
    files = StudyFolder(Path.cwd()).run(steady.key)

    def kill_rank_one():
        wait_for(lambda: len(read_journal(files)) > 3)
        [member] = [p for p in psutil.Process().children(True) if "_Member" in p.name()]
        member.kill()
        killed.append(member)

    killed = []
    threading.Thread(target=kill_rank_one, daemon=True).start()
    folder = run(JobQueue([steady, wild]), PAIR)
    assert (len(killed), read_record(files).status) == (1, "finished")
    assert "diverged" in read_record(folder.run(wild.key)).reason
    wait_for(lambda: ray.available_resources().get("CPU") == MACHINE.cpus)


def test_runs_share_a_declared_gpu_by_their_memory(ray):
    from routelab.cluster.packing import packed

    jobs = [job("engine=cpu", "budget.instances=0", seed=seed) for seed in range(3)]
    allocation = packed(Allocation(1, 1, 1), [each.settings for each in jobs], [MACHINE], lambda runs: 0.3)
    assert allocation == Allocation(1, 0.5, 2)
    free = []
    folder = run(JobQueue(jobs), allocation, lambda key: free.append(ray.available_resources().get("GPU", 0)))
    assert {read_record(folder.run(each.key)).status for each in jobs} == {"finished"}
    assert min(free) == 0


@pytest.mark.parametrize(
    ("runs", "override", "nodes", "memory", "share", "slots"),
    [
        (40, "train.lr=1", [Node(16, 2)], 0.01, 0.25, 8),
        (40, "train.lr=1", [Node(16, 2)], 0.25, 0.33, 6),
        (40, "train.lr=1", [Node(16, 2)], 0.9, 1, 2),
        (40, "train.lr=1", [Node(4, 2)], 0.01, 0.5, 4),
        (2, "train.lr=1", [Node(16, 2)], 0.01, 1, 2),
        (40, "budget.seconds=60", [Node(16, 2)], 0.01, 1, 2),
    ],
)
def test_packing_is_bounded_by_memory_cores_need_and_fairness(runs, override, nodes, memory, share, slots):
    import_ray(None)
    from routelab.cluster.packing import packed

    settings = [job(override).settings] * runs
    assert packed(Allocation(1, 1, 2), settings, nodes, lambda runs: memory) == Allocation(1, share, slots)


def test_workers_may_span_nodes_but_not_exceed_them():
    study = plan_study(Path("tiny.yaml"), ["resources={workers: 3, gpus: 1}"]).study
    assert allocate(study, [Node(8, 2)] * 4) == Allocation(1, 1, 2, 3)
    with pytest.raises(InputError, match=r"3 workers.*room for 2"):
        allocate(study, [Node(8, 2), Node(8, 0)])
    with pytest.raises(InputError, match="cannot share a GPU"):
        plan_study(Path("tiny.yaml"), ["resources={workers: 2, gpus: 0.5}"])


def test_on_a_joined_cluster_auto_follows_the_torch_of_the_nodes(ray):
    from routelab.cluster.packing import place

    plan = plan_study(Path("tiny.yaml"), ["run.budget={seconds: 1}"])
    allocation = place(plan, StudyFolder(Path.cwd()), [MACHINE], joined=True)
    assert allocation.gpus == (0 if torch.__version__.endswith("+cpu") else 1)


def test_a_node_with_the_same_version_but_other_source_is_refused(ray, workplace, monkeypatch):
    import routelab
    from routelab.cluster.preflight import check_nodes

    plan, folder = plan_study(Path("tiny.yaml")), StudyFolder(workplace)
    check_nodes(plan, folder)
    edited = shutil.copytree(Path(routelab.__file__).parent, workplace / "edited")
    (edited / "training" / "loss.py").write_text("# another loss")
    monkeypatch.setattr(routelab, "__file__", str(edited / "__init__.py"))
    with pytest.raises(InputError, match=r"has routelab .* but the driver has"):
        check_nodes(plan, folder)
