"""What a run reserves, checked against what exists. Imports nothing heavy, so mistakes show at once."""

import math
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from importlib.metadata import version

import joblib  # type: ignore[import-untyped]

from routelab.config.loading import Study

MOST_PER_GPU = 4  # runs that `gpus: auto` puts on one card


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Allocation:
    cpus: int  # of one worker
    gpus: float
    slots: int  # runs at a time
    workers: int = 1  # of one run
    cores: int = field(default=0, compare=False)  # of all nodes; those that runs leave free solve references

    def __str__(self) -> str:
        return f"{self.workers} x (cores: {self.cpus}, GPUs: {self.gpus:g})"

    @property
    def provenance(self) -> dict[str, str]:
        return {"threads": str(self.cpus), "workers": str(self.workers), "gpus": f"{self.gpus:g}"}

    def device(self, engine: str) -> str:
        return "cuda" if self.gpus and engine != "cpu" else "cpu"


def this_machine() -> Node:
    """The cores that affinity and container limits leave to this process, and its visible GPUs."""
    gpus = 0
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
        gpus = sum(line.startswith("GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, sum(name.strip() not in ("", "-1") for name in visible.split(",")))
    return Node(joblib.cpu_count(), gpus)


def allocate(study: Study, nodes: list[Node], *, elsewhere: bool = False) -> Allocation:
    """Raises InputError for a run that would wait for ever. Nodes `elsewhere` may have another torch."""
    wanted, error = study.settings.resources, study.document.error
    most_cpus, most_gpus = max(node.cpus for node in nodes), max(node.gpus for node in nodes)
    where = "this machine" if len(nodes) == 1 and not elsewhere else "the largest node"
    gpus = wanted.gpus
    if gpus == "auto":
        usable = elsewhere or not version("torch").endswith("+cpu")
        usable &= any(arm.settings.engine != "cpu" for arm in study.arms)
        gpus = min(1, most_gpus) if usable else 0
    if wanted.cpus > most_cpus:
        raise error(("resources", "cpus"), f"a run asks for {wanted.cpus} cores, but {where} has {most_cpus}")
    if gpus > most_gpus:
        raise error(("resources", "gpus"), f"a run asks for {gpus:g}, but {where} has no GPU; use auto or 0")
    for arm in study.arms:
        if arm.settings.engine == "cuda" and not gpus:
            missing = "no node has one (with submit, add --gpus)" if elsewhere else "PyTorch finds none here"
            cause = "resources.gpus is 0" if wanted.gpus == 0 else missing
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
    return [Node(wanted.cpus, gpus)] * (wanted.autoscale * wanted.workers)
