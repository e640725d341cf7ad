"""Folds the decoder into per-instance tables, and runs the two passes over them."""

import math
from typing import Any

import torch
from torch import Tensor

from routelab.engines.base import Job
from routelab.engines.cpu.decoder_kernels import add_gradients, choose_moves, record_size
from routelab.engines.cpu.encoder import score_scale
from routelab.engines.cpu.encoder_kernels import multiply_batches
from routelab.engines.cpu.lanes import divided_in_lanes, repeated_in_lanes
from routelab.policy.decoder import Decoder, QueryIndex


def _product(left: Tensor, right: Tensor) -> Tensor:
    out = left.new_empty(len(left), left.shape[1], right.shape[2], left.shape[3])
    multiply_batches(left, right, out)
    return out


class _ScoreTable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        ctx.save_for_backward(queries, keys)
        return _product(queries, keys.transpose(1, 2))

    @staticmethod
    def backward(ctx: Any, d_table: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys = ctx.saved_tensors
        d_table = d_table.contiguous()
        return _product(d_table, keys), _product(d_table.transpose(1, 2), queries)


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
        add_gradients(*tables, records, weights.contiguous(), *gradients)
        ctx.spare[:] = [records]
        return None, None, None, *gradients


def _fold(decoder: Decoder, nodes: Tensor) -> tuple[Tensor, ...]:
    settings, memory = decoder.settings, decoder.remember(nodes)
    heads, logit_scale = settings.heads, 1 / math.sqrt(settings.width)
    queries = repeated_in_lanes(memory.queries * score_scale(settings.head_width), heads)
    table = _ScoreTable.apply(queries, repeated_in_lanes(memory.keys, heads))
    out = divided_in_lanes(decoder.out.weight * logit_scale, heads)
    keys = (memory.logit_keys @ out.flatten(1)).unflatten(2, out.shape[1:])
    if decoder.out.bias is None:
        bias = keys.new_zeros(keys.shape[:2])
    else:
        bias = memory.logit_keys @ (decoder.out.bias * logit_scale)
    return table, divided_in_lanes(memory.values, heads), keys, bias


class CpuMoves:
    def __init__(self, decoder: Decoder, nodes: Tensor, job: Job, spare: list[Tensor]) -> None:
        """`spare` holds the records of a finished step, whose pages are already mapped."""
        self.job, self.spare = job, spare
        self.sharpness = decoder.settings.logit_clip / job.temperature
        self.tables = _fold(decoder, nodes)
        self.arrays = [table.detach().numpy() for table in self.tables]
        self.chosen: list[Tensor] = []
        self.records = torch.empty(0, 0, 0, 0)
        if torch.is_grad_enabled():
            _, actions, channels, lanes = self.tables[1].shape
            shape = (len(nodes), job.trajectories, job.max_moves, record_size(channels, lanes, actions))
            self.records = (spare.pop() if spare else self.records).resize_(shape)

    def _run(
        self, index: QueryIndex, allowed: Tensor, draw: Tensor, everything: Tensor
    ) -> tuple[Tensor, Tensor]:
        action, chosen = torch.empty_like(index.row), torch.empty_like(index.extra_weight)
        records = self.records[:0] if len(everything) else self.records
        choose_moves(
            *self.arrays, *index, allowed, draw, self.job.choices, self.sharpness,
            action, chosen, everything, records, len(self.chosen),
        )  # fmt: skip
        return action, chosen

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        if len(self.chosen) == self.job.max_moves:
            raise IndexError("a rollout went past its problem's max_moves")
        action, chosen = self._run(
            index, allowed, torch.empty(0, 0) if draw is None else draw, torch.empty(0, 0, 0)
        )
        if len(self.records):
            self.chosen.append(chosen)
        return action

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        everything = torch.full((*index.row.shape, self.job.choices), -math.inf)
        self._run(index, allowed, torch.empty(0, 0), everything)
        return everything

    def chosen_log_probabilities(self) -> Tensor:
        chosen: Tensor = _GradientPass.apply(
            torch.stack(self.chosen, 2), self.records, self.spare, *self.tables
        )
        return chosen
