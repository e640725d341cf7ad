"""Folds the decoder into per-instance tables, and runs the two passes over them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from triton import cdiv

from routelab.engines.base import Job
from routelab.engines.cuda import gradient_pass, launching, sampling_pass
from routelab.engines.cuda.tiles import WORD_BITS, packed
from routelab.policy.decoder import Decoder, QueryIndex

BLOCK = 8  # moves between two looks at whether all tours have ended


class Tables(NamedTuple):
    """Channels are (head, channel), with each head padded to a power of two."""

    queries: Tensor  # (instance, row, channel), scaled so that scores are in powers of two
    keys: Tensor  # (instance, action, channel)
    values: Tensor
    logit_keys: Tensor  # likewise: the decoder's output matrix is folded in
    bias: Tensor  # (instance, action)


class View(NamedTuple):
    """What the kernels see of a state: a QueryIndex and the packed allowed actions."""

    row: Tensor
    extra_row: Tensor
    extra_weight: Tensor
    mask: Tensor


def _fold(decoder: Decoder, nodes: Tensor) -> Tables:
    settings, (memory, bias) = decoder.settings, decoder.fold(nodes)
    spare = launching.padded(settings.head_width) - settings.head_width
    queries = memory.queries * (math.log2(math.e) / math.sqrt(settings.head_width))
    parts = [queries, memory.keys, memory.values, memory.logit_keys]
    if spare:
        parts = [pad(part.unflatten(2, (settings.heads, -1)), (0, spare)).flatten(2) for part in parts]
    return Tables(*(part.contiguous() for part in (*parts, bias)))


class CudaMoves:
    def __init__(self, decoder: Decoder, nodes: Tensor, job: Job, precision: str) -> None:
        self.job, self.tables = job, _fold(decoder, nodes)
        self.capacity = cdiv(job.max_moves, BLOCK) * BLOCK
        self.made = nodes.new_zeros((), dtype=torch.int32)
        instances, actions, channels = self.tables.keys.shape
        heads, words = decoder.settings.heads, cdiv(actions, WORD_BITS)
        # Without a gradient pass to come, each move overwrites the records of the last.
        slots = self.capacity if torch.is_grad_enabled() else 1

        def records(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return nodes.new_empty((instances, slots, job.trajectories, *shape), dtype=dtype)

        # Everything that the kernels take, under their parameters' names.
        self.known: dict[str, Any] = {
            **{name: table.detach() for name, table in self.tables._asdict().items()},
            "rows": records(dtype=torch.int32),
            "extra_rows": records(dtype=torch.int32),
            "extra_weights": records(),
            "masks": records(words, dtype=torch.int32),
            "glimpses": records(channels),
            "score_norms": records(heads),  # the logarithm of each softmax's sum
            "logits": records(words * WORD_BITS),
            "logit_norms": records(),
            "chosen": records().zero_(),
            "taken": nodes.new_zeros((instances, self.capacity, job.trajectories), dtype=torch.int32),
            "made": self.made,
            "moves": self.capacity,
            "slots": slots,
            "trajectories": job.trajectories,
            "query_rows": self.tables.queries.shape[1],
            "actions": actions,
            "choices": job.choices,
            "words": words,
            "sharpness": decoder.settings.logit_clip / job.temperature,
            "HEADS": heads,
            "HEAD": channels // heads,
            "CHANNELS": channels,
            "DOT": launching.DOTS[precision],
        }

    def choose_ahead(self, view: View, draws: Tensor | None, ahead: int) -> Tensor:
        """Makes move `made + ahead`, given (move, instance, trajectory) draws. The caller advances `made`."""
        action = torch.empty_like(view.row, memory_format=torch.contiguous_format)
        known = self.known | {name: field.contiguous() for name, field in view._asdict().items()}
        known |= {"ahead": ahead, "out": action, "GREEDY": draws is None}
        known |= {"draws": draws, "draw_stride": 0 if draws is None else draws.stride(0)}
        for kernel, heads in ((sampling_pass.attend, known["HEADS"]), (sampling_pass.choose, 1)):
            tiles = _tile_sizes(kernel, self.job.trajectories, known)
            grid = (len(action), cdiv(self.job.trajectories, tiles["ROWS"]), heads)
            launching.launch(kernel, grid, known | tiles)
        return action

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        if self.made == self.capacity:
            raise IndexError("a rollout went past its problem's max_moves")
        draws = None if draw is None else draw.contiguous().expand(2, -1, -1)  # a stride of 0
        action = self.choose_ahead(View(*index, packed(allowed)), draws, 0)
        self.made += 1
        return action

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        self.choose_ahead(View(*index, packed(allowed)), None, 0)
        slot = (self.made % self.known["slots"]).view(1)
        logits, norms = (self.known[name].index_select(1, slot)[:, 0] for name in ("logits", "logit_norms"))
        log_probabilities: Tensor = logits[..., : self.job.choices] - norms[..., None]
        return log_probabilities

    def actions(self, count: int) -> Tensor:
        """(instance, trajectory, move). Past the moves made, a trajectory stands still."""
        move = torch.arange(count, device=self.made.device).minimum(self.made - 1)
        taken: Tensor = self.known["taken"].index_select(1, move).mT
        return taken.to(torch.int64, memory_format=torch.contiguous_format)

    def chosen_log_probabilities(self) -> Tensor:
        """Has `capacity` moves, with 0 past those made."""
        chosen: Tensor = _GradientPass.apply(self.known, *self.tables)
        return chosen.mT


def _tile_sizes(kernel: Any, rows: int, known: dict[str, Any]) -> dict[str, int]:
    return launching.tile_sizes(kernel, rows, known["actions"], known["HEADS"], known["HEAD"])


class _GradientPass(torch.autograd.Function):
    """Connects the log-probabilities of the sampling pass to the tables."""

    @staticmethod
    def forward(ctx: Any, known: dict[str, Any], *tables: Tensor) -> Tensor:
        ctx.known = known
        chosen: Tensor = known["chosen"].clone()
        return chosen

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        gradients = {f"d_{name}": torch.zeros_like(ctx.known[name]) for name in Tables._fields}
        known = ctx.known | gradients | {"weights": weights.contiguous()}
        known["d_glimpses"] = torch.empty_like(known["glimpses"])
        del ctx.known  # frees the records before the encoder's backward pass
        instances, records = len(weights), weights[0].numel()
        for kernel in (
            gradient_pass.glimpse_gradients,
            gradient_pass.logit_key_gradients,
            gradient_pass.attention_gradients,
        ):
            tiles = _tile_sizes(kernel, records, known)
            parts = known["CHANNELS"] // tiles["SPAN"] if "SPAN" in kernel.arg_names else known["HEADS"]
            if kernel is not gradient_pass.glimpse_gradients:  # which loops over the actions
                parts *= cdiv(known["actions"], tiles["TILE"])
            turns = min(cdiv(launching.PROGRAMS, instances * parts), cdiv(records, 8 * tiles["ROWS"]))
            launching.launch(kernel, (instances, turns, parts), known | tiles)
        return None, *gradients.values()
