"""A stand-in for a GPU, in every Python process that has this folder on its path.

The card is torch's device cpu:0, and the cpu engine plays the cuda engine. The file that STAND_IN_GPU names
lists what is wrong at the moment, and the processes note beside it what they did.
"""

import importlib.abc
import importlib.util
import os
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

DEVICE, TOTAL = "cpu:0", 80 * 10**9


def has(fault):
    return fault in Path(os.environ["STAND_IN_GPU"]).read_text().split()


def note(event):
    with Path(os.environ["STAND_IN_GPU"]).with_suffix(".log").open("a") as log:
        print(event, file=log)


def patch_probe(gpus, put=setattr):
    """In the probe's own process, torch finds a card, or fails to as it does on a real machine."""
    if sys.orig_argv[-2:-1] != ["routelab.isolation"]:
        return
    try_cards = gpus.try_cards

    def is_available():
        if has("old-driver"):
            warnings.warn(
                "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."
                " Please update your GPU driver",
                stacklevel=1,
            )
        return not has("old-driver")

    def probe():
        note("probe")
        if has("probe-crash"):
            os.abort()
        import torch

        def ones(*shape, device, make=torch.ones):
            if has("old-card"):
                raise RuntimeError(
                    "CUDA error: no kernel image is available for execution on the device\nAdvice"
                )
            if has("full"):
                raise RuntimeError("CUDA error: out of memory")
            return make(*shape)

        torch.version.cuda, torch.ones = "13.0", ones
        torch.cuda.is_available, torch.cuda.device_count = is_available, lambda: 1
        torch.cuda.get_device_properties = lambda index: SimpleNamespace(
            name="Stand-in", uuid="0", total_memory=TOTAL
        )
        return try_cards()

    put(gpus, "try_cards", probe)


def patch_engines(catalogue, put=setattr):
    import torch

    from routelab.engines.plain import PlainEngine

    broken = []

    def cuda_engine(precision):
        from routelab.engines.cpu.engine import CpuEngine

        class StandIn(CpuEngine):
            name = "cuda"

            def encode(self, encoder, features):
                fail_if_full()
                if has("kernel-crash"):
                    os.abort()
                if has("illegal-address") and sys.orig_argv[-2:-1] != ["routelab.isolation"]:
                    broken.append(True)
                synchronize()
                time.sleep(0.1 * has("slow-kernel"))
                nodes = super().encode(encoder, features)
                if has("wrong-gradient"):
                    return 1.05 * nodes - 0.05 * nodes.detach()
                return nodes.flip(2) if has("wrong-tours") else nodes

        return StandIn(precision)

    class Plain(PlainEngine):
        def encode(self, encoder, features):
            fail_if_full()
            synchronize()
            time.sleep(0.03)  # whatever else the machine does, it is the slower one
            return super().encode(encoder, features)

    def fail_if_full():
        if has("full") or has("too-large"):
            raise torch.OutOfMemoryError("CUDA out of memory")

    def synchronize(device=None):
        if broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def make_engine(name, device, precision="float32", registry=None):
        return cuda_engine(precision) if name == "cuda" else Plain(precision)

    put(catalogue, "make_engine", make_engine)
    put(catalogue, "DEVICE_TYPES", {"cpu": "cpu", "cuda": "cpu"})
    put(catalogue, "check_available", lambda name, device: None)
    put(torch.cuda, "synchronize", synchronize)


def patch_memory(crowding, put=setattr):
    put(crowding, "card_memory", lambda device: (TOTAL * has("full"), TOTAL))
    put(crowding, "POLL_SECONDS", 0.05)


def patch_check(engine_check, put=setattr):
    examine = engine_check.examine

    def noted(*arguments):
        note("check")
        return examine(*arguments)

    noted.__module__, noted.__qualname__ = examine.__module__, examine.__qualname__
    put(engine_check, "examine", noted)
    put(engine_check, "TIMING_SECONDS", 0.05)
    # The card is a CPU too, so a run that has fallen back to the CPU must not find kernels there.
    has_kernels = engine_check._has_kernels
    put(engine_check, "_has_kernels", lambda device: has_kernels(device) and is_usable())


def is_usable():
    return not (has("old-driver") or has("probe-crash"))


def patch_allocation(resources, put=setattr):
    put(resources.Allocation, "device", lambda self, engine: DEVICE if self.gpus else "cpu")


PATCHES = {
    "routelab.engines.gpus": patch_probe,
    "routelab.engines.catalogue": patch_engines,
    "routelab.engines.crowding": patch_memory,
    "routelab.training.engine_check": patch_check,
    "routelab.cluster.resources": patch_allocation,
}


class PatchAfterImport(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name not in PATCHES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), PATCHES[name](module))
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, PatchAfterImport())
