"""Every kernel compiles for real cards, with the arguments that a rollout gives it. No GPU is needed."""

import re
from types import SimpleNamespace

import pytest
import torch

from routelab.config.run import ModelSettings
from routelab.engines.base import RolloutPlan
from routelab.policy.policy import Policy
from routelab.problems.base import Batch, Context

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from routelab.engines.cuda.engine import CudaEngine  # noqa: E402

SHARED_KIB = {80: 163, 90: 227, 100: 227, 120: 99}  # per block


def built_kernels(patch, capability, nodes, trajectories, precision, greedy=False, scalars=1, **model):
    """Goes through one move and its gradient, compiling each kernel instead of running it."""
    built, run = {}, triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    patch.setattr(triton.runtime.driver, "_active", driver)

    def build(kernel, *, grid, warmup, **arguments):
        built[kernel.__name__] = run(kernel, grid=grid, warmup=True, **arguments)

    patch.setattr(triton.JITFunction, "run", build)
    policy, engine = Policy("cvrp", ModelSettings(layers=1, **model)), CudaEngine(precision)
    embeddings = engine.encode(policy.encoder, torch.zeros(1, nodes, 3))
    batch = Batch(torch.rand(1, nodes, 2), {})
    moves = engine.moves(policy.decoder, embeddings, batch, RolloutPlan(trajectories, 64, nodes))
    node, draw = torch.zeros(1, trajectories, dtype=torch.int64), torch.zeros(1, trajectories)
    index = policy.decoder.query_index(Context(node, node, torch.zeros(1, trajectories, scalars)), nodes)
    moves.choose(index, torch.ones(1, trajectories, nodes, dtype=torch.bool), None if greedy else draw)
    moves.chosen_log_probabilities().sum().backward()
    return built


def unset_addends(sass):
    """Uniform registers that a carry is added to before anything has been written to them.

    Triton 3.6's ptxas builds the address of a Hopper product's operand from one for some tile shapes.
    """
    written, unset = set(), []
    for operation, target, source in re.findall(r"([A-Z][\w.]+) UR(\d+), (?:UR(\d+))?", sass):
        if operation == "UIADD3.X" and source and int(source) not in written:
            unset.append(int(source))
        written |= {int(target), int(target) + operation.endswith((".64", "WIDE", "WIDE.U32"))}
    return unset


def test_the_miscompiled_address_is_recognised():
    low = "ULDC.64 UR8, c[0x0][0x208];\nUIADD3 UR4, UP0, UR8, 0x40, URZ;\n"
    assert unset_addends(low + "UIADD3.X UR5, UR45, -0x7fffffe0, URZ, UP0, !UPT;") == [45]
    assert unset_addends(low + "UIADD3.X UR5, UR9, -0x7fffffe0, URZ, UP0, !UPT;") == []


POMO = {"nodes": 101, "trajectories": 100, "precision": "float32"}
CASES = [
    POMO,
    POMO | {"precision": "bfloat16"},
    POMO | {"logit_bias": "learned", "local_attention": True, "scalars": 4},
    POMO | {"nodes": 51, "trajectories": 50},
    POMO
    | {"nodes": 21, "trajectories": 20, "logit_bias": "learned", "head_width": 8, "local_attention": True},
    POMO | {"glimpse": "mlp"},
    POMO | {"nodes": 21, "trajectories": 1},
    POMO | {"nodes": 51, "trajectories": 20, "heads": 3, "head_width": 5},
    {"nodes": 1001, "trajectories": 1000, "precision": "bfloat16", "greedy": True},
    POMO | {"nodes": 2001, "heads": 2, "head_width": 128},
    POMO | {"heads": 4, "head_width": 64},
    POMO | {"heads": 4, "head_width": 32},
]


@pytest.mark.parametrize(
    ("capability", "case"),
    [
        pytest.param(capability, case, marks=[pytest.mark.slow] * ((capability, case) != (90, CASES[2])))
        for capability in SHARED_KIB
        for case in CASES
        if capability == 90 or case in (*CASES[:3], CASES[-2])
    ],
    ids=str,
)
def test_kernels_compile_within_shared_memory(monkeypatch, capability, case):
    built = built_kernels(monkeypatch, capability, **case)
    assert len(built) == 11
    # Desktop cards run sm_80's code with sm_120's shared memory.
    limit = SHARED_KIB[120 if capability == 80 else capability]
    for name, kernel in built.items():
        assert kernel.asm["cubin"] and kernel.metadata.shared <= 1024 * limit, name
        if "wgmma" in kernel.asm["ptx"]:
            assert "HGMMA" in kernel.asm["sass"] and not unset_addends(kernel.asm["sass"]), name
