"""Embeds the nodes and refines them with layers of self-attention."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, scaled_dot_product_attention

from routelab.config.run import ModelSettings
from routelab.policy.initialisation import build_part
from routelab.problems.base import Problem

NORM_EPSILON = 1e-5


def split_heads(projected: Tensor, heads: int) -> Tensor:
    """(instance, row, head * channel) to (instance, head, row, channel)."""
    return torch.unflatten(projected, 2, (heads, -1)).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        inner = settings.heads * settings.head_width
        self.query = nn.Linear(settings.width, inner, bias=False)
        self.key = nn.Linear(settings.width, inner, bias=False)
        self.value = nn.Linear(settings.width, inner, bias=False)
        self.out = nn.Linear(inner, settings.width, bias=settings.attention_bias)

    def forward(self, nodes: Tensor) -> Tensor:
        projected = linear(nodes, torch.cat([self.query.weight, self.key.weight, self.value.weight]))
        query, key, value = (split_heads(part, self.heads) for part in projected.chunk(3, dim=2))
        mixed = scaled_dot_product_attention(query, key, value)
        return linear(mixed.transpose(1, 2).flatten(2), self.out.weight, self.out.bias)


class InstanceNorm(nn.Module):
    """Normalises each channel over the nodes of one instance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, nodes: Tensor) -> Tensor:
        centred = nodes - nodes.mean(dim=1, keepdim=True)
        scale = torch.rsqrt(centred.square().mean(dim=1, keepdim=True) + NORM_EPSILON)
        return torch.addcmul(self.bias, centred, scale * self.weight)


class SharedBatch(Protocol):
    """A batch of which each of several workers holds a part."""

    batch_size: int

    def mean(self, own_mean: Tensor) -> Tensor: ...


class BatchNorm(nn.BatchNorm1d):
    """Normalises each channel over all nodes of the batch."""

    shared: SharedBatch | None = None
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, nodes: Tensor) -> Tensor:
        if self.shared is None or not self.training:
            return super().forward(nodes.flatten(0, 1)).view_as(nodes)
        # torch's SyncBatchNorm runs on GPUs only.
        mean = self.shared.mean(nodes.mean(dim=(0, 1)))
        centred = nodes - mean
        variance = self.shared.mean(centred.square().mean(dim=(0, 1)))
        count = self.shared.batch_size * nodes.shape[1]
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * (count / (count - 1)), self.momentum)
        self.num_batches_tracked += 1
        return torch.addcmul(self.bias, centred, torch.rsqrt(variance + self.eps) * self.weight)


class EncoderLayer(nn.Module):
    def __init__(self, problem: Problem, settings: ModelSettings) -> None:
        super().__init__()
        norm = InstanceNorm if settings.norm == "instance" else BatchNorm
        self.attention = Attention(settings)
        self.attention_norm = norm(settings.width)
        self.expand = nn.Linear(settings.width, settings.feed_forward)
        self.contract = nn.Linear(settings.feed_forward, settings.width)
        self.feed_forward_norm = norm(settings.width)

    def forward(self, nodes: Tensor, features: Tensor | None = None) -> Tensor:
        nodes = self.attention_norm(nodes + self.attention(nodes))
        encoded: Tensor = self.feed_forward_norm(nodes + self.contract(self.expand(nodes).relu()))
        return encoded


class Embedding(nn.Module):
    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.depot = nn.Linear(2, width) if problem.depots else None
        self.customer = nn.Linear(problem.features, width)

    def forward(self, features: Tensor) -> Tensor:
        if self.depot is None:
            return linear(features, self.customer.weight, self.customer.bias)
        return torch.cat([self.depot(features[:, :1, :2]), self.customer(features[:, 1:])], dim=1)

    def factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(instance, node, rank) and (rank, width), whose product is the embedding."""
        inputs = pad(features, (0, 1), value=1.0)
        matrix = torch.cat([self.customer.weight.T, self.customer.bias[None]])
        if self.depot is None:
            return inputs, matrix
        depot = pad(pad(features[:, :1, :2], (0, 1), value=1.0), (inputs.shape[2], 0))
        inputs = torch.cat([depot, pad(inputs[:, 1:], (0, 3))], dim=1)
        return inputs, torch.cat([matrix, self.depot.weight.T, self.depot.bias[None]])


class Encoder(nn.Module):
    """Holds the parts. An engine runs them, so that it can fuse a layer."""

    def __init__(self, problem: Problem, settings: ModelSettings, seed: int, purpose: str = "policy") -> None:
        super().__init__()
        self.embedding = Embedding(problem, settings.width)
        self.layers = nn.ModuleList(
            build_part(
                settings.registry.find("encoder", settings.encoder),
                settings.options,
                seed,
                f"{purpose}/{layer}",
                problem,
                settings,
            )
            for layer in range(settings.layers)
        )
