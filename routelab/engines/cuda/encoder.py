"""An encoder layer on the kernels."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from routelab.engines.cuda.linear import Linear
from routelab.engines.cuda.norm import AddAndNormalise
from routelab.engines.cuda.self_attention import SelfAttention
from routelab.engines.fusing import is_stock, is_stock_attention, is_stock_layer
from routelab.policy.encoder import Attention, InstanceNorm, PrenormLayer, scaled_distances


def _attend(parts: int, attention: Attention, nodes: Tensor, features: Tensor) -> Tensor:
    weight = torch.cat([attention.query.weight, attention.key.weight, attention.value.weight])
    projected = Linear.apply(nodes, weight, None, "project", parts)
    distances = slopes = None
    if attention.locality is not None:
        distances, slopes = scaled_distances(features), attention.locality.slopes()
    mixed = SelfAttention.apply(projected, distances, slopes, attention.heads, parts)
    update: Tensor = Linear.apply(mixed, attention.out.weight, attention.out.bias, "out", parts)
    return update


def _residual(norm: nn.Module, nodes: Tensor, update: Tensor) -> Tensor:
    if is_stock(norm, InstanceNorm):
        normalised: Tensor = AddAndNormalise.apply(nodes, update, norm.weight, norm.bias)
    else:
        normalised = norm(nodes + update)
    return normalised


def encode_layer(layer: Any, nodes: Tensor, features: Tensor, parts: int) -> Tensor:
    if is_stock(layer, PrenormLayer) and is_stock_attention(layer.attention):
        encoded: Tensor = layer(nodes, features, partial(_attend, parts))
    elif is_stock_layer(layer) and is_stock_attention(layer.attention):
        nodes = _residual(layer.attention_norm, nodes, _attend(parts, layer.attention, nodes, features))
        hidden = Linear.apply(nodes, layer.expand.weight, layer.expand.bias, "expand", parts)
        update = Linear.apply(hidden, layer.contract.weight, layer.contract.bias, "contract", parts)
        encoded = _residual(layer.feed_forward_norm, nodes, update)
    else:
        encoded = layer(nodes, features)
    return encoded
