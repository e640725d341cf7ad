"""Turns node embeddings and a partial tour into the logits of the next move."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from routelab.config.run import ModelSettings
from routelab.policy.encoder import split_heads
from routelab.problems.base import Context, Problem


class Memory(NamedTuple):
    """Everything about an instance that no move changes. An action is a node or the regret token."""

    queries: Tensor  # (instance, row, head * channel): the parts that a query is summed from
    keys: Tensor  # (instance, action, head * channel)
    values: Tensor  # (instance, action, head * channel)
    logit_keys: Tensor  # (instance, action, width)


class QueryIndex(NamedTuple):
    """A query is queries[row] + extra_weight * queries[extra_row]. Each is (instance, trajectory)."""

    row: Tensor
    extra_row: Tensor
    extra_weight: Tensor


class Decoder(nn.Module):
    def __init__(self, problem: Problem, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.has_depot = bool(problem.depots)
        width, inner = settings.width, settings.heads * settings.head_width
        self.q_last = nn.Linear(width + self.has_depot, inner, bias=False)
        self.q1 = nn.Linear(width, inner, bias=False) if "q1" in settings.query_terms else None
        self.q2 = nn.Linear(width, inner, bias=False) if "q2" in settings.query_terms else None
        self.key = nn.Linear(width, inner, bias=False)
        self.value = nn.Linear(width, inner, bias=False)
        self.out = nn.Linear(inner, width, bias=settings.attention_bias)
        projected = settings.logit_keys == "projection"
        self.logit_key = nn.Linear(width, width, bias=False) if projected else nn.Identity()
        self.regret_token = nn.Parameter(torch.zeros(width)) if settings.regret else None
        # Embeddings of the first and the current city while a tour has none.
        needs_stand_ins = settings.first_move == "chosen" and not self.has_depot
        self.stand_ins = nn.Parameter(torch.zeros(2, width)) if needs_stand_ins else None

    def remember(self, nodes: Tensor) -> Memory:
        actions = nodes if self.regret_token is None else _append(nodes, self.regret_token)
        queries = self._depot_queries(nodes) if self.has_depot else self._city_queries(nodes)
        return Memory(queries, self.key(actions), self.value(actions), self.logit_key(actions))

    def _depot_queries(self, nodes: Tensor) -> Tensor:
        """One row for each current node, then the row that the load multiplies."""
        rows = linear(nodes, self.q_last.weight[:, :-1])
        if self.q1 is not None:
            rows = rows + self.q1(nodes.mean(dim=1, keepdim=True))
        if self.q2 is not None:
            rows = rows + self.q2(nodes[:, :1])
        return _append(rows, self.q_last.weight[:, -1])

    def _city_queries(self, nodes: Tensor) -> Tensor:
        """One row for each current city and its stand-in, then as many for the first city."""
        first, current = nodes.new_zeros(2, nodes.shape[2]) if self.stand_ins is None else self.stand_ins
        rows: Tensor = self.q_last(_append(nodes, current))
        if self.q1 is not None:
            rows = rows + self.q1(nodes.mean(dim=1, keepdim=True))
        return rows if self.q2 is None else torch.cat([rows, self.q2(_append(nodes, first))], dim=1)

    def query_index(self, context: Context, nodes: int) -> QueryIndex:
        if context.load is not None:
            return QueryIndex(context.current, torch.full_like(context.current, nodes), context.load)
        weight = torch.full_like(context.current, self.q2 is not None, dtype=torch.float32)
        return QueryIndex(context.current, context.first + (0 if self.q2 is None else nodes + 1), weight)

    def logits(self, memory: Memory, index: QueryIndex, allowed: Tensor) -> Tensor:
        """(instance, trajectory, action), minus infinity where barred."""
        heads = self.settings.heads
        query = _rows(memory.queries, index.row)
        query = query + index.extra_weight[..., None] * _rows(memory.queries, index.extra_row)
        glimpse = scaled_dot_product_attention(
            split_heads(query, heads),
            split_heads(memory.keys, heads),
            split_heads(memory.values, heads),
            attn_mask=allowed[:, None],
        )
        glimpse = self.out(glimpse.transpose(1, 2).flatten(2))
        fit = glimpse @ memory.logit_keys.mT / math.sqrt(self.settings.width)
        return torch.where(allowed, self.settings.logit_clip * fit.tanh(), -math.inf)


def _append(rows: Tensor, row: Tensor) -> Tensor:
    return torch.cat([rows, row.expand(len(rows), 1, -1)], dim=1)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[2]))
