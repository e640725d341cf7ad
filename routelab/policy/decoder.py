"""Turns node embeddings and a partial tour into the logits of the next move."""

import math
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from routelab.config.run import ModelSettings
from routelab.policy.encoder import split_heads
from routelab.policy.initialisation import build_part
from routelab.policy.queries import QueryTerm
from routelab.problems.base import Context, Problem


class Memory(NamedTuple):
    """Everything about an instance that no move changes. An action is a node or the regret token."""

    queries: Tensor  # (instance, row, head * channel): the parts that a query is summed from
    keys: Tensor  # (instance, action, head * channel)
    values: Tensor  # (instance, action, head * channel)
    logit_keys: Tensor  # (instance, action, width), or like the keys once folded


class QueryIndex(NamedTuple):
    """A query is queries[row] + extra_weight * queries[extra_row]. Each is (instance, trajectory)."""

    row: Tensor
    extra_row: Tensor
    extra_weight: Tensor


class StepDecoder(nn.Module):
    """What the plain engine needs of any policy's decoder."""

    def remember(self, nodes: Tensor) -> Any:
        """Whatever the moves of one batch share, from the encoder's output."""
        return nodes

    def query_index(self, context: Context, nodes: int) -> Any:
        """What `logits` is told of a state."""
        return context

    def logits(self, memory: Any, index: Any, allowed: Tensor) -> Tensor:
        """(instance, trajectory, action), minus infinity where barred. Called once a move."""
        raise NotImplementedError

    def follow(self, memory: Any, parents: Tensor) -> None:
        """In a beam search each trajectory goes on from its parent, and so must any state in `memory`."""


class Decoder(StepDecoder):
    q_last: QueryTerm

    def __init__(self, problem: Problem, settings: ModelSettings, seed: int) -> None:
        super().__init__()
        self.settings = settings
        self.has_depot = bool(problem.depots)
        width, inner = settings.width, settings.heads * settings.head_width
        self.terms: dict[str, list[QueryTerm]] = {"current": [], "first": []}  # by the node that they follow
        for name in settings.query_terms:
            term = build_part(
                settings.registry.find("query_term", name), settings.options, seed, "query", problem, settings
            )
            self.add_module(name, term)
            self.terms[term.follows].append(term)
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
        actions, queries, keys, values = self._project(nodes)
        return Memory(queries, keys, values, self.logit_key(actions))

    def fold(self, nodes: Tensor) -> tuple[Memory, Tensor]:
        """For the fast engines: logit keys that take the heads' outputs as they are, and each action's bias.

        An action's fit is then one dot product plus its bias.
        """
        actions, queries, keys, values = self._project(nodes)
        matrix: Tensor = self.out.weight
        bias: Tensor | None = self.out.bias
        if isinstance(self.logit_key, nn.Linear):
            matrix = self.logit_key.weight.T @ matrix
            bias = None if bias is None else bias @ self.logit_key.weight
        scale = 1 / math.sqrt(self.settings.width)
        biases = actions.new_zeros(actions.shape[:2]) if bias is None else actions @ (bias * scale)
        return Memory(queries, keys, values, actions @ (matrix * scale)), biases

    def _project(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The actions' embeddings, then the queries, keys and values."""
        actions = nodes if self.regret_token is None else append_row(nodes, self.regret_token)
        queries = self._depot_queries(nodes) if self.has_depot else self._city_queries(nodes)
        return actions, queries, self.key(actions), self.value(actions)

    def _summed(self, follows: str, candidates: Tensor, nodes: Tensor) -> Tensor:
        rows = reduce(torch.add, (term.rows(candidates, nodes) for term in self.terms[follows]))
        return rows.expand(-1, candidates.shape[1], -1)

    def _depot_queries(self, nodes: Tensor) -> Tensor:
        """One row for each current node, then the row that the load multiplies."""
        rows = self._summed("current", nodes, nodes)
        if self.terms["first"]:
            rows = rows + self._summed("first", nodes[:, :1], nodes)
        return append_row(rows, self.q_last.weight[:, -1])

    def _city_queries(self, nodes: Tensor) -> Tensor:
        """One row for each current city and its stand-in, then as many for the first city."""
        first, current = nodes.new_zeros(2, nodes.shape[2]) if self.stand_ins is None else self.stand_ins
        rows = self._summed("current", append_row(nodes, current), nodes)
        if not self.terms["first"]:
            return rows
        return torch.cat([rows, self._summed("first", append_row(nodes, first), nodes)], dim=1)

    def query_index(self, context: Context, nodes: int) -> QueryIndex:
        if context.load is not None:
            return QueryIndex(context.current, torch.full_like(context.current, nodes), context.load)
        has_first = bool(self.terms["first"])
        weight = torch.full_like(context.current, has_first, dtype=torch.float32)
        return QueryIndex(context.current, context.first + has_first * (nodes + 1), weight)

    def logits(self, memory: Memory, index: QueryIndex, allowed: Tensor) -> Tensor:
        heads = self.settings.heads
        query = take_rows(memory.queries, index.row)
        query = query + index.extra_weight[..., None] * take_rows(memory.queries, index.extra_row)
        glimpse = scaled_dot_product_attention(
            split_heads(query, heads),
            split_heads(memory.keys, heads),
            split_heads(memory.values, heads),
            attn_mask=allowed[:, None],
        )
        glimpse = self.out(glimpse.transpose(1, 2).flatten(2))
        fit = glimpse @ memory.logit_keys.mT / math.sqrt(self.settings.width)
        return torch.where(allowed, self.settings.logit_clip * fit.tanh(), -math.inf)


def append_row(rows: Tensor, row: Tensor) -> Tensor:
    return torch.cat([rows, row.expand(len(rows), 1, -1)], dim=1)


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[2]))
