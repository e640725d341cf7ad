"""An encoder's layers on the kernels."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from routelab.engines.cpu.attention_kernels import attend, attend_backward
from routelab.engines.cpu.feed_forward import feed_forward
from routelab.engines.cpu.lanes import attention_order, groups_of, head_order, in_vectors, rows_in_order
from routelab.engines.cpu.norm_kernels import add_and_normalise, normalise_backward
from routelab.engines.cpu.vectors import LANES, LOG2_E
from routelab.engines.fusing import is_stock, is_stock_attention, is_stock_embedding, is_stock_layer
from routelab.policy.encoder import Attention, Encoder, InstanceNorm, PrenormLayer, scaled_distances

_NO_DISTANCES = np.empty((0, 0, 0), np.float32)


def score_scale(head_width: int) -> float:
    """Attention's usual scale, for a softmax in powers of two."""
    return LOG2_E / math.sqrt(head_width)


class _Attend(torch.autograd.Function):
    """From (instance * node, channel * lane) queries, keys and values, side by side."""

    @staticmethod
    def forward(
        ctx: Any, projected: Tensor, nodes: int, channels: int, distances: Any, slopes: Tensor
    ) -> Tensor:
        kept = len(projected) // nodes if any(ctx.needs_input_grad) else 0
        attention = projected.new_empty(kept, len(slopes), nodes, nodes, LANES)
        mixed = projected.new_empty(len(projected), channels)
        inputs, out = _by_instance(nodes, projected, mixed)
        attend(inputs, distances, slopes, attention, out)
        ctx.save_for_backward(projected, attention, mixed)
        ctx.distances = distances
        return mixed

    @staticmethod
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor | None, ...]:
        projected, attention, mixed = ctx.saved_tensors
        d_projected, d_slopes = torch.empty_like(projected), projected.new_zeros(*attention.shape[:2], LANES)
        inputs, *rest = _by_instance(attention.shape[2], projected, mixed, d_mixed.contiguous(), d_projected)
        attend_backward(inputs, ctx.distances, attention, *rest, d_slopes)
        return d_projected, None, None, None, d_slopes.sum(dim=0)


class _AddAndNormalise(torch.autograd.Function):
    """Overwrites `update`, a linear layer's output that nothing else reads."""

    @staticmethod
    def forward(ctx: Any, update: Tensor, rows: Tensor, nodes: int, weight: Tensor, bias: Tensor) -> Tensor:
        scale, out = rows.new_empty(len(rows) // nodes, len(weight)), torch.empty_like(rows)
        inputs = _by_instance(nodes, update, rows)
        add_and_normalise(*inputs, *in_vectors(weight, bias, scale), *_by_instance(nodes, out))
        ctx.save_for_backward(update, scale, weight)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        normal, scale, weight = ctx.saved_tensors
        d_sum, d_affine = torch.empty_like(normal), normal.new_empty(len(scale), 2, len(weight))
        inputs, *gradients = _by_instance(len(normal) // len(scale), normal, d_out.contiguous(), d_sum)
        normalise_backward(inputs, *in_vectors(scale, weight), *gradients, *in_vectors(d_affine))
        return d_sum, d_sum, None, *d_affine.sum(dim=0)


def _by_instance(nodes: int, *rows: Tensor) -> list[Any]:
    return [array.reshape(-1, nodes, *array.shape[1:]) for array in in_vectors(*rows)]


class FusedLayers:
    """Runs an encoder's layers on one batch. Nodes are (instance * node, width) rows within a layer."""

    def __init__(self, encoder: Encoder, features: Tensor) -> None:
        self.encoder, self.features, self.nodes = encoder, features, features.shape[1]

    @cached_property
    def distances(self) -> Any:
        return scaled_distances(self.features).numpy(force=True)

    def __call__(self, depth: int, nodes: Tensor) -> Tensor:
        layer: Any = self.encoder.layers[depth]
        if is_stock_layer(layer) and is_stock_attention(attention := layer.attention, query_bias=None):
            rows = nodes.flatten(0, 1)
            # The first layer's nodes are a linear map of a few features, and so are its projections.
            if depth == 0 and is_stock_embedding(self.encoder.embedding):
                inputs, embedding = self.encoder.embedding.factors(self.features)
                update = self._attention(attention, inputs.flatten(0, 1), embedding)
            else:
                update = self._attention(attention, rows)
            rows = self._residual(layer.attention_norm, rows, update, attention.out.bias)
            update = feed_forward(layer.expand, layer.contract, rows)
            return self._residual(layer.feed_forward_norm, rows, update, layer.contract.bias).view_as(nodes)
        fused = (
            [self._attend]
            if is_stock(layer, PrenormLayer) and is_stock_attention(layer.attention, query_bias=None)
            else []
        )
        encoded: Tensor = layer(nodes, self.features, *fused)
        return encoded

    def _attention(self, attention: Attention, rows: Tensor, embedding: Tensor | None = None) -> Tensor:
        """Without the last map's bias. The nodes are `rows`, or else rows @ embedding."""
        heads, query = attention.heads, attention.query
        head_width = query.out_features // heads
        (order, value_order), scale = attention_order(heads, head_width), score_scale(head_width)
        weight = torch.cat([query.weight * scale, attention.key.weight, attention.value.weight])
        weight = rows_in_order(weight if embedding is None else weight @ embedding.T, order)
        bias: Tensor | None = query.bias
        if bias is not None:
            bias = rows_in_order(pad(bias * scale, (0, 2 * len(bias))), order)
        distances, slopes = _NO_DISTANCES, torch.empty(groups_of(heads), LANES)
        if attention.locality is not None:
            distances, slopes = self.distances, attention.locality.slopes() * LOG2_E
            slopes = rows_in_order(slopes, head_order(heads)).view(-1, LANES)
        mixed = _Attend.apply(linear(rows, weight, bias), self.nodes, len(value_order), distances, slopes)
        update: Tensor = mixed @ rows_in_order(attention.out.weight.T, value_order)
        return update

    def _attend(self, attention: Attention, nodes: Tensor, features: Tensor) -> Tensor:
        update = self._attention(attention, nodes.flatten(0, 1)).view_as(nodes)
        return update if attention.out.bias is None else update + attention.out.bias

    def _residual(self, norm: nn.Module, rows: Tensor, update: Tensor, bias: Tensor | None) -> Tensor:
        """norm(rows + update + bias). Overwrites `update`."""
        normalised: Tensor
        if is_stock(norm, InstanceNorm) and rows.shape[1] % LANES == 0:  # it would take a bias away again
            normalised = _AddAndNormalise.apply(update, rows, self.nodes, norm.weight, norm.bias)
            return normalised
        total = update.add_(rows) if bias is None else update.add_(rows).add_(bias)
        if is_stock(norm, nn.Identity):
            return total
        return torch.flatten(norm(total.view(-1, self.nodes, rows.shape[1])), 0, 1)
