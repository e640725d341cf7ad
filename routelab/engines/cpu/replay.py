"""Records tensor code once and runs it again on the same memory, as a CUDA graph does on a GPU.

On small tensors an operation of torch's costs several microseconds, and so does each view. A replay has no
views, no allocation and no Python of the recorded code's, and calls NumPy where that gives the same bits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Call = Callable[[], object]

# By torch's name. A float32 sum or product is rounded correctly in both libraries.
_UFUNCS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "minimum": np.minimum, "maximum": np.maximum, "bitwise_not": np.invert,
    "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_xor": np.bitwise_xor,
}  # fmt: skip
# Their results follow from shapes alone.
_FILLS = {"fill", "zero", "lift_fresh", "arange", "full_like", "zeros_like", "ones_like", "scalar_tensor"}


class NotReplayableError(Exception):
    """The code's course depends on its tensors' values."""


class Replay(TorchDispatchMode):
    """Records inside a `with`. A call then overwrites every tensor that was made or changed there."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's guard against torch.compile would import that, for a second in every process."""
        return False

    def __call__(self) -> None:
        with np.errstate(all="ignore"):  # torch does not warn of infinities either
            for call in self._calls:
                call()

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if _depends_on_values(operation, arguments):
            raise NotReplayableError(operation)
        result = operation(*arguments, **(options or {}))
        name = operation.overloadpacket.__name__
        is_view = operation.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in operation.tags
        if not is_view or name in _FILLS:
            # Aliases, which a later change of shape in place leaves as they are.
            given, named, out = tree_map_only(Tensor, Tensor.detach, (arguments, options or {}, result))
            calls = _in_numpy(name.rstrip("_"), given, named, out)
            self._calls += calls or [partial(_in_torch, operation, given, named, tree_leaves(out))]
        return result


def _depends_on_values(operation: Any, arguments: Any) -> bool:
    """Whether Python gets to see a value, or a shape that follows from one."""
    if operation is torch.ops.aten.index.Tensor:
        return any(index is not None and index.itemsize == 1 for index in arguments[1])  # a mask
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))


def _in_torch(operation: Any, given: Any, named: Any, outs: list[Tensor]) -> None:
    result = operation(*given, **named)
    for out, new in zip(outs, [result] if isinstance(result, Tensor) else result, strict=True):
        if new is not out:
            out.copy_(new)


def _in_numpy(name: str, given: Any, named: dict[str, Any], result: Any) -> list[Call]:
    """Empty for an operation that is left to torch."""
    if not isinstance(result, Tensor) or result.numel() == 0:
        return []
    out, arrays = result.numpy(), tree_map_only(Tensor, Tensor.numpy, given)
    copy = partial(np.copyto, out, casting="unsafe")
    if name in _FILLS and not (name == "fill" and isinstance(given[1], Tensor)):
        return [partial(copy, out.copy())]
    if name in ("clone", "_to_copy", "copy", "fill"):
        return [partial(copy, arrays[name in ("copy", "fill")])]
    if named.keys() - {"sparse_grad"}:
        return []
    if name in _UFUNCS and len(given) == _UFUNCS[name].nin:
        return [_elementwise(_UFUNCS[name], given, result)]
    if name == "where" and given[1].dtype == given[2].dtype:
        return [lambda: copy(np.where(*arrays))]
    if name == "gather" and given[0].is_contiguous():
        places, calls = _places(given[0], *given[1:3])
        return [*calls, partial(arrays[0].reshape(-1).take, places, out=out)]
    if name == "scatter" and result.is_contiguous() and np.shape(arrays[3]) in ((), arrays[2].shape):
        places, calls = _places(result, *given[1:3])
        return [partial(copy, arrays[0]), *calls, partial(out.reshape(-1).__setitem__, places, arrays[3])]
    if name == "index_select":
        return [partial(arrays[0].take, arrays[2], arrays[1], out, "clip")]  # "raise" would copy twice
    if name in ("cat", "stack"):
        return [partial(np.concatenate if name == "cat" else np.stack, *arrays, out=out, casting="unsafe")]
    return []


def _elementwise(ufunc: np.ufunc, given: Any, result: Tensor) -> Call:
    """In the type that torch computes in."""
    common = torch.result_type(given[0], given[-1])
    common = result.dtype if ufunc is np.divide and not common.is_floating_point else common
    kind, out = torch.empty(0, dtype=common).numpy().dtype, result.numpy()
    operands = [x.numpy() if isinstance(x, Tensor) else np.array(x).astype(kind) for x in given]
    if out.itemsize == 1 and ufunc.resolve_dtypes((kind,) * ufunc.nin + (None,))[-1].kind == "b":
        out = out.view(bool)  # which spares a comparison its cast
    return partial(ufunc, *operands, out=out, signature=(kind,) * ufunc.nin + (None,), casting="unsafe")


def _places(table: Tensor, axis: int, index: Tensor) -> tuple[Any, list[Call]]:
    """Where a gather's or scatter's index points in a contiguous table, and the calls that renew that."""
    axis %= table.dim()
    strides = [0 if other == axis else stride for other, stride in enumerate(table.stride())]
    starts = np.tensordot(strides, np.indices(index.shape), 1)
    places, along = np.empty_like(starts), index.numpy()
    if table.stride(axis) == 1:
        return places, [partial(np.add, starts, along, places)]
    return places, [
        partial(np.multiply, along, table.stride(axis), places),
        partial(np.add, starts, places, places),
    ]
