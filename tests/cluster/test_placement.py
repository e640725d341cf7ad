"""Several workers for a run, and several runs on a GPU, on a real Ray with a declared GPU."""

import os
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
from routelab.engines.gpus import Card
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.launch.timed_runs import runs_ahead
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.jobs import JobQueue
from routelab.study.plan import plan_run, plan_study
from routelab.study.run_files import read_journal, read_record
from routelab.study.trial import Trial

MACHINE = Node(4, 2)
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


def test_runs_share_a_declared_gpu(ray):
    jobs = [job("engine=cpu", "budget.instances=0", seed=seed) for seed in range(3)]
    allocation = Allocation(1, 0.5, 2)
    free = []
    folder = run(JobQueue(jobs), allocation, lambda key: free.append(ray.available_resources().get("GPU", 0)))
    assert {read_record(folder.run(each.key)).status for each in jobs} == {"finished"}
    assert min(free) == 1


def node(cpus, *free, exclusive=False):
    cards = [Card(index=0, uuid="", free_memory=each, is_exclusive=exclusive) for each in free]
    return Node(cpus, len(cards), tuple(cards))


@pytest.mark.parametrize(
    ("overrides", "machine", "memory", "share", "slots"),
    [
        (["seeds=20"], node(16, 100, 100), 1, 0.25, 8),
        (["seeds=20"], node(16, 100, 100), 25, 0.33, 6),
        (["seeds=20"], node(16, 100, 100), 90, 1, 2),
        (["seeds=20"], node(16, 100, 70), 25, 0.5, 4),
        (["seeds=20"], node(16, 100, 100), None, 1, 2),
        (["seeds=20"], node(16, 100, exclusive=True), 1, 1, 1),
        (["seeds=20"], node(4, 100, 100), 1, 0.5, 4),
        (["seeds=1"], node(16, 100, 100), 1, 1, 2),
        (["seeds=20", "run.budget={seconds: 60}"], node(16, 100, 100), 1, 1, 2),
        (["seeds=1", "search={trials: 9, space: {train.lr: {log: [1e-4, 1]}}}"], node(16, 100), 1, 0.25, 4),
    ],
)
def test_packing_is_bounded_by_free_memory_cores_need_and_fairness(
    placed, overrides, machine, memory, share, slots
):
    assert placed(overrides, machine, [(memory,)])[0] == Allocation(1, share, slots)


@pytest.mark.parametrize(
    ("second", "stored", "engine"),
    [
        ((1,), None, "cuda"),
        ((1,), "plain", "plain"),
        ((1, "wrong", False), None, "plain"),
        ((1, "slower", True), None, "plain"),
        ((1, "slower", True), "cuda", "cuda"),
        ((1, "wrong", False), "cuda", "plain"),
    ],
)
def test_all_timed_arms_get_one_engine_and_keep_that_of_stored_runs(placed, second, stored, engine):
    allocation, notices = placed(
        ["run.budget={seconds: 9}", "run.engine=auto"], node(4, 9), [(1,), second], stored
    )
    assert allocation.provenance["timed_engine"] == engine
    assert any("all arms" in text for text in notices) == (engine == "plain" != stored)


def test_timed_runs_get_plain_where_no_card_could_be_checked(placed):
    allocation, notices = placed(["run.budget={seconds: 9}", "run.engine=auto"], node(4, 9), [])
    assert (allocation.timed_engine, "no GPU is there" in notices[0]) == ("plain", True)


def test_a_ray_that_is_already_there_is_left_running(ray):
    with pytest.raises(InputError, match="already connected"), private_ray(MACHINE, 1):
        pass
    assert ray.is_initialized()


@pytest.fixture
def placed(monkeypatch):
    """Places a study on a machine whose card gives these findings."""
    import_ray(None)
    from routelab.cluster import placement

    def place(overrides, machine, findings, stored=None):
        found = [placement.Finding(*each) for each in findings]
        monkeypatch.setattr(placement, "_examined", lambda runs, *rest: found * bool(runs))
        plan, notices = plan_study(Path("tiny.yaml"), overrides), []
        runs = runs_ahead(plan, StudyFolder(Path.cwd()), False)
        return placement.place(
            plan, runs, [machine], notices.append, joined=False, stored_engine=stored
        ), notices

    return place


def test_a_worker_sees_its_own_card_first_and_then_its_peers(ray):
    def seen():
        from routelab.cluster.data_parallel import see_other_cards

        before = os.environ["CUDA_VISIBLE_DEVICES"]
        see_other_cards()
        return before, os.environ["CUDA_VISIBLE_DEVICES"]

    own, cards = ray.get(ray.remote(num_gpus=1)(seen).remote())
    assert cards == {"0": "0,1", "1": "1,0"}[own]


def test_workers_may_span_nodes_but_not_exceed_them():
    study = plan_study(Path("tiny.yaml"), ["resources={workers: 3, gpus: 1}"]).study
    assert allocate(study, [Node(8, 2)] * 4) == Allocation(1, 1, 2, 3)
    with pytest.raises(InputError, match=r"3 workers.*room for 2"):
        allocate(study, [Node(8, 2), Node(8, 0)])
    with pytest.raises(InputError, match="cannot share a GPU"):
        plan_study(Path("tiny.yaml"), ["resources={workers: 2, gpus: 0.5}"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the declared GPUs must not exist")
def test_on_a_joined_cluster_auto_takes_the_cpu_where_a_node_cannot_use_its_gpus(ray):
    from routelab.cluster.placement import place

    plan, notices = plan_study(Path("tiny.yaml")), []
    assert place(plan, [plan.jobs[0].settings], [MACHINE], notices.append, joined=True).gpus == 0
    assert "auto takes the CPU: on the node 127.0.0.1" in notices[0]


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
