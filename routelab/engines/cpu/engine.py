"""The engine itself."""

import ctypes
import sys

import torch
from torch import Tensor

from routelab.config.run import ModelSettings
from routelab.engines.base import Engine, Job, Moves
from routelab.engines.cpu.encoder import encode_layer
from routelab.engines.cpu.moves import CpuMoves
from routelab.policy.decoder import Decoder
from routelab.policy.encoder import Embedding, EncoderLayer

PIECE_NODES = 1700  # per thread: enough for efficient matrix products, few enough to stay in cache
PIECE_TRAJECTORIES = 512
PIECE_BYTES = 450 * 2**20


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

    def encode_layer(self, layer: EncoderLayer, nodes: Tensor) -> Tensor:
        return encode_layer(layer, nodes)

    def encode_first_layer(
        self, layer: EncoderLayer, nodes: Tensor, embedding: Embedding, features: Tensor
    ) -> Tensor:
        return encode_layer(layer, nodes, embedding.factors(features))

    def moves(self, decoder: Decoder, nodes: Tensor, job: Job) -> Moves:
        return CpuMoves(decoder, nodes, job, self._spare_records)

    def piece_size(self, model: ModelSettings, nodes: int, trajectories: int, device: torch.device) -> int:
        table = 2 * nodes * nodes * max(8, model.heads)
        floats = table + 16 * nodes * trajectories
        if torch.is_grad_enabled():
            floats += model.layers * table + 2 * nodes * trajectories * (
                nodes + model.heads * model.head_width
            )
        threads = torch.get_num_threads()
        # With few trajectories, more instances must share the fixed cost of each move.
        wanted = max(PIECE_NODES // nodes, min(PIECE_TRAJECTORIES // trajectories, 4 * PIECE_NODES // nodes))
        return max(threads, min(threads * wanted, PIECE_BYTES // (4 * floats)))
