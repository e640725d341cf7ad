"""The engine itself."""

import ctypes
import sys
from typing import Any

import torch
from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.engines.base import Engine, Moves, RolloutPlan, Tours
from routelab.engines.cpu.encoder import FusedLayers
from routelab.engines.cpu.moves import CpuMoves, SplitMoves, folded_moves
from routelab.engines.cpu.tours import Recordings
from routelab.engines.draws import KeyedDraws
from routelab.engines.fusing import can_fold, can_fold_glimpse, is_stock
from routelab.engines.memory import glimpse_floats
from routelab.engines.plain import PlainMoves
from routelab.policy.decoder import StepDecoder
from routelab.policy.encoder import Encoder
from routelab.policy.policy import Policy
from routelab.problems.base import Batch

MICROBATCH_NODES = 1700  # per thread: enough for efficient matrix products, few enough to stay in cache
MICROBATCH_TRAJECTORIES = 512
MICROBATCH_BYTES = 450 * 2**20


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and every step would then fault them in again."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mapped_blocks = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX
        set_option(trim_threshold, 2**31 - 1)
        set_option(mapped_blocks, 0)


class CpuEngine(Engine):
    name = "cpu"

    def __init__(self, precision: str = "float32") -> None:
        super().__init__(precision)
        _keep_freed_memory()
        self._spare_records: list[Tensor] = []
        self._recordings = Recordings()

    def encode(self, encoder: nn.Module, features: Tensor) -> Tensor:
        """In float32, whatever the precision."""
        fused = [FusedLayers(encoder, features)] if is_stock(encoder, Encoder) else []
        nodes: Tensor = encoder(features, *fused)
        return nodes

    def moves(self, decoder: StepDecoder, nodes: Tensor, batch: Batch, plan: RolloutPlan) -> Moves:
        if not can_fold(decoder):
            return PlainMoves(decoder, nodes, batch, plan)
        make = folded_moves if can_fold_glimpse(decoder.glimpse) else SplitMoves
        return make(decoder, nodes, batch, plan, self._spare_records)

    def tours(self, policy: Policy, batch: Batch, moves: Moves, state: Any) -> Tours:
        # With any other moves autograd keeps tensors of the state, which a replay would overwrite.
        replayed = self._recordings.tours(policy, batch, state) if type(moves) is CpuMoves else None
        return replayed or super().tours(policy, batch, moves, state)

    def play(
        self, policy: Policy, batch: Batch, moves: Moves, state: Any, made: int, draws: KeyedDraws | None
    ) -> Tensor:
        if isinstance(moves, CpuMoves) and moves.plan.thinning and draws:
            moves.thinning = draws.between(-1, 0)[0], moves.plan.thinning  # no move has these draws
        return super().play(policy, batch, moves, state, made, draws)

    def microbatch_size(
        self, model: ModelSettings, nodes: int, trajectories: int, device: torch.device
    ) -> int:
        table = 2 * nodes * nodes * max(8, model.heads)
        floats = table + 16 * nodes * trajectories
        if torch.is_grad_enabled():
            floats += model.layers * table + 2 * nodes * trajectories * (
                nodes + model.heads * model.head_width + glimpse_floats(model) // 6
            )
        threads = torch.get_num_threads()
        # With few trajectories, more instances must share the fixed cost of each move.
        wanted = max(
            MICROBATCH_NODES // nodes,
            min(MICROBATCH_TRAJECTORIES // trajectories, 4 * MICROBATCH_NODES // nodes),
        )
        return max(threads, min(threads * wanted, MICROBATCH_BYTES // (4 * floats)))
