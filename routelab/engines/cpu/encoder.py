"""An encoder layer on the kernels."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from routelab.engines.cpu.attention_kernels import attend, attend_backward
from routelab.engines.cpu.dense import dense
from routelab.engines.cpu.feed_forward import feed_forward
from routelab.engines.cpu.lanes import divided_in_lanes, groups_of, in_vectors, repeated_in_lanes
from routelab.engines.cpu.norm_kernels import add_and_normalise, normalise_backward
from routelab.engines.cpu.products import TILE_WIDTH
from routelab.engines.cpu.vectors import LANES, LOG2_E
from routelab.engines.fusing import is_stock, is_stock_attention, is_stock_embedding, is_stock_layer
from routelab.policy.encoder import Attention, Encoder, InstanceNorm, PrenormLayer, scaled_distances


def score_scale(head_width: int) -> float:
    """Attention's usual scale, for a softmax in powers of two."""
    return LOG2_E / math.sqrt(head_width)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, distances: Tensor, slopes: Tensor, channels: int) -> Tensor:
        instances, nodes, _, lanes = projected.shape
        kept = instances if ctx.needs_input_grad[0] else 0
        attention = projected.new_empty(kept, len(slopes), nodes, nodes, lanes)
        mixed = projected.new_empty(instances, nodes, channels, lanes)
        attend(projected, distances, slopes, attention, mixed)
        ctx.save_for_backward(projected, distances, attention, mixed)
        return mixed

    @staticmethod
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor | None, ...]:
        projected, _, attention, _ = ctx.saved_tensors
        d_projected, d_slopes = torch.empty_like(projected), projected.new_zeros(*attention.shape[:2], LANES)
        attend_backward(*ctx.saved_tensors, d_mixed.contiguous(), d_projected, d_slopes)
        return d_projected, None, d_slopes.sum(dim=0), None


class _AddAndNormalise(torch.autograd.Function):
    """Overwrites `update`, a linear layer's output that nothing else reads."""

    @staticmethod
    def forward(ctx: Any, update: Tensor, nodes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        scale, out = nodes.new_empty(len(nodes), len(weight)), torch.empty_like(nodes)
        add_and_normalise(*in_vectors(update, nodes, weight, bias, scale, out))
        ctx.save_for_backward(update, scale, weight)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        normal, scale, weight = ctx.saved_tensors
        d_sum, d_affine = torch.empty_like(normal), normal.new_empty(len(normal), 2, len(weight))
        normalise_backward(*in_vectors(normal, scale, weight, d_out.contiguous(), d_sum, d_affine))
        return d_sum, d_sum, *d_affine.sum(dim=0)


def _attention(
    attention: Attention, features: Tensor, inputs: Tensor, embedding: Tensor | None = None
) -> Tensor:
    """Without the last map's bias. The nodes are `inputs`, or else inputs @ embedding."""
    heads = attention.heads
    # Reordering weights is cheaper than reordering outputs.
    query, key, value = (
        part.weight.T if embedding is None else embedding @ part.weight.T
        for part in (attention.query, attention.key, attention.value)
    )
    query, value = query * score_scale(query.shape[1] // heads), divided_in_lanes(value, heads)
    parts = [repeated_in_lanes(query, heads), repeated_in_lanes(key, heads), value]
    projected = dense(inputs.flatten(0, 1), torch.cat(parts, dim=1).flatten(1).T).float()
    distances, slopes = torch.empty(0, 0, 0), torch.empty(groups_of(heads), LANES)
    if attention.locality is not None:
        distances = scaled_distances(features)
        slopes = repeated_in_lanes(attention.locality.slopes() * LOG2_E, heads)[::TILE_WIDTH].contiguous()
    mixed = _Attend.apply(projected.view(*inputs.shape[:2], -1, LANES), distances, slopes, value.shape[1])
    return dense(mixed.flatten(2).flatten(0, 1), divided_in_lanes(attention.out.weight, heads).flatten(1))


def _residual(norm: nn.Module, nodes: Tensor, update: Tensor, bias: Tensor | None) -> Tensor:
    """norm(nodes + update + bias). Overwrites `update`."""
    normalised: Tensor
    if is_stock(norm, InstanceNorm) and nodes.shape[2] % LANES == 0:  # it would take a bias away again
        normalised = _AddAndNormalise.apply(update.float().view_as(nodes), nodes, norm.weight, norm.bias)
    else:
        total = update.float().add_(nodes.flatten(0, 1))
        normalised = norm((total if bias is None else total.add_(bias)).view_as(nodes))
    return normalised


def _fused_attend(attention: Attention, nodes: Tensor, features: Tensor) -> Tensor:
    update = _attention(attention, features, nodes).view_as(nodes)
    return update if attention.out.bias is None else update + attention.out.bias


def encode_layer(encoder: Encoder, features: Tensor, depth: int, nodes: Tensor) -> Tensor:
    layer: Any = encoder.layers[depth]
    if is_stock(layer, PrenormLayer) and is_stock_attention(layer.attention):
        encoded: Tensor = layer(nodes, features, _fused_attend)
    elif is_stock_layer(layer) and is_stock_attention(layer.attention):
        # The first layer's nodes are a linear map of a few features, and so are its projections.
        is_thin = depth == 0 and is_stock_embedding(encoder.embedding)
        update = _attention(
            layer.attention, features, *(encoder.embedding.factors(features) if is_thin else [nodes])
        )
        nodes = _residual(layer.attention_norm, nodes, update, layer.attention.out.bias)
        update = feed_forward(layer.expand, layer.contract, nodes.flatten(0, 1))
        encoded = _residual(layer.feed_forward_norm, nodes, update, layer.contract.bias)
    else:
        encoded = layer(nodes, features)
    return encoded
