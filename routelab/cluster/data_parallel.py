"""Several workers for one run. The trial's own process is rank 0, and the others are its actors.

All lie in the trial's placement group. Ray ends an actor with its owner, so none outlives the trial.
"""

import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from routelab.cluster.connection import restore_home
from routelab.cluster.preflight import working_nodes
from routelab.cluster.resources import Allocation
from routelab.config.run import RunSettings
from routelab.training.loop import Outcome, train

LEAVING_SECONDS = 30


def train_together(
    allocation: Allocation, settings: RunSettings, seed: int, folder: Path, *, device: str, **options: Any
) -> Outcome:
    """`train`, on all workers of the current placement group."""
    meeting = folder / f".meeting-{uuid.uuid4().hex}"  # a file, where a TCP store would open a port to all
    size, group = allocation.workers, ray.util.get_current_placement_group()
    assert group is not None
    actors = [
        ray.remote(_Member)
        .options(
            num_cpus=allocation.cpus,
            num_gpus=allocation.gpus,
            scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
        )
        .remote(allocation.cpus)
        for rank in range(1, size)
    ]
    calls = [
        actor.train.remote(meeting, rank, size, settings, seed, device)  # type: ignore[attr-defined]
        for rank, actor in enumerate(actors, 1)
    ]
    try:
        with _dying_with(calls), _process_group(meeting, 0, size, device):
            return train(settings, seed, folder, device=device, **options)
    finally:
        for actor in actors:
            ray.kill(actor)  # type: ignore[arg-type]
        meeting.unlink(missing_ok=True)


def see_other_cards() -> None:
    """Ray hides the node's other cards, but NCCL must see its peers' to reach them directly.

    The worker's own card stays cuda:0. Call this before the process first uses CUDA.
    """
    if own := [str(card) for card in ray.get_gpu_ids()]:
        node_id = ray.get_runtime_context().get_node_id()
        [count] = [int(node["Resources"]["GPU"]) for node in working_nodes() if node["NodeID"] == node_id]
        given = ray._private.worker.global_worker.original_visible_accelerator_ids.get("GPU")
        cards = map(str, (given or range(count))[:count])
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys([*own, *cards]))


class _Member:
    def __init__(self, threads: int) -> None:
        restore_home()
        see_other_cards()
        torch.set_num_threads(threads)

    def train(
        self, meeting: Path, rank: int, size: int, settings: RunSettings, seed: int, device: str
    ) -> None:
        # An error in training reaches rank 0 through the process group.
        with _process_group(meeting, rank, size, device), suppress(Exception):
            train(settings, seed, meeting.parent, device=device)


@contextmanager
def _dying_with(calls: list[Any]) -> Iterator[None]:
    """End this process if another worker is lost. It may be blocked waiting for it, and Tune then retries."""
    left = threading.Event()

    def watch(waiting: list[Any]) -> None:
        while waiting:
            [call], waiting = ray.wait(waiting)
            try:
                ray.get(call)
            except ray.exceptions.RayError:
                if not left.is_set():
                    os._exit(1)

    watcher = threading.Thread(target=watch, args=(calls,), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        watcher.join(LEAVING_SECONDS)  # a broken connection shows before Ray reports the death
        left.set()


@contextmanager
def _process_group(meeting: Path, rank: int, size: int, device: str) -> Iterator[None]:
    # gloo would pick the address of the host's name, which is often loopback.
    address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    store = dist.FileStore(str(meeting), size)  # type: ignore[attr-defined]
    dist.init_process_group("nccl" if device == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    try:
        yield
    finally:
        dist.destroy_process_group()
