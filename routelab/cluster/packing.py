"""`gpus: auto`: as many runs on each GPU as its memory holds, by measuring them."""

import math
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version

import ray

from routelab.cluster.preflight import on_node, working_nodes
from routelab.cluster.resources import MOST_PER_GPU, Allocation, Node, allocate, count_slots, grown
from routelab.config.run import RunSettings
from routelab.errors import RunError
from routelab.study.folder import StudyFolder
from routelab.study.plan import Plan

USABLE_MEMORY = 0.8  # the rest is for scoring, which is not measured

# The largest share of a card's memory that one of these runs needs.
Gauge = Callable[[list[RunSettings]], float]


def place(
    plan: Plan, folder: StudyFolder, nodes: list[Node], *, joined: bool, retry_failed: bool = False
) -> Allocation:
    """What each run of the plan reserves. The runs that a search will ask for cannot be measured."""
    nodes = grown(plan.study, nodes) if joined else nodes
    allocation = allocate(plan.study, nodes, elsewhere=joined and _nodes_have_cuda())
    settings = plan.study.settings
    if settings.resources.gpus != "auto" or settings.search:
        return allocation
    jobs = plan.missing_jobs(folder, retry_failed=retry_failed, most=True)  # the shares last all rounds
    return packed(allocation, [job.settings for job in jobs], nodes)


def _nodes_have_cuda() -> bool:
    """The driver may have a torch for CPUs alone, and the nodes with GPUs another."""
    with_gpus = [node["NodeID"] for node in working_nodes() if node["Resources"].get("GPU")]
    builds = ray.get([on_node(lambda: version("torch"), node_id) for node_id in with_gpus])
    return not any(build.endswith("+cpu") for build in builds)


def memory_share(runs: list[RunSettings]) -> float:
    """Measured on each kind of card, in a process that has it to itself."""

    def measure() -> float:
        import torch

        from routelab.training.footprint import peak_gpu_memory

        try:
            return max(map(peak_gpu_memory, runs)) / int(torch.cuda.get_device_properties(0).total_memory)
        except RunError:  # the run itself will report it
            return 1.0

    cards = {
        tuple(name for name in node["Resources"] if name.startswith("accelerator_type:")): node["NodeID"]
        for node in working_nodes()
        if node["Resources"].get("GPU")
    }
    return max(ray.get([on_node(measure, node_id, gpus=1) for node_id in cards.values()]), default=1.0)


def packed(
    allocation: Allocation, runs: list[RunSettings], nodes: list[Node], gauge: Gauge = memory_share
) -> Allocation:
    """Share GPUs only where runs would otherwise wait, and never when a budget is in seconds."""
    if allocation.gpus != 1 or allocation.workers > 1 or any(run.budget.seconds for run in runs):
        return allocation
    cores_allow = max(node.cpus // allocation.cpus // node.gpus for node in nodes if node.gpus)
    useful = min(MOST_PER_GPU, cores_allow, math.ceil(len(runs) / allocation.slots))
    if useful < 2:
        return allocation
    kinds = {run.model_dump_json(exclude={"budget": True, "train": {"lr"}}): run for run in runs}
    per_gpu = max(1, min(useful, int(USABLE_MEMORY / gauge(list(kinds.values())))))
    share = math.floor(100 / per_gpu) / 100
    return replace(allocation, gpus=share, slots=count_slots(nodes, allocation.cpus, share))
