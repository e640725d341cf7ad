"""A residual connection and an instance norm in one kernel, in place of some thirty small ones."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from routelab.engines.cuda import launching
from routelab.policy.encoder import NORM_EPSILON

EPSILON = tl.constexpr(NORM_EPSILON)
TILE_NUMBERS = 4096


@triton.jit
def _tile(count: tensor, width: tensor, NODES: tl.constexpr, SPAN: tl.constexpr) -> tensor:
    """All nodes of one instance, in a span of channels."""
    node, channel = tl.arange(0, NODES)[:, None], tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    place = (tl.program_id(0).to(tl.int64) * count + node) * width + channel[None, :]
    return channel, place, (node < count) & (channel[None, :] < width)


@triton.jit(do_not_specialize=["count"])
def add_and_normalise(
    nodes: tensor, update: tensor, weight: tensor, bias: tensor, normals: tensor, scales: tensor, out: tensor,
    count: tensor, width: tensor, NODES: tl.constexpr, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    channel, place, real = _tile(count, width, NODES, SPAN)
    total = tl.load(nodes + place, real, 0.0) + tl.load(update + place, real, 0.0)
    centred = tl.where(real, total - (tl.sum(total, 0) / count)[None, :], 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / count + EPSILON)
    normal, exists = centred * scale[None, :], channel < width
    gain, shift = tl.load(weight + channel, exists, 0.0), tl.load(bias + channel, exists, 0.0)
    tl.store(normals + place, normal, real)
    tl.store(scales + tl.program_id(0) * width + channel, scale * gain, exists)
    tl.store(out + place, normal * gain[None, :] + shift[None, :], real)


@triton.jit(do_not_specialize=["count"])
def norm_gradients(
    normals: tensor, scales: tensor, d_out: tensor, d_total: tensor, d_affine: tensor,
    count: tensor, width: tensor, NODES: tl.constexpr, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    channel, place, real = _tile(count, width, NODES, SPAN)
    normal, gradient = tl.load(normals + place, real, 0.0), tl.load(d_out + place, real, 0.0)
    d_gain, d_shift, exists = tl.sum(gradient * normal, 0), tl.sum(gradient, 0), channel < width
    scale = tl.load(scales + tl.program_id(0) * width + channel, exists, 0.0)
    gradient -= (d_shift[None, :] + normal * d_gain[None, :]) / count
    tl.store(d_total + place, scale[None, :] * gradient, real)
    tl.store(d_affine + 2 * tl.program_id(0) * width + channel, d_gain, exists)
    tl.store(d_affine + (2 * tl.program_id(0) + 1) * width + channel, d_shift, exists)


def _launch(kernel: Any, **tensors: Tensor) -> None:
    instances, count, width = tensors["normals"].shape
    nodes = launching.padded(count)
    span = min(32, max(1, TILE_NUMBERS // nodes))
    known = {name: tensor.contiguous() for name, tensor in tensors.items()}
    sizes = {"count": count, "width": width, "NODES": nodes, "SPAN": span}
    launching.launch(kernel, (instances, triton.cdiv(width, span)), known | sizes)


class AddAndNormalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, nodes: Tensor, update: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        normals, out = nodes.new_empty(nodes.shape), nodes.new_empty(nodes.shape)
        scales = nodes.new_empty(len(nodes), len(weight))
        inputs = {"nodes": nodes, "update": update, "weight": weight, "bias": bias}
        _launch(add_and_normalise, **inputs, normals=normals, scales=scales, out=out)
        ctx.save_for_backward(normals, scales)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        normals, scales = ctx.saved_tensors
        d_total, d_affine = torch.empty_like(normals), scales.new_empty(len(scales), 2, scales.shape[1])
        _launch(
            norm_gradients, normals=normals, scales=scales, d_out=d_out, d_total=d_total, d_affine=d_affine
        )
        return d_total, d_total, *d_affine.sum(dim=0)
