"""Folds the decoder into per-instance tables, and runs the two passes over them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from routelab.engines.base import Job
from routelab.engines.cpu.attention_kernels import score, score_backward
from routelab.engines.cpu.encoder import score_scale
from routelab.engines.cpu.gradient_pass import add_gradients
from routelab.engines.cpu.lanes import divided_in_lanes, groups_of, repeated_in_lanes
from routelab.engines.cpu.records import offsets
from routelab.engines.cpu.sampling_pass import choose_moves
from routelab.engines.cpu.vectors import LANES
from routelab.policy.decoder import Decoder, QueryIndex

_NO_DRAWS, _NO_PROBABILITIES, _NO_RECORDS = (np.empty((0,) * axes, np.float32) for axes in (2, 3, 5))


class _ScoreTable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, groups: int) -> Tensor:
        ctx.save_for_backward(queries, keys)
        table = keys.new_empty(len(keys), groups, queries.shape[1], keys.shape[1], LANES)
        score(queries, keys, table)
        return table

    @staticmethod
    def backward(ctx: Any, d_table: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(tensor) for tensor in ctx.saved_tensors]
        score_backward(*ctx.saved_tensors, d_table, *gradients)
        return *gradients, None


class _GradientPass(torch.autograd.Function):
    """Connects the log-probabilities of the sampling pass to the tables."""

    @staticmethod
    def forward(ctx: Any, chosen: Tensor, records: Tensor, spare: list[Tensor], *tables: Tensor) -> Tensor:
        ctx.save_for_backward(records, *tables)
        ctx.spare = spare
        return chosen.clone()

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        records, *tables = ctx.saved_tensors
        gradients = [torch.zeros_like(table) for table in tables]
        add_gradients(*tables[:3], records, weights.contiguous(), *gradients)
        ctx.spare[:] = [records]
        return None, None, None, *gradients


def _fold(decoder: Decoder, nodes: Tensor) -> tuple[Tensor, ...]:
    settings, (memory, bias) = decoder.settings, decoder.fold(nodes)
    heads = settings.heads
    queries = repeated_in_lanes(memory.queries * score_scale(settings.head_width), heads)
    return (
        _ScoreTable.apply(queries, repeated_in_lanes(memory.keys, heads), groups_of(heads)),
        divided_in_lanes(memory.values, heads),
        divided_in_lanes(memory.logit_keys, heads),
        pad(bias, (0, -bias.shape[1] % LANES)).unflatten(1, (-1, LANES)),
    )


class CpuMoves:
    def __init__(self, decoder: Decoder, nodes: Tensor, job: Job, spare: list[Tensor]) -> None:
        """`spare` holds the records of a finished step, whose pages are already mapped."""
        self.job, self.spare = job, spare
        self.sharpness = decoder.settings.logit_clip / job.temperature
        self.tables = _fold(decoder, nodes)
        table, values, keys, bias = (table.detach() for table in self.tables)
        turned_keys = (
            pad(keys.flatten(2), (0, 0, 0, -keys.shape[1] % LANES)).unflatten(1, (-1, LANES)).mT.contiguous()
        )
        self.arrays = [array.numpy() for array in (table, values, keys, turned_keys, bias)]
        self.chosen: list[Any] = []
        self.records: Any = _NO_RECORDS
        if torch.is_grad_enabled():
            vectors = offsets.py_func(table.shape[1], values.shape[2])[-1] + bias.shape[1]
            shape = (len(nodes), job.trajectories, job.max_moves, vectors, LANES)
            # Memory that NumPy has seen cannot grow.
            spare[:] = [old for old in spare if old.untyped_storage().nbytes() >= 4 * math.prod(shape)]
            self.records = spare.pop().resize_(shape) if spare else torch.empty(shape)

    def _run(
        self, index: QueryIndex, allowed: Tensor, draw: Any, everything: Any, records: Any
    ) -> tuple[Any, Any]:
        # The kernel checks no bounds, and a plug-in's context may rely on broadcasting.
        shape = allowed.shape[:2]
        fields = ((field if field.shape == shape else field.expand(shape)).contiguous() for field in index)
        action, chosen = np.empty(shape, np.int64), np.empty(shape, np.float32)
        choose_moves(
            *self.arrays, *fields, allowed.contiguous(), draw, self.job.choices, self.sharpness,
            action, chosen, everything, records, len(self.chosen),
        )  # fmt: skip
        return action, chosen

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        if len(self.chosen) == self.job.max_moves:
            raise IndexError("a rollout went past its problem's max_moves")
        draws = _NO_DRAWS if draw is None else draw
        action, chosen = self._run(index, allowed, draws, _NO_PROBABILITIES, self.records)
        if self.records is not _NO_RECORDS:
            self.chosen.append(chosen)
        return torch.from_numpy(action)

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        everything = torch.full((*allowed.shape[:2], self.job.choices), -math.inf)
        self._run(index, allowed, _NO_DRAWS, everything, _NO_RECORDS)
        return everything

    def chosen_log_probabilities(self) -> Tensor:
        chosen: Tensor = _GradientPass.apply(
            torch.from_numpy(np.stack(self.chosen, 2)), self.records, self.spare, *self.tables
        )
        return chosen
