"""Folds the decoder into per-instance tables, and runs the two passes over them."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from routelab.engines.base import RolloutPlan
from routelab.engines.cpu.attention_kernels import score, score_backward
from routelab.engines.cpu.encoder import score_scale
from routelab.engines.cpu.feed_forward import feed_forward
from routelab.engines.cpu.gradient_pass import add_gradients
from routelab.engines.cpu.lanes import divided_in_lanes, groups_of, in_vectors, repeated_in_lanes
from routelab.engines.cpu.ordering import order_by_masks
from routelab.engines.cpu.records import offsets
from routelab.engines.cpu.sampling_pass import DEAD_END, choose_moves
from routelab.engines.cpu.thinning import thin
from routelab.engines.cpu.vectors import LANES
from routelab.engines.split_glimpse import SplitGlimpse, logit_keys
from routelab.policy.decoder import Decoder, Memory, QueryIndex
from routelab.problems.base import Batch

REORDER_EVERY = 8  # moves
_NO_DRAWS, _NO_PROBABILITIES, _NO_GLIMPSES, _NO_OUTCOMES = (
    np.empty((0,) * axes, np.float32) for axes in (2, 3, 4, 4)
)
_NO_RECORDS = torch.empty((0,) * 5)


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


class Tables(NamedTuple):
    """The sampling pass gives their shapes."""

    scores: Tensor
    values: Tensor
    keys: Tensor
    bias: Tensor


def _attention_tables(decoder: Decoder, memory: Memory) -> tuple[Tensor, Tensor]:
    heads = decoder.settings.heads
    queries = repeated_in_lanes(memory.queries * score_scale(decoder.settings.head_width), heads)
    scores = _ScoreTable.apply(queries, repeated_in_lanes(memory.keys, heads), groups_of(heads))
    return scores, divided_in_lanes(memory.values, heads)


def _bias_table(memory: Memory) -> Tensor:
    instances, actions, _ = memory.keys.shape
    bias = torch.zeros(instances, 1, actions) if memory.bias is None else memory.bias
    return pad(bias, (0, -actions % LANES)).contiguous().view(instances, bias.shape[1], -1, LANES)


class Log(NamedTuple):
    """What the gradient pass needs of a rollout."""

    tables: Tables
    records: Tensor
    scalars: int

    def gradients(self, weights: Tensor, d_glimpses: Any) -> list[Tensor]:
        gradients = [torch.zeros_like(table) for table in self.tables]
        add_gradients(*self.tables[:3], self.records, self.scalars, weights, *gradients, d_glimpses)
        return gradients


class _GradientPass(torch.autograd.Function):
    """Connects the log-probabilities of the sampling pass to the tables, and to any glimpses that it read."""

    @staticmethod
    def forward(ctx: Any, moves: "CpuMoves", *inputs: Tensor) -> Tensor:
        probabilities, squared_norms = torch.from_numpy(moves.outcomes[:, :, : moves.made]).mT.contiguous()
        ctx.save_for_backward(squared_norms.sqrt(), moves.records, *moves.tables)
        ctx.scalars, ctx.spare, ctx.thinning = moves.scalars, moves.spare, moves.thinning
        ctx.reads_glimpses = len(inputs) > len(Tables._fields)
        return torch.log(probabilities)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        norms, records, *tables = ctx.saved_tensors
        log = Log(Tables(*tables), records, ctx.scalars)
        weights = torch.where(norms != 0, weights, 0).contiguous()
        if ctx.thinning:
            thin(weights, norms, *ctx.thinning)
        d_glimpses = torch.zeros(
            *(weights.shape if ctx.reads_glimpses else (0, 0, 0)), *log.tables.keys.shape[2:]
        )
        gradients = log.gradients(weights, d_glimpses)
        ctx.spare[:] = [records]
        return None, *gradients, *d_glimpses.flatten(3).unbind(2)


class CpuMoves:
    def __init__(self, tables: Tables, plan: RolloutPlan, logit_clip: float, spare: list[Tensor]) -> None:
        """`spare` holds the records of a finished step, whose pages are already mapped."""
        self.tables, self.plan, self.spare = tables, plan, spare
        self.sharpness = logit_clip / plan.temperature
        self.arrays = [table.detach().numpy() for table in tables]
        self.order = np.tile(np.arange(plan.trajectories), (len(tables.values), 1))
        self.calls, self.dead_end, self.is_recorded = 0, False, torch.is_grad_enabled()
        self.thinning: tuple[Tensor, float] | None = None  # the draws and the share that `thin` takes
        self.records, self.outcomes, self.scalars, self.made = _NO_RECORDS, _NO_OUTCOMES, 0, 0

    def _start_records(self, scalars: int) -> None:
        instances, actions, channels, _ = self.tables.values.shape
        vectors = offsets.py_func(scalars, self.tables.scores.shape[1], channels)[-1] + math.ceil(
            actions / LANES
        )
        shape, spare = (instances, self.plan.max_moves, self.plan.trajectories, vectors, LANES), self.spare
        # Memory that NumPy has seen cannot grow.
        spare[:] = [old for old in spare if old.untyped_storage().nbytes() >= 4 * math.prod(shape)]
        self.records, self.scalars = spare.pop().resize_(shape) if spare else torch.empty(shape), scalars
        self.outcomes = np.zeros((2, *shape[:3]), np.float32)
        self.outcomes[0] = 1  # as for a move with no choice

    def run(
        self,
        index: QueryIndex,
        allowed: Tensor,
        glimpses: Any,
        draw: Any = None,
        everything: Any = _NO_PROBABILITIES,
    ) -> Tensor:
        """One call of the kernel. It is recorded, unless it is for `everything`: all log-probabilities."""
        # The kernel checks no bounds, and a plug-in's context may rely on broadcasting.
        shape, scalars = self.order.shape, index.extra_weights.shape[-1]
        shapes = (shape, shape, (*shape, scalars), (*shape, self.arrays[1].shape[1]))
        fields = [
            (field if field.shape == wanted else field.expand(wanted)).contiguous()
            for field, wanted in zip((*index[:3], allowed), shapes, strict=True)
        ]
        is_recorded = self.is_recorded and everything is _NO_PROBABILITIES
        if is_recorded and self.made == 0:
            self._start_records(scalars)
        if is_recorded and self.made == self.plan.max_moves:
            raise IndexError("a rollout went past its problem's max_moves")
        self.calls += 1
        if self.calls % REORDER_EVERY == REORDER_EVERY // 2 and self.plan.trajectories > LANES:
            order_by_masks(fields[-1], self.order)
        action = np.zeros(shape, np.int64)
        choice = (_NO_DRAWS if draw is None else draw, self.plan.choices, self.sharpness)
        log = (self.records if is_recorded else _NO_RECORDS, self.outcomes, self.made)
        choose_moves(*self.arrays, glimpses, *fields, self.order, *choice, action, everything, *log)
        self.made += is_recorded
        if action.min() == DEAD_END:
            self.dead_end, action = True, action.clip(min=0)
        return torch.from_numpy(action)

    def glimpses(self, index: QueryIndex, allowed: Tensor) -> Any:
        return _NO_GLIMPSES

    def read_glimpses(self) -> list[Tensor]:
        return []

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        return self.run(index, allowed, self.glimpses(index, allowed), draw)

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        everything = torch.full((*allowed.shape[:2], self.plan.choices), -math.inf)
        self.run(index, allowed, self.glimpses(index, allowed), everything=everything)
        return everything

    def chosen_log_probabilities(self) -> Tensor:
        chosen: Tensor = _GradientPass.apply(self, *self.tables, *self.read_glimpses())
        return chosen


def folded_moves(
    decoder: Decoder, nodes: Tensor, batch: Batch, plan: RolloutPlan, spare: list[Tensor]
) -> CpuMoves:
    memory = decoder.fold(nodes, batch)
    keys = divided_in_lanes(memory.logit_keys, decoder.settings.heads)
    tables = Tables(*_attention_tables(decoder, memory), keys, _bias_table(memory))
    return CpuMoves(tables, plan, decoder.settings.logit_clip, spare)


def _attention_gradients(moves: CpuMoves, d_attended: list[Tensor]) -> list[Tensor]:
    stacked = torch.stack(d_attended, dim=2)
    weights = stacked.any(dim=3).float()  # zero where a move had no choice, or was thinned out
    return Log(moves.tables, moves.records, moves.scalars).gradients(weights, *in_vectors(stacked))[:2]


class SplitMoves(CpuMoves):
    """Chooses from the glimpses that the decoder's own part makes of the kernels' attention."""

    def __init__(
        self, decoder: Decoder, nodes: Tensor, batch: Batch, plan: RolloutPlan, spare: list[Tensor]
    ) -> None:
        memory, clip = decoder.prepare(nodes, batch), decoder.settings.logit_clip
        keys, nothing = (
            logit_keys(decoder, memory).unflatten(2, (-1, LANES)),
            torch.empty(len(nodes), 0, 0, LANES),
        )
        super().__init__(
            Tables(nothing[:, :, None], keys.detach(), keys, _bias_table(memory)), plan, clip, spare
        )
        tables = Tables(*_attention_tables(decoder, memory), nothing, nothing)
        self.attention = CpuMoves(tables, plan, clip, [])
        self.glimpse = SplitGlimpse(
            decoder,
            memory,
            divided_in_lanes(decoder.out.weight, decoder.settings.heads).flatten(1),
            tables[:2],
            partial(_attention_gradients, self.attention),
            feed_forward,
        )

    def glimpses(self, index: QueryIndex, allowed: Tensor) -> Any:
        attended = torch.zeros(*allowed.shape[:2], *self.attention.tables.values.shape[2:])
        self.attention.run(index, allowed, attended)
        has_choice = allowed.sum(dim=2, dtype=torch.int16) > 1
        return in_vectors(self.glimpse(attended.flatten(2), index, has_choice))[0]

    def read_glimpses(self) -> list[Tensor]:
        return self.glimpse.glimpses
