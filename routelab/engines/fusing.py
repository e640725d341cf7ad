"""Which modules a kernel may stand in for. Any other runs as ordinary PyTorch, so none is ever ignored."""

from functools import cache
from typing import TypeGuard, TypeVar, cast

from torch import nn

from routelab.policy.decoder import Decoder
from routelab.policy.encoder import Attention, Embedding, EncoderLayer
from routelab.policy.glimpses import Glimpse, Residual

Module = TypeVar("Module", bound=nn.Module)


def is_stock(module: object, kind: type[Module]) -> TypeGuard[Module]:
    """Whether it is a `kind` with no hook and no method replaced. Its children are not looked at."""
    if not isinstance(module, kind):
        return False
    if (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    ):
        return False
    methods, own = _methods(cast(type, kind)), vars(module)
    if not methods.isdisjoint(own) and any(callable(own.get(name)) for name in methods):
        return False
    subclasses = type(module).__mro__[: type(module).__mro__.index(kind)]
    return not subclasses or all(methods.isdisjoint(vars(subclass)) for subclass in subclasses)


@cache
def _methods(kind: type) -> set[str]:
    """Those that take part in computing: torch's entry points, and all that our own classes define."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("routelab.")]
    defined = {name for base in ours for name, value in vars(base).items() if callable(value)}
    return (defined | {"forward", "__call__"}) - {"__init__"}


def are_stock_linear(*layers: object, bias: bool | None = None) -> bool:
    """`bias` says whether they must have one, or must not."""
    return all(
        is_stock(layer, nn.Linear) and bias in (None, getattr(layer, "bias", None) is not None)
        for layer in layers
    )


def is_stock_attention(attention: Attention, *, query_bias: bool | None = False) -> bool:
    return (
        is_stock(attention, Attention)
        and are_stock_linear(attention.key, attention.value, bias=False)
        and are_stock_linear(attention.query, bias=query_bias)
        and are_stock_linear(attention.out)
    )


def is_stock_layer(layer: nn.Module) -> bool:
    """Its attention and its norms are looked at by whoever would fuse those."""
    return is_stock(layer, EncoderLayer) and are_stock_linear(layer.expand, layer.contract, bias=True)


def is_stock_embedding(embedding: Embedding) -> bool:
    if not is_stock(embedding, Embedding):
        return False
    own, added = filter(None, [embedding.depot, embedding.customer]), filter(None, [embedding.added])
    return are_stock_linear(*own, bias=True) and are_stock_linear(*added, bias=False)


def can_fold(decoder: nn.Module) -> TypeGuard[Decoder]:
    """Whether the decoder's moves follow from its tables."""
    return is_stock_decoder(decoder) and decoder.node_state is None


def is_stock_decoder(decoder: nn.Module) -> TypeGuard[Decoder]:
    """Its parts are called, so they may be anything."""
    return (
        is_stock(decoder, Decoder)
        and are_stock_linear(decoder.out)
        and (is_stock(decoder.logit_key, nn.Identity) or are_stock_linear(decoder.logit_key, bias=False))
    )


def can_fold_glimpse(glimpse: Glimpse) -> bool:
    """If not, each move leaves the kernels between its attention and its choice."""
    linear = is_stock(glimpse, Residual) and are_stock_linear(*glimpse.children(), bias=False)
    return linear or is_stock(glimpse, Glimpse)
