"""What a run reserves, checked against what exists. Imports nothing heavy, so mistakes show at once."""

import math
from dataclasses import dataclass, field

import joblib  # type: ignore[import-untyped]

from routelab.config.loading import Study
from routelab.engines.gpus import FULL_BYTES, Card, Gpus, find_gpus

MOST_PER_GPU = 4  # runs that `gpus: auto` puts on one card


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    cards: tuple[Card, ...] = field(default=(), compare=False)  # once they are probed
    fault: str | None = field(default=None, compare=False)  # why a card is not among them


@dataclass(frozen=True)
class Allocation:
    cpus: int  # of one worker
    gpus: float
    slots: int  # runs at a time
    workers: int = 1  # of one run
    cores: int = field(default=0, compare=False)  # of all nodes; those that runs leave free solve references
    timed_engine: str | None = None  # what auto is on a GPU for every run with a budget in seconds

    def __str__(self) -> str:
        return f"{self.workers} x (cores: {self.cpus}, GPUs: {self.gpus:g})"

    @property
    def provenance(self) -> dict[str, str]:
        reserved = {"threads": str(self.cpus), "workers": str(self.workers), "gpus": f"{self.gpus:g}"}
        return reserved | ({"timed_engine": self.timed_engine} if self.timed_engine else {})

    def device(self, engine: str) -> str:
        return "cuda" if self.gpus and engine != "cpu" else "cpu"


def this_machine(study: Study | None = None) -> Node:
    """The cores that affinity and container limits leave to this process, and the GPUs for the study.

    Cards that others have filled are left out, unless a run could not start without them.
    """
    gpus = find_gpus() if study and _may_use_gpus(study) else Gpus()
    with_room = tuple(card for card in gpus.cards if card.free_memory >= FULL_BYTES)
    cards = with_room if study and len(with_room) >= study.settings.resources.workers else gpus.cards
    return Node(joblib.cpu_count(), len(cards), cards, gpus.fault)


def _may_use_gpus(study: Study) -> bool:
    wanted = study.settings.resources.gpus
    return any(arm.settings.engine != "cpu" for arm in study.arms) if wanted == "auto" else bool(wanted)


def allocate(study: Study, nodes: list[Node], *, elsewhere: bool = False) -> Allocation:
    """Raises InputError for a run that would wait for ever."""
    wanted, error = study.settings.resources, study.document.error
    most_cpus, most_gpus = max(node.cpus for node in nodes), max(node.gpus for node in nodes)
    where = "this machine" if len(nodes) == 1 and not elsewhere else "the largest node"
    gpus = wanted.gpus
    if gpus == "auto":
        gpus = min(1, most_gpus) if _may_use_gpus(study) else 0
    fault = next((node.fault for node in nodes if node.fault), None)
    if wanted.cpus > most_cpus:
        raise error(("resources", "cpus"), f"a run asks for {wanted.cpus} cores, but {where} has {most_cpus}")
    if gpus > most_gpus:
        cause = fault or f"{where} has no GPU"
        raise error(("resources", "gpus"), f"a run asks for {gpus:g}, but {cause}; use auto or 0")
    for arm in study.arms:
        if arm.settings.engine == "cuda" and not gpus:
            missing = "no node has one (with submit, add --gpus)" if elsewhere else "this machine has none"
            cause = "resources.gpus is 0" if wanted.gpus == 0 else fault or missing
            raise arm.given.error(("engine",), f"cuda needs a GPU, but {cause}. Without one, choose auto")
    slots = count_slots(nodes, wanted.cpus, gpus)
    if not slots:
        raise error(("resources",), f"no node has both {wanted.cpus} cores and a GPU")
    if slots < wanted.workers:
        each = f"cores: {wanted.cpus}, GPUs: {gpus:g}"
        cause = f"a run asks for {wanted.workers} workers (each with {each}), but there is room for {slots}"
        raise error(("resources", "workers"), cause)
    for arm in study.arms:
        if arm.settings.train.batch_size < wanted.workers:
            raise arm.given.error(
                ("train", "batch_size"), f"too small to share among {wanted.workers} workers"
            )
    return Allocation(
        wanted.cpus, gpus, slots // wanted.workers, wanted.workers, sum(node.cpus for node in nodes)
    )


def count_slots(nodes: list[Node], cpus: int, gpus: float) -> int:
    """How many workers fit. Those that share GPUs each stay on one card."""
    per_gpu = int(1 / gpus + 1e-9) if gpus else 0
    return sum(min(node.cpus // cpus, node.gpus * per_gpu if gpus else node.cpus) for node in nodes)


def grown(study: Study, nodes: list[Node]) -> list[Node]:
    """A joined cluster at the size that `resources.autoscale` asks for. Ray does not tell its limits."""
    wanted = study.settings.resources
    if not wanted.autoscale:
        return nodes
    gpus = min(1, max(node.gpus for node in nodes)) if wanted.gpus == "auto" else math.ceil(wanted.gpus)
    return [Node(wanted.cpus, gpus, tuple(card for node in nodes for card in node.cards))] * (
        wanted.autoscale * wanted.workers
    )
