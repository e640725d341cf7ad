"""What each run of a launch reserves, and which engine `auto` is on the nodes' GPUs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import ray

from routelab.cluster.connection import QUIET_WAIT_SECONDS, restore_home
from routelab.cluster.preflight import on_node, working_nodes
from routelab.cluster.resources import MOST_PER_GPU, Allocation, Node, allocate, count_slots, grown
from routelab.config.run import RunSettings
from routelab.engines.gpus import Gpus, find_gpus
from routelab.errors import CrowdedGpuError
from routelab.study.plan import Plan

USABLE_MEMORY = 0.8  # of what is free; the rest is for scoring, which is not measured

Notice = Callable[[str], None]


class Finding(NamedTuple):
    """Of one kind of run on one kind of card."""

    memory: int | None  # bytes; None if it could not be measured
    notice: str | None = None  # why auto is not the cuda engine
    is_right: bool = True


def place(
    plan: Plan,
    runs: list[RunSettings],
    nodes: list[Node],
    notice: Notice,
    *,
    joined: bool,
    stored_engine: str | None = None,
) -> Allocation:
    """`runs` are those still to train. `stored_engine` is what auto was for earlier timed runs."""
    nodes = grown(plan.study, _probed(nodes, notice)) if joined else nodes
    allocation = allocate(plan.study, nodes, elsewhere=joined)
    runs = [run for run in runs if allocation.device(run.engine) != "cpu"]
    is_timed = any(run.budget.seconds for run in runs)
    if is_timed and stored_engine == "plain":
        return replace(allocation, timed_engine="plain")
    may_share = plan.study.settings.resources.gpus == "auto" and not is_timed
    most = most_per_gpu(allocation, len(runs), nodes) if may_share else 1
    findings = _examined(
        [run for run in runs if run.engine == "auto" or most > 1], allocation.device("auto"), notice
    )
    # Stored runs on the cuda engine outweigh a timing that now favours plain.
    against = [each for each in findings if each.notice and not (stored_engine and each.is_right)]
    needs_agreement = is_timed and any(run.engine == "auto" for run in runs)
    if needs_agreement and not findings and not stored_engine:  # the cluster has yet to grow
        against = [
            Finding(None, "auto takes the plain engine, which is slower: no GPU is there to check yet")
        ]
    for text in dict.fromkeys(each.notice for each in against):
        notice(f"{text}{'. With a budget in seconds, that holds for all arms' * is_timed}")
    if needs_agreement:
        return replace(allocation, timed_engine="plain" if against else "cuda")
    return packed(allocation, most, [each.memory for each in findings], nodes)


def most_per_gpu(allocation: Allocation, runs: int, nodes: list[Node]) -> int:
    """Runs share a card only where they would otherwise wait."""
    if allocation.gpus != 1 or allocation.workers > 1:
        return 1
    if any(card.is_exclusive for node in nodes for card in node.cards):
        return 1
    cores_allow = max(node.cpus // allocation.cpus // node.gpus for node in nodes if node.gpus)
    return min(MOST_PER_GPU, cores_allow, math.ceil(runs / allocation.slots))


def packed(allocation: Allocation, most: int, needs: list[int | None], nodes: list[Node]) -> Allocation:
    """With up to `most` runs on each card, as far as the free memory of the fullest one allows."""
    free = min((card.free_memory for node in nodes for card in node.cards), default=0)
    if most < 2 or not needs or not all(needs):
        return allocation
    per_gpu = max(1, min(most, int(USABLE_MEMORY * free / max(filter(None, needs)))))
    share = math.floor(100 / per_gpu) / 100
    return replace(allocation, gpus=share, slots=count_slots(nodes, allocation.cpus, share))


def _probed(nodes: list[Node], notice: Notice) -> list[Node]:
    """A joined cluster with what its nodes' own PyTorch makes of their GPUs.

    Ray may give a run any card that it knows of, so one that is unusable rules them all out.
    """
    with_gpus = [node for node in working_nodes() if node["Resources"].get("GPU")]
    found: list[Gpus] = ray.get([on_node(find_gpus, node["NodeID"]) for node in with_gpus])
    for node, gpus in zip(with_gpus, found, strict=True):
        if gpus.fault or not gpus.cards:
            fault = f"on the node {node['NodeManagerAddress']}, {gpus.fault or 'PyTorch finds none'}"
            notice(str(Gpus(fault=fault).notice))
            return [Node(each.cpus, 0, fault=fault) for each in nodes]
    cards = tuple(card for gpus in found for card in gpus.cards)
    return [replace(node, cards=cards) for node in nodes]


def _examined(runs: list[RunSettings], device: str, notice: Notice) -> list[Finding]:
    """On each kind of card, before any run starts: the timing is undisturbed, and no budget pays for it."""
    if not runs:
        return []
    kinds = list({id(run): run for run in runs}.values())
    cards = {
        tuple(name for name in node["Resources"] if name.startswith("accelerator_type:")): node["NodeID"]
        for node in working_nodes()
        if node["Resources"].get("GPU")
    }
    findings, said = list[Finding](), set[str]()
    for node_id in cards.values():
        answers = on_node(_findings, node_id, kinds, device, gpus=1)
        if not ray.wait([answers], timeout=QUIET_WAIT_SECONDS)[0]:
            notice("waiting for the cluster to free a GPU")
        for reference in answers:
            answer: Finding | str | None = ray.get(reference)
            if isinstance(answer, Finding):
                findings.append(answer)
            elif answer and answer not in said:
                said.add(answer)
                notice(answer)
    return findings


def _findings(runs: list[RunSettings], device: str) -> Iterator[Finding | str | None]:
    """Runs on a node, and yields its notices too."""
    yield None  # it has its card
    restore_home()
    from routelab.engines.crowding import wait_for_room
    from routelab.training.engine_check import CHECKING, stored_verdict, verdict

    for run in runs:
        found = stored_verdict(run, device)
        while not found:
            yield CHECKING if run.engine == "auto" else None
            try:
                found = verdict(run, device)
            except CrowdedGpuError as error:
                yield f"waiting for room: {error}"
                wait_for_room(device)
        yield Finding(found.footprint.gpu_memory if found.footprint else None, found.notice, found.is_right)
