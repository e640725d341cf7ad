"""Turns node embeddings and a partial tour into the logits of the next move."""

import math
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from routelab.config.run import ModelSettings
from routelab.config.upgrades import LOAD_AS_SCALARS
from routelab.errors import InputError
from routelab.policy.building import build_part
from routelab.policy.encoder import split_heads
from routelab.policy.glimpses import Glimpse, Residual, Situation
from routelab.policy.logit_biases import LogitBias
from routelab.policy.queries import QueryTerm
from routelab.problems.base import Batch, Context, Problem
from routelab.problems.batch import take_rows


class Memory(NamedTuple):
    """Everything about an instance that no move changes. An action is a node or the regret token."""

    queries: Tensor  # (instance, row, head * channel): the parts that a query is summed from
    keys: Tensor  # (instance, action, head * channel)
    values: Tensor  # (instance, action, head * channel)
    logit_keys: Tensor  # (instance, action, width), or like the keys once folded
    # (instance, row, action): the parts that the logits' bias is summed from, in the queries' rows.
    # Once folded, a single row stands for a bias that every move shares.
    bias: Tensor | None = None
    currents: Tensor | None = None  # (instance, row, width): the embedding of each possible current node
    nodes: Tensor | None = None
    batch: Batch | None = None


class QueryIndex(NamedTuple):
    """A query is queries[row] plus, for each scalar k, extra_weights[k] * queries[extra_row + k]."""

    row: Tensor  # (instance, trajectory)
    extra_row: Tensor  # (instance, trajectory)
    extra_weights: Tensor  # (instance, trajectory, scalar) float32, with at least one scalar
    node_values: Tensor | None = None  # (instance, trajectory, node), for a decoder with `node_state`


class StepDecoder(nn.Module):
    """What the plain engine needs of any policy's decoder."""

    def prepare(self, nodes: Tensor, batch: Batch) -> Any:
        """Like `remember`, for a decoder that also needs the instances."""
        return self.remember(nodes)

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
        self.has_depot, self.scalars = bool(problem.depots), problem.scalars
        self.may_stay_home = self.has_depot and problem.min_moves(2) == 1
        width, inner = settings.width, settings.heads * settings.head_width
        self.terms: dict[str, list[QueryTerm]] = {"current": [], "first": []}  # by the node that they follow

        def part(kind: str, name: str, place: str, shared_as: str) -> Any:
            found, prefix = settings.registry.find(kind, name), f"policy/decoder.{shared_as}."
            return build_part(found, settings.options, seed, place, [prefix], problem, settings)

        for name in settings.query_terms:
            # A subclass of q1 starts like q1, unless q1 stands beside it.
            family = settings.registry.find("query_term", name).family or name
            term = part("query_term", name, "query", name if family in settings.query_terms else family)
            self.add_module(name, term)
            self.terms[term.follows].append(term)
        self.key = nn.Linear(width, inner, bias=False)
        self.value = nn.Linear(width, inner, bias=False)
        self.out = nn.Linear(inner, width, bias=settings.attention_bias)
        projected = settings.logit_keys == "projection"
        self.logit_key = nn.Linear(width, width, bias=False) if projected else nn.Identity()
        # What a node's value, such as its demand left, adds to its key, its value and its logit key.
        self.node_state = nn.Linear(1, 2 * inner + width, bias=False) if problem.has_node_values else None
        self.regret_token = nn.Parameter(torch.zeros(width)) if settings.regret else None
        # Embeddings of the first and the current city while a tour has none.
        needs_placeholders = settings.first_move == "chosen" and not self.has_depot
        self.stand_ins = nn.Parameter(torch.zeros(2, width)) if needs_placeholders else None
        self.glimpse: Glimpse = part("glimpse", settings.glimpse, "glimpse", "glimpse")
        self.logit_bias: LogitBias = part("logit_bias", settings.logit_bias, "logit_bias", "logit_bias")

    def remember(self, nodes: Tensor) -> Memory:
        actions, queries, keys, values = self._project(nodes)
        return Memory(queries, keys, values, self.logit_key(actions))

    def prepare(self, nodes: Tensor, batch: Batch) -> Memory:
        memory = self.remember(nodes)
        bias = self._pair_bias(nodes, batch, memory.queries, memory.keys)
        return memory._replace(bias=bias, currents=self._currents(nodes), nodes=nodes, batch=batch)

    def fold(self, nodes: Tensor, batch: Batch) -> Memory:
        """For the fast engines, with a linear glimpse: logit keys that take the heads' outputs as they are.

        An action's pre-tanh logit is then one dot product plus its bias.
        """
        actions, queries, keys, values = self._project(nodes)
        scale = 1 / math.sqrt(self.settings.width)

        def folded(glimpses: Tensor) -> Tensor:
            """From (..., width) that meets the logit keys, to what meets the actions' embeddings."""
            projects = isinstance(self.logit_key, nn.Linear)
            return (glimpses @ self.logit_key.get_parameter("weight") if projects else glimpses) * scale

        bias, offset = self._pair_bias(nodes, batch, queries, keys), self.out.bias
        if isinstance(self.glimpse, Residual):
            rows = self._currents(nodes) if offset is None else self._currents(nodes) + offset
            if self.glimpse.load is not None:
                rows = append_row(rows, self.glimpse.load.weight.T)
            residual = pad(folded(rows) @ actions.mT, (0, 0, 0, queries.shape[1] - rows.shape[1]))
            bias = residual if bias is None else bias + residual
        elif offset is not None:
            shared = (actions @ folded(offset))[:, None]
            if bias is None:
                bias = shared
            else:  # a move adds two rows, so only a current node's takes it
                currents = nodes.shape[1] + (not self.has_depot)
                bias = bias + pad(shared.expand(-1, currents, -1), (0, 0, 0, queries.shape[1] - currents))
        return Memory(queries, keys, values, actions @ folded(self.out.weight.T).T, bias)

    def _pair_bias(self, nodes: Tensor, batch: Batch, queries: Tensor, keys: Tensor) -> Tensor | None:
        """The regret action has none, and neither has a TSP's first move."""
        if (pairs := self.logit_bias(nodes, batch)) is None:
            return None
        instances, count, _ = nodes.shape
        pairs = pairs.expand(instances, count, count)
        if self.may_stay_home:  # a liking for near nodes would put the empty tour first, and saturate there
            from_depot = torch.cat([pairs[:, :1].amin(dim=2, keepdim=True), pairs[:, :1, 1:]], dim=2)
            pairs = torch.cat([from_depot, pairs[:, 1:]], dim=1)
        return pad(pairs, (0, keys.shape[1] - count, 0, queries.shape[1] - count))

    def _currents(self, nodes: Tensor) -> Tensor:
        if self.has_depot:
            return nodes
        return append_row(
            nodes, nodes.new_zeros(nodes.shape[2]) if self.stand_ins is None else self.stand_ins[1]
        )

    def _project(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The actions' embeddings, then the queries, keys and values."""
        actions = nodes if self.regret_token is None else append_row(nodes, self.regret_token)
        queries = self._depot_queries(nodes) if self.has_depot else self._city_queries(nodes)
        return actions, queries, self.key(actions), self.value(actions)

    def _summed(self, follows: str, candidates: Tensor, nodes: Tensor) -> Tensor:
        rows = reduce(torch.add, (term.rows(candidates, nodes) for term in self.terms[follows]))
        return rows.expand(-1, candidates.shape[1], -1)

    def _depot_queries(self, nodes: Tensor) -> Tensor:
        """One row for each current node, then one for each scalar to multiply, or else one of zeros."""
        rows = self._summed("current", nodes, nodes)
        if self.terms["first"]:
            rows = rows + self._summed("first", nodes[:, :1], nodes)
        weights = self.q_last.weight[:, -self.scalars :].T if self.scalars else rows.new_zeros(rows.shape[2])
        return append_row(rows, weights)

    def _city_queries(self, nodes: Tensor) -> Tensor:
        """One row for each current city and its placeholder, then as many for the first city."""
        rows = self._summed("current", self._currents(nodes), nodes)
        if not self.terms["first"]:
            return rows
        first = nodes.new_zeros(nodes.shape[2]) if self.stand_ins is None else self.stand_ins[0]
        return torch.cat([rows, self._summed("first", append_row(nodes, first), nodes)], dim=1)

    def query_index(self, context: Context, nodes: int) -> QueryIndex:
        if self.has_depot:
            extra_row, scalars = torch.full_like(context.current, nodes), context.scalars
            if scalars is None:
                scalars = torch.zeros_like(extra_row[..., None], dtype=torch.float32)
            elif scalars.dim() == 2:  # no contract test comes before scoring, and a kernel checks no bounds
                raise InputError(LOAD_AS_SCALARS)
            return QueryIndex(context.current, extra_row, scalars, context.node_values)
        has_first = bool(self.terms["first"])
        weight = torch.full_like(context.current, has_first, dtype=torch.float32)
        return QueryIndex(
            context.current, context.first + has_first * (nodes + 1), weight[..., None], context.node_values
        )

    def situation(self, memory: Memory, index: QueryIndex) -> Situation:
        assert memory.currents is not None and memory.nodes is not None and memory.batch is not None
        if self.has_depot:
            first, scalars = torch.zeros_like(index.row), index.extra_weights if self.scalars else None
        else:
            first, scalars = index.extra_row % memory.currents.shape[1], None
        context = Context(index.row, first, scalars, index.node_values)
        return Situation(take_rows(memory.currents, index.row), context, memory.nodes, memory.batch)

    def logits(self, memory: Memory, index: QueryIndex, allowed: Tensor) -> Tensor:
        query, keys, values = (
            split_heads(rows, self.settings.heads)
            for rows in (sum_rows(memory.queries, index), memory.keys, memory.values)
        )
        if self.node_state is None:
            attended = scaled_dot_product_attention(query, keys, values, attn_mask=allowed[:, None])
        else:
            assert index.node_values is not None
            amounts = pad(index.node_values, (0, 1)) if self.settings.regret else index.node_values
            inner = memory.keys.shape[2]
            on_key, on_value, on_logit_key = self.node_state.weight[:, 0].tensor_split([inner, 2 * inner])
            attended = _attend_with_state(query, keys, values, allowed, amounts, on_key, on_value)
        glimpse = self.out(attended.transpose(1, 2).flatten(2))
        if type(self.glimpse) is not Glimpse:
            glimpse = self.glimpse(glimpse, self.situation(memory, index))
        scores = glimpse @ memory.logit_keys.mT
        if self.node_state is not None:
            scores = torch.addcmul(scores, amounts, glimpse @ on_logit_key[:, None])
        scores = scores / math.sqrt(self.settings.width)
        if memory.bias is not None:
            scores = scores + sum_rows(memory.bias, index)
        return torch.where(allowed, self.settings.logit_clip * scores.tanh(), -math.inf)


def _attend_with_state(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    allowed: Tensor,
    amounts: Tensor,
    on_key: Tensor,
    on_value: Tensor,
) -> Tensor:
    """Attention in which action j has the key k_j + r_j on_key and the value v_j + r_j on_value.

    The amounts r are (instance, trajectory, action). Both terms are of rank one, so no trajectory needs keys
    of its own: score_j += r_j (q . on_key), and output += (sum_j a_j r_j) on_value.
    """
    heads, amounts = query.shape[1], amounts[:, None]
    query = query / math.sqrt(query.shape[3])
    along_key = (query * on_key.view(heads, 1, -1)).sum(dim=3, keepdim=True)
    scores = (
        (query @ keys.mT).addcmul_(amounts, along_key).add_(torch.where(allowed, 0.0, -math.inf)[:, None])
    )
    weights = scores.softmax(dim=3)
    return torch.addcmul(
        weights @ values, (weights * amounts).sum(dim=3, keepdim=True), on_value.view(heads, 1, -1)
    )


def append_row(rows: Tensor, row: Tensor) -> Tensor:
    """One (channel,) row, or several, after each instance's."""
    return torch.cat([rows, row.expand(len(rows), len(row) if row.dim() == 2 else 1, -1)], dim=1)


def sum_rows(table: Tensor, index: QueryIndex) -> Tensor:
    """(instance, trajectory, channel): the rows of the queries or the bias that each move is made of."""
    total = take_rows(table, index.row)
    for scalar, weight in enumerate(index.extra_weights.split(1, dim=-1)):
        total = total + weight * take_rows(table, index.extra_row + scalar)
    return total
