"""Checks each node of a joined cluster before any run starts."""

import hashlib
import uuid
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import routelab
from routelab.errors import InputError
from routelab.study.folder import StudyFolder
from routelab.study.plan import Plan
from routelab.study.provenance import hardware

ANSWER_SECONDS = 25


def check_nodes(plan: Plan, folder: StudyFolder) -> None:
    """Every node must have this routelab, write to the study's folder and see the study's files."""
    if "runtime_resources" in folder.path.parts:
        raise InputError(f"{folder.path}: Ray deletes this copy of a job's files; give an absolute --out")
    named = [test.data for test in plan.tests.values()]
    named += [arm.settings.model.checkpoint or "" for arm in plan.study.arms]
    inputs = [name for name in named if Path(name).is_absolute()]
    marker = folder.path / f".seen-{uuid.uuid4().hex}"

    # Ray sends nested functions by value, so they also run where routelab is missing or older.
    def identity(package: Any) -> str:
        """Two checkouts can bear one version, so the source is compared too."""
        root, source = Path(package.__file__).parent, hashlib.sha256()
        for path in sorted(root.rglob("[!.]*.py")):
            source.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
        return f"{package.__version__} (source {source.hexdigest()[:12]})"

    ours = identity(routelab)

    def fault() -> str | None:
        import importlib
        import os

        try:
            there = importlib.import_module("routelab")
        except ImportError:
            return "has no routelab installed"
        if (theirs := identity(there)) != ours:
            return f"has routelab {theirs}, but the driver has {ours}; install the same on both"
        if not marker.exists():
            return f"does not see {marker.parent}; --out must be a folder that all nodes share"
        if not os.access(marker.parent, os.W_OK):
            return f"cannot write to {marker.parent}"
        return next((f"does not see {name}" for name in inputs if not os.access(name, os.R_OK)), None)

    marker.touch()
    try:
        asked = {on_node(fault, node["NodeID"]): node["NodeManagerAddress"] for node in working_nodes()}
        answered, _ = ray.wait(list(asked), num_returns=len(asked), timeout=ANSWER_SECONDS)
    finally:
        marker.unlink()
    for answer, host in asked.items():
        try:
            found = ray.get(answer) if answer in answered else f"did not answer in {ANSWER_SECONDS} seconds"
        except ray.exceptions.TaskUnschedulableError:
            continue  # the node has just died, and will get no run
        except ray.exceptions.RayError as error:
            found = f"cannot run a task: {error}"
        if found:
            raise InputError(f"the node {host} {found}")


def node_hardware(with_gpus: bool) -> list[dict[str, str]]:
    """Of each node that can take a run."""
    nodes = [node for node in working_nodes() if node["Resources"].get("GPU") or not with_gpus]
    return list(ray.get([on_node(lambda: hardware(with_gpus), node["NodeID"]) for node in nodes]))


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]  # type: ignore[no-untyped-call]


def on_node(function: Any, node_id: str, *arguments: Any, gpus: float = 0) -> Any:
    place = NodeAffinitySchedulingStrategy(node_id, soft=False)
    # One call a process, so that a GPU's memory is given back.
    return (
        ray.remote(max_calls=1)(function)
        .options(num_cpus=0, num_gpus=gpus, scheduling_strategy=place)
        .remote(*arguments)
    )
