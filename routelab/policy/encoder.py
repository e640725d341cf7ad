"""Embeds the nodes and refines them with layers of self-attention."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention, silu

from routelab.config.run import ModelSettings, ProblemSettings
from routelab.policy.building import build_part
from routelab.policy.initialisation import scaled_linear
from routelab.problems.base import Batch, Problem
from routelab.problems.batch import pairwise_distances

NORM_EPSILON = 1e-5


def split_heads(projected: Tensor, heads: int) -> Tensor:
    """(instance, row, head * channel) to (instance, head, row, channel)."""
    return torch.unflatten(projected, 2, (heads, -1)).transpose(1, 2)


def scaled_distances(features: Tensor) -> Tensor:
    """(instance, node, node), in units of about the distance between neighbours."""
    return pairwise_distances(features[..., :2] * math.sqrt(features.shape[1]))


class Locality(nn.Module):
    """How fast each head's attention falls with distance. Heads start between near-sighted and global."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(math.log(4), math.log(1 / 16), heads))

    def slopes(self) -> Tensor:
        return -self.weight.exp()


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings, *, bias: bool = True) -> None:
        super().__init__()
        self.heads = settings.heads
        inner = settings.heads * settings.head_width
        self.query = nn.Linear(settings.width, inner, bias=settings.query_bias)
        self.key = nn.Linear(settings.width, inner, bias=False)
        self.value = nn.Linear(settings.width, inner, bias=False)
        self.out = scaled_linear(
            inner, settings.width, settings.output_scale, bias=settings.attention_bias and bias
        )
        self.locality = Locality(settings.heads) if settings.local_attention else None

    def forward(self, nodes: Tensor, features: Tensor | None = None) -> Tensor:
        query, key, value = (
            split_heads(part(nodes), self.heads) for part in (self.query, self.key, self.value)
        )
        bias = None
        if self.locality is not None:
            if features is None:
                raise ValueError("with model.local_attention, call the attention with (nodes, features)")
            bias = self.locality.slopes()[:, None, None] * scaled_distances(features)[:, None]
        mixed = scaled_dot_product_attention(query, key, value, attn_mask=bias)
        attended: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return attended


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


_NORMS = {"instance": InstanceNorm, "batch": BatchNorm, "batch_no_track": BatchNorm, "none": nn.Identity}


def attend(attention: nn.Module, nodes: Tensor, features: Tensor | None) -> Tensor:
    """A module that a plug-in puts in the attention's place need take only the nodes."""
    is_local = any(isinstance(module, Locality) for module in attention.modules())
    attended: Tensor = attention(nodes, features) if is_local else attention(nodes)
    return attended


class EncoderLayer(nn.Module):
    def __init__(self, problem: Problem, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.attention_norm: nn.Module = _NORMS[settings.norm](settings.width)
        self.expand = nn.Linear(settings.width, settings.feed_forward)
        self.contract = scaled_linear(settings.feed_forward, settings.width, settings.output_scale)
        self.feed_forward_norm: nn.Module = _NORMS[settings.norm](settings.width)

    def forward(self, nodes: Tensor, features: Tensor | None = None) -> Tensor:
        nodes = self.attention_norm(nodes + attend(self.attention, nodes, features))
        encoded: Tensor = self.feed_forward_norm(nodes + self.contract(self.expand(nodes).relu()))
        return encoded


class PrenormLayer(nn.Module):
    """RMS norms before the attention and before a SwiGLU, as in RouteFinder (Berto et al.)."""

    def __init__(self, problem: Problem, settings: ModelSettings) -> None:
        super().__init__()
        width, hidden = settings.width, settings.feed_forward
        self.attention_norm = nn.RMSNorm(width, NORM_EPSILON)
        self.attention = Attention(settings, bias=False)
        self.feed_forward_norm = nn.RMSNorm(width, NORM_EPSILON)
        self.gate, self.expand = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.contract = scaled_linear(hidden, width, settings.output_scale, bias=False)

    def forward(
        self, nodes: Tensor, features: Tensor | None = None, attend: Callable[..., Tensor] = attend
    ) -> Tensor:
        """An engine may give an `attend` of its own."""
        nodes = nodes + attend(self.attention, self.attention_norm(nodes), features)
        normalised = self.feed_forward_norm(nodes)
        encoded: Tensor = nodes + self.contract(silu(self.gate(normalised)) * self.expand(normalised))
        return encoded


def added_features(problem: Problem, settings: ModelSettings, batch: Batch) -> Tensor:
    """(instance, node, feature), from the part that `model.features` names."""
    features: Tensor = settings.registry.find("features", settings.features).bound(settings.options)(
        problem, batch
    )
    return features


def node_features(problem: Problem, settings: ModelSettings, batch: Batch) -> Tensor:
    """(instance, node, feature): the problem's own, then the added ones."""
    return torch.cat([problem.node_features(batch), added_features(problem, settings, batch)], dim=2)


def count_added_features(problem: Problem, settings: ModelSettings) -> int:
    random, size = np.random.default_rng(0), 32  # even, for customers that come in pairs
    points = random.random((1, problem.depots + size, 2))
    example = problem.instances(points, problem.draw(points, random, ProblemSettings(size=size)))
    with torch.device("cpu"):
        return added_features(problem, settings, Batch.of(example)).shape[-1]


class Embedding(nn.Module):
    def __init__(self, problem: Problem, width: int, added: int = 0) -> None:
        """`added` features follow the problem's own, with weights of their own: arms share the others."""
        super().__init__()
        self.own = problem.features
        self.depot = nn.Linear(2, width) if problem.depots else None
        self.customer = nn.Linear(problem.features, width)
        self.added = nn.Linear(added, width, bias=False) if added else None

    def forward(self, features: Tensor) -> Tensor:
        nodes: Tensor = self.customer(features[:, int(self.depot is not None) :, : self.own])
        if self.depot is not None:
            nodes = torch.cat([self.depot(features[:, :1, :2]), nodes], dim=1)
        return nodes if self.added is None else nodes + self.added(features[..., self.own :])

    def factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(instance, node, rank) and (rank, width), whose product is the embedding."""
        inputs = pad(features[..., : self.own], (0, 1), value=1.0)
        rows = [self.customer.weight.T, self.customer.bias[None]]
        if self.depot is not None:
            depot = pad(pad(features[:, :1, :2], (0, 1), value=1.0), (inputs.shape[2], 0))
            inputs = torch.cat([depot, pad(inputs[:, 1:], (0, 3))], dim=1)
            rows += [self.depot.weight.T, self.depot.bias[None]]
        if self.added is not None:
            inputs = torch.cat([inputs, features[..., self.own :]], dim=2)
            rows.append(self.added.weight.T)
        return inputs, torch.cat(rows)


class Encoder(nn.Module):
    def __init__(self, problem: Problem, settings: ModelSettings, seed: int, purpose: str = "policy") -> None:
        super().__init__()
        self.embedding = Embedding(problem, settings.width, count_added_features(problem, settings))
        part = settings.registry.find("encoder", settings.encoder)
        self.layers = nn.ModuleList()
        for depth in range(settings.layers):
            place, prefix = f"{purpose}/{depth}", f"{purpose}/encoder.layers.{depth}."
            self.layers.append(build_part(part, settings.options, seed, place, [prefix], problem, settings))
        self.norm = nn.RMSNorm(settings.width, NORM_EPSILON) if part.family == "prenorm" else nn.Identity()

    def forward(self, features: Tensor, run_layer: Callable[[int, Tensor], Tensor] | None = None) -> Tensor:
        """An engine may run the layers itself, given a layer's depth and its input."""
        with torch.autocast(features.device.type, enabled=False):  # bfloat16 would blur the coordinates
            nodes: Tensor = self.embedding(features)
        for depth, layer in enumerate(self.layers):
            nodes = (run_layer(depth, nodes) if run_layer else layer(nodes, features)).float()
        encoded: Tensor = self.norm(nodes)
        return encoded
