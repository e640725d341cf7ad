"""Folds the decoder into per-instance tables, and runs the two passes over them."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from triton import cdiv

from routelab.engines.base import RolloutPlan
from routelab.engines.cuda import gradient_pass, launching, sampling_pass
from routelab.engines.cuda.products import in_parts, stored_type
from routelab.engines.cuda.tiles import WORD_BITS, packed
from routelab.engines.fusing import can_fold_glimpse
from routelab.engines.split_glimpse import SplitGlimpse, logit_keys
from routelab.policy.decoder import Decoder, Memory, QueryIndex
from routelab.problems.base import Batch

# A record is left out of the gradient pass if it counts for less than the rounding of an average one.
NEGLIGIBLE = {1: 2**-8, 2: 2**-16}  # by the operands' parts
SELECTION_ROWS = 1024


class Tables(NamedTuple):
    """Channels are (head, channel), with each head padded to a power of two."""

    queries: Tensor  # (instance, row, channel), scaled so that scores are in powers of two
    keys: Tensor  # (instance, action, channel)
    values: Tensor
    logit_keys: Tensor  # likewise once the glimpse is folded in, else as wide as the glimpse
    bias: Tensor  # (instance, row or 1, action)


class View(NamedTuple):
    """What the kernels see of a state: a QueryIndex and the packed allowed actions."""

    row: Tensor
    extra_row: Tensor
    scalars: Tensor
    mask: Tensor


def _padded_heads(channels: Tensor, heads: int) -> Tensor:
    by_head = channels.unflatten(-1, (heads, -1))
    spare = launching.padded(by_head.shape[-1]) - by_head.shape[-1]
    return (pad(by_head, (0, spare)).flatten(-2) if spare else channels).contiguous()


def _tables(decoder: Decoder, memory: Memory, *, folded: bool) -> Tables:
    heads, head_width = decoder.settings.heads, decoder.settings.head_width
    queries = memory.queries * (math.log2(math.e) / math.sqrt(head_width))
    attention = (_padded_heads(part, heads) for part in (queries, memory.keys, memory.values))
    keys = _padded_heads(memory.logit_keys, heads) if folded else logit_keys(decoder, memory)
    bias = keys.new_zeros(len(keys), 1, keys.shape[1]) if memory.bias is None else memory.bias.contiguous()
    return Tables(*attention, keys, bias)  # type: ignore[call-arg]


class CudaMoves:
    def __init__(self, decoder: Decoder, nodes: Tensor, batch: Batch, plan: RolloutPlan, parts: int) -> None:
        folded = can_fold_glimpse(decoder.glimpse)
        memory = decoder.fold(nodes, batch) if folded else decoder.prepare(nodes, batch)
        self.plan, self.tables = plan, _tables(decoder, memory, folded=folded)
        self.dead_end = nodes.new_zeros((), dtype=torch.int32)
        self.made = nodes.new_zeros((), dtype=torch.int32)
        instances, actions, channels = self.tables.keys.shape
        heads, words = decoder.settings.heads, cdiv(actions, WORD_BITS)
        # Without a gradient pass to come, each move overwrites the records of the last.
        slots = self.plan.max_moves if torch.is_grad_enabled() else 1

        def records(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return nodes.new_empty((instances, slots, plan.trajectories, *shape), dtype=dtype)

        # Everything that the kernels take, under their parameters' names.
        self.known: dict[str, Any] = {
            **{name: table.detach() for name, table in self.tables._asdict().items()},
            "key_parts": in_parts(self.tables.keys.detach(), parts),
            "value_parts": in_parts(self.tables.values.detach(), parts),
            "logit_key_parts": in_parts(self.tables.logit_keys.detach(), parts),
            "rows": records(dtype=torch.int32),
            "extra_rows": records(dtype=torch.int32),
            "masks": records(words, dtype=torch.int32),
            "glimpses": records(channels, dtype=stored_type(parts)),
            "score_norms": records(heads),  # the logarithm of each softmax's sum
            "logits": records(words * WORD_BITS),
            "logit_norms": records(),
            "chosen": records().zero_(),
            "taken": nodes.new_zeros((instances, self.plan.max_moves, plan.trajectories), dtype=torch.int32),
            "made": self.made,
            "dead_end": self.dead_end,
            "moves": self.plan.max_moves,
            "slots": slots,
            "trajectories": plan.trajectories,
            "query_rows": self.tables.queries.shape[1],
            "actions": actions,
            "choices": plan.choices,
            "words": words,
            "sharpness": decoder.settings.logit_clip / plan.temperature,
            "BIAS_ROWS": self.tables.bias.shape[1] > 1,
            "HEADS": heads,
            "HEAD": channels // heads,
            "CHANNELS": channels,
            "PARTS": parts,
        }
        # What the kernels after the attention take in its place.
        self.after_attention: dict[str, Any] = {}
        self.glimpse: SplitGlimpse | None = None
        if not folded:
            width = self.tables.logit_keys.shape[2]
            glimpses = records(width, dtype=stored_type(parts))
            self.after_attention = {"glimpses": glimpses, "HEADS": 1, "HEAD": width, "CHANNELS": width}
            out_weight = _padded_heads(decoder.out.weight, heads)
            gradients = partial(_from_glimpses, self.known)
            self.glimpse = SplitGlimpse(decoder, memory, out_weight, self.tables[:3], gradients)

    def choose_ahead(self, view: View, draws: Tensor | None, ahead: int) -> Tensor:
        """Makes move `made + ahead`, given (move, instance, trajectory) draws. The caller advances `made`."""
        if "SCALARS" not in self.known:
            scalars = view.scalars.shape[2]
            weights = view.scalars.new_empty((*self.known["rows"].shape, scalars))
            self.known |= {"SCALARS": scalars, "extra_weights": weights}
        action = torch.empty_like(view.row, memory_format=torch.contiguous_format)
        known = self.known | {name: field.contiguous() for name, field in view._asdict().items()}
        known |= {"ahead": ahead, "out": action, "GREEDY": draws is None}
        known |= {"draws": draws, "draw_stride": 0 if draws is None else draws.stride(0)}
        self._sample(sampling_pass.attend, known, known["HEADS"] + 1)
        if self.glimpse:
            slot = int(self.made) % known["slots"]
            glimpse = self.glimpse(
                known["glimpses"][:, slot].to(torch.float32, copy=True), QueryIndex(*view[:3])
            )
            self.after_attention["glimpses"][:, slot] = glimpse
        self._sample(sampling_pass.choose, known | self.after_attention, 1)
        return action

    def _sample(self, kernel: Any, known: dict[str, Any], programs: int) -> None:
        tiles = launching.tile_sizes(kernel, self.plan.trajectories, known["actions"], known)
        grid = (len(known["out"]), cdiv(self.plan.trajectories, tiles["ROWS"]), programs)
        launching.launch(kernel, grid, known | tiles)

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        if self.made == self.plan.max_moves:
            raise IndexError("a rollout went past its problem's max_moves")
        draws = None if draw is None else draw.contiguous().expand(2, -1, -1)  # a stride of 0
        action = self.choose_ahead(View(*index[:3], packed(allowed)), draws, 0)
        self.made += 1
        return action

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        self.choose_ahead(View(*index[:3], packed(allowed)), None, 0)
        slot = (self.made % self.known["slots"]).view(1)
        logits, norms = (self.known[name].index_select(1, slot)[:, 0] for name in ("logits", "logit_norms"))
        log_probabilities: Tensor = logits[..., : self.plan.choices] - norms[..., None]
        return log_probabilities

    def actions(self, count: int) -> Tensor:
        """(instance, trajectory, move). Past the moves made, a trajectory stands still."""
        move = torch.arange(count, device=self.made.device).minimum(self.made - 1)
        taken: Tensor = self.known["taken"].index_select(1, move).mT
        return taken.to(torch.int64, memory_format=torch.contiguous_format)

    def chosen_log_probabilities(self) -> Tensor:
        """Has `max_moves` moves, with 0 past those made."""
        inputs = (*self.tables[3:], *(self.glimpse.glimpses if self.glimpse else self.tables[:3]))
        chosen: Tensor = _GradientPass.apply(self.known | self.after_attention, bool(self.glimpse), *inputs)
        return chosen.mT


def _selection(sizes: Tensor, known: dict[str, Any]) -> dict[str, Tensor]:
    """The records that matter, from the size of each one's gradient."""
    selection = {"selected": torch.empty_like(known["rows"]), "counts": known["made"].new_zeros(len(sizes))}
    given = {"sizes": sizes, "negligible": NEGLIGIBLE[known["PARTS"]], "ROWS": SELECTION_ROWS}
    grid = (len(sizes), cdiv(sizes[0].numel(), SELECTION_ROWS))
    launching.launch(gradient_pass.select_records, grid, known | selection | given)
    return selection


def _tile_sizes(kernel: Any, known: dict[str, Any]) -> dict[str, int]:
    return launching.tile_sizes(kernel, known["chosen"][0].numel(), known["actions"], known)


def _gradients(kernel: Any, names: tuple[str, ...], known: dict[str, Any]) -> list[Tensor]:
    """Those of the named tables, from a kernel of the gradient pass."""
    gradients = {f"d_{name}": torch.zeros_like(known[name]) for name in names}
    instances, records, tiles = len(known["chosen"]), known["chosen"][0].numel(), _tile_sizes(kernel, known)
    spans = known["CHANNELS"] // tiles["SPAN"] if "SPAN" in kernel.arg_names else known["HEADS"]
    per_turn = spans * cdiv(known["actions"], tiles["TILE"])
    turns = min(cdiv(tiles["programs"], instances * per_turn), cdiv(records, 4 * tiles["ROWS"]))
    launching.launch(kernel, (instances, turns, per_turn), known | gradients | tiles)
    return list(gradients.values())


def _attention_gradients(known: dict[str, Any]) -> list[Tensor]:
    return _gradients(gradient_pass.attention_gradients, Tables._fields[:3], known)


def _from_glimpses(known: dict[str, Any], d_attended: list[Tensor]) -> list[Tensor]:
    d_glimpses = torch.zeros_like(known["glimpses"])
    d_glimpses[:, : len(d_attended)] = torch.stack(d_attended, dim=1)
    sizes = torch.linalg.vector_norm(d_glimpses, 1, dim=3, dtype=torch.float32)
    return _attention_gradients(known | {"d_glimpses": d_glimpses} | _selection(sizes, known))


class _GradientPass(torch.autograd.Function):
    """Connects the log-probabilities to the tables, and to any glimpses that the choices read."""

    @staticmethod
    def forward(ctx: Any, known: dict[str, Any], reads_glimpses: bool, *inputs: Tensor) -> Tensor:
        ctx.known, ctx.glimpses = known, len(inputs) - 2 if reads_glimpses else 0
        chosen: Tensor = known["chosen"].clone()
        return chosen

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        known, kernel = ctx.known | {"weights": weights.contiguous()}, gradient_pass.pointer_gradients
        del ctx.known  # frees the records before the encoder's backward pass
        # Autograd reads the derivatives of all split glimpses, also of those that are left out.
        is_stored = _tile_sizes(kernel, known)["ONE_TILE"] and not ctx.glimpses
        d_glimpses = known["d_glimpses"] = launching.tile_sums(known["glimpses"], bool(is_stored))
        # A likely move's log-probability is about minus the others' probability.
        known |= _selection(known["weights"] * known["chosen"], known)
        gradients = _gradients(kernel, Tables._fields[3:], known)
        rest = d_glimpses.unbind(1)[: ctx.glimpses] if ctx.glimpses else _attention_gradients(known)
        return None, None, *gradients, *rest
