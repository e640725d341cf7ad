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
from routelab.engines.cpu.records import offsets
from routelab.engines.cpu.sampling_pass import DEAD_END, choose_moves
from routelab.engines.cpu.vectors import LANES
from routelab.engines.split_glimpse import SplitGlimpse, logit_keys
from routelab.policy.decoder import Decoder, Memory, QueryIndex
from routelab.problems.base import Batch

_NO_DRAWS, _NO_PROBABILITIES, _NO_GLIMPSES, _NO_RECORDS = (
    np.empty((0,) * axes, np.float32) for axes in (2, 3, 4, 5)
)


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
    return in_vectors(pad(bias, (0, -actions % LANES)).contiguous())[0]


def _table_gradients(
    tables: Tables, records: Tensor, scalars: int, weights: Tensor, d_glimpses: Any
) -> list[Tensor]:
    gradients = [torch.zeros_like(table) for table in tables]
    add_gradients(*tables[:3], records, scalars, weights.contiguous(), *gradients, d_glimpses)
    return gradients


class _GradientPass(torch.autograd.Function):
    """Connects the log-probabilities of the sampling pass to the tables, and to any glimpses that it read."""

    @staticmethod
    def forward(
        ctx: Any, chosen: Tensor, records: Tensor, scalars: int, spare: list[Tensor], *inputs: Tensor
    ) -> Tensor:
        ctx.save_for_backward(records, *inputs[: len(Tables._fields)])
        ctx.scalars, ctx.spare, ctx.reads_glimpses = scalars, spare, len(inputs) > len(Tables._fields)
        return chosen.clone()

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        records, tables = ctx.saved_tensors[0], Tables(*ctx.saved_tensors[1:])
        d_glimpses = torch.zeros(
            *(weights.shape if ctx.reads_glimpses else (0, 0, 0)), *tables.keys.shape[2:]
        )
        gradients = _table_gradients(tables, records, ctx.scalars, weights, d_glimpses)
        ctx.spare[:] = [records]
        return None, None, None, None, *gradients, *d_glimpses.flatten(3).unbind(2)


class CpuMoves:
    def __init__(self, tables: Tables, plan: RolloutPlan, logit_clip: float, spare: list[Tensor]) -> None:
        """`spare` holds the records of a finished step, whose pages are already mapped."""
        self.tables, self.plan, self.spare = tables, plan, spare
        self.sharpness = logit_clip / plan.temperature
        scores, values, keys, bias = (table.detach() for table in tables)
        turned_keys = pad(keys.flatten(2), (0, 0, 0, -keys.shape[1] % LANES))
        turned_keys = turned_keys.unflatten(1, (math.ceil(keys.shape[1] / LANES), LANES)).mT.contiguous()
        self.arrays = [array.numpy() for array in (scores, values, keys, turned_keys, bias)]
        self.chosen: list[Any] = []
        self.dead_end = False
        self.records: Any = _NO_RECORDS
        self.scalars, self.is_recorded = 0, torch.is_grad_enabled()

    def _start_records(self, scalars: int) -> None:
        instances, actions, channels, _ = self.tables.values.shape
        vectors = offsets.py_func(scalars, self.tables.scores.shape[1], channels)[-1] + math.ceil(
            actions / LANES
        )
        shape, spare = (instances, self.plan.trajectories, self.plan.max_moves, vectors, LANES), self.spare
        # Memory that NumPy has seen cannot grow.
        spare[:] = [old for old in spare if old.untyped_storage().nbytes() >= 4 * math.prod(shape)]
        self.records, self.scalars = spare.pop().resize_(shape) if spare else torch.empty(shape), scalars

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
        shape, scalars = allowed.shape[:2], index.extra_weights.shape[-1]
        fields = (
            (field if field.shape == wanted else field.expand(wanted)).contiguous()
            for field, wanted in zip(index[:3], (shape, shape, (*shape, scalars)), strict=True)
        )
        if self.is_recorded and self.records is _NO_RECORDS:
            self._start_records(scalars)
        action, chosen = np.zeros(shape, np.int64), np.empty(shape, np.float32)
        records = self.records if everything is _NO_PROBABILITIES else _NO_RECORDS
        if records is not _NO_RECORDS and len(self.chosen) == self.plan.max_moves:
            raise IndexError("a rollout went past its problem's max_moves")
        choose_moves(
            *self.arrays, glimpses, *fields, allowed.contiguous(), _NO_DRAWS if draw is None else draw,
            self.plan.choices, self.sharpness, action, chosen, everything, records, len(self.chosen),
        )  # fmt: skip
        if records is not _NO_RECORDS:
            self.chosen.append(chosen)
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
        recorded = torch.from_numpy(np.stack(self.chosen, 2))
        chosen: Tensor = _GradientPass.apply(
            recorded, self.records, self.scalars, self.spare, *self.tables, *self.read_glimpses()
        )
        return chosen


def folded_moves(
    decoder: Decoder, nodes: Tensor, batch: Batch, plan: RolloutPlan, spare: list[Tensor]
) -> CpuMoves:
    memory = decoder.fold(nodes, batch)
    keys = divided_in_lanes(memory.logit_keys, decoder.settings.heads)
    tables = Tables(*_attention_tables(decoder, memory), keys, _bias_table(memory))
    return CpuMoves(tables, plan, decoder.settings.logit_clip, spare)


def _attention_gradients(attention: CpuMoves, d_attended: list[Tensor]) -> list[Tensor]:
    [d_glimpses] = in_vectors(torch.stack(d_attended, dim=2))
    return _table_gradients(
        attention.tables, attention.records, attention.scalars, torch.ones(d_glimpses.shape[:3]), d_glimpses
    )[:2]


class SplitMoves(CpuMoves):
    """Chooses from the glimpses that the decoder's own part makes of the kernels' attention."""

    def __init__(
        self, decoder: Decoder, nodes: Tensor, batch: Batch, plan: RolloutPlan, spare: list[Tensor]
    ) -> None:
        memory, clip = decoder.prepare(nodes, batch), decoder.settings.logit_clip
        [keys], nothing = in_vectors(logit_keys(decoder, memory)), torch.empty(len(nodes), 0, 0, LANES)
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

    def glimpses(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        attended = torch.zeros(*allowed.shape[:2], *self.attention.tables.values.shape[2:])
        self.attention.run(index, allowed, attended)
        has_choice = allowed.sum(dim=2, dtype=torch.int16) > 1
        return in_vectors(self.glimpse(attended.flatten(2), index, has_choice))[0]

    def read_glimpses(self) -> list[Tensor]:
        return self.glimpse.glimpses
