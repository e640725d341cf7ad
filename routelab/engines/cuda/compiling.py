"""Fuses a problem's step, written as ordinary tensor code, into a few kernels."""

from collections.abc import Callable
from typing import Any

import torch
import torch._inductor
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

aten = torch.ops.aten


def _scatter(target: Tensor, axis: int, index: Tensor, value: Tensor | float) -> Any:
    """Setting one place in each row is a comparison, which fuses with its neighbours. A scatter does not."""
    shape = list(target.shape)
    shape[axis] = 1
    if list(index.shape) != shape or (isinstance(value, Tensor) and list(value.shape) != shape):
        return NotImplemented
    places = torch.arange(target.shape[axis], device=target.device)
    hit = index == places.view(-1, *[1] * (target.dim() - 1 - axis % target.dim()))
    return torch.where(hit, value, target) if isinstance(value, Tensor) else target.masked_fill(hit, value)


def _scatter_in_place(target: Tensor, *arguments: Any) -> Any:
    result = _scatter(target, *arguments)
    return result if result is NotImplemented else target.copy_(result)


SCATTERS: dict[Any, Callable[..., Any]] = {
    aten.scatter.src: _scatter,
    aten.scatter.value: _scatter,
    aten.scatter_.src: _scatter_in_place,
    aten.scatter_.value: _scatter_in_place,
}


def compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """For nested tuples of tensors with the examples' shapes.

    torch.compile's guards could compile again in the middle of a graph's capture, which CUDA forbids.
    """
    leaves, structure = tree_flatten(examples)
    result_structure = tree_flatten(function(*examples))[1]

    def flat(*tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tree_leaves(function(*tree_unflatten(tensors, structure))))

    # Copies, or two fields that are one tensor now would be traced as one for good.
    copies: list[Any] = [leaf.clone(memory_format=torch.contiguous_format) for leaf in leaves]
    options = {"compile_threads": 1}  # a few small kernels are not worth a pool of processes
    fused: Any = torch._inductor.compile(make_fx(flat, SCATTERS)(*copies), copies, options)
    return lambda *arguments: tree_unflatten(
        fused(*(leaf.contiguous() for leaf in tree_leaves(arguments))), result_structure
    )
