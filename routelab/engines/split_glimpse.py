"""A glimpse that does not fold. Each move then leaves the kernels between its attention and its choice.

Autograd follows the glimpse move by move. The attention's gradient is still one pass over all moves: every
move's attention hangs on one token, whose backward pass therefore runs after all of theirs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from routelab.engines.fusing import are_stock_linear, is_stock
from routelab.policy.decoder import Decoder, Memory, QueryIndex
from routelab.policy.glimpses import Mlp, Residual

CHANNEL_MULTIPLE = 16  # which the kernels of both engines take

# From the derivatives by each move's attention, (instance, trajectory, channel), to those by the tables.
AttentionGradients = Callable[[list[Tensor]], Sequence[Tensor]]
# Two linear layers with a ReLU between them, on (row, width), without the second one's bias.
FeedForward = Callable[[nn.Linear, nn.Linear, Tensor], Tensor]


class _Token(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: AttentionGradients, d_attended: list[Tensor], *tables: Tensor) -> Tensor:
        ctx.gradients, ctx.d_attended = gradients, d_attended
        return tables[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, d_token: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients(ctx.d_attended)


class _Attended(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, attended: Tensor, d_attended: list[Tensor]) -> Tensor:
        ctx.d_attended, ctx.move = d_attended, len(d_attended)
        d_attended.append(token.detach().expand_as(attended))  # zeros, in case the glimpse ignores it
        return attended.view_as(attended)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ctx.d_attended[ctx.move] = gradient
        return gradient.new_zeros(()), None, None


def logit_keys(decoder: Decoder, memory: Memory) -> Tensor:
    """(instance, action, channel), for the glimpses that a SplitGlimpse returns."""
    return _padded(memory.logit_keys / math.sqrt(decoder.settings.width))


def _padded(channels: Tensor) -> Tensor:
    spare = -channels.shape[2] % CHANNEL_MULTIPLE
    return pad(channels, (0, spare)) if spare else channels.contiguous()


class SplitGlimpse:
    def __init__(
        self,
        decoder: Decoder,
        memory: Memory,
        out_weight: Tensor,
        tables: Sequence[Tensor],
        gradients: AttentionGradients,
        feed_forward: FeedForward | None = None,
    ) -> None:
        """`out_weight` is the decoder's output matrix, for the kernels' order of channels."""
        self.decoder, self.memory, self.out_weight = decoder, memory, out_weight
        is_mlp = is_stock(decoder.glimpse, Mlp)
        is_mlp = is_mlp and are_stock_linear(decoder.glimpse.expand, decoder.glimpse.contract, bias=True)
        self.feed_forward = feed_forward if is_mlp else None
        self.glimpses: list[Tensor] = []  # of each move, with autograd on
        self._d_attended: list[Tensor] = []
        self._token = _Token.apply(gradients, self._d_attended, *tables)  # type: ignore[no-untyped-call]

    def __call__(self, attended: Tensor, index: QueryIndex, has_choice: Tensor | None = None) -> Tensor:
        """The glimpse of a move, from the kernels' attention. Only those with a choice need be right."""
        if torch.is_grad_enabled():
            attended = _Attended.apply(self._token, attended, self._d_attended)  # type: ignore[no-untyped-call]
        part, situation = self.decoder.glimpse, self.decoder.situation(self.memory, index)
        glimpse = linear(attended, self.out_weight, self.decoder.out.bias)
        if self.feed_forward and isinstance(part, Mlp) and has_choice is not None:
            rows = Residual.forward(part, glimpse, situation).flatten(0, 1)
            if len(chosen := has_choice.flatten().nonzero()[:, 0]):
                update = self.feed_forward(part.expand, part.contract, rows.index_select(0, chosen))
                rows = rows.index_add_(0, chosen, update.add_(part.contract.bias))
            glimpse = rows.view_as(glimpse)
        else:
            glimpse = part(glimpse, situation)
        glimpse = _padded(glimpse)
        if torch.is_grad_enabled():
            self.glimpses.append(glimpse)
        return glimpse.detach()
