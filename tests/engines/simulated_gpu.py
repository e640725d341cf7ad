"""Runs the cuda engine on a CPU: Triton's interpreter for its kernels, and a stand-in for CUDA graphs.

The stand-in keeps the rules that make graphs hard to get right. A replay repeats the recorded operations on
the recorded tensors with no Python in between, a capture changes nothing, and reading a tensor on the host
or making one from host data during a capture is an error.
"""

from contextlib import contextmanager, nullcontext
from functools import cache, partial, partialmethod

import numpy as np
import pytest
import torch
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.language.semantic import TritonSemantic
from triton.runtime import JITFunction, interpreter

from routelab.engines import catalogue
from routelab.engines.cuda import engine

aten = torch.ops.aten
HOST_ACCESS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.lift_fresh}


class Graph(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self.card, self.operations = card, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in HOST_ACCESS:
            raise RuntimeError(f"{operation} during a capture")
        call = partial(operation, *args, **kwargs or {})
        if operation._schema.is_mutable:
            self.add_change(call, tree_leaves((args, kwargs)))
            return call()
        if operation is aten.native_batch_norm.default:  # changes its statistics without saying so
            self.keep(args[3:5])
        # A capture plays one round of each loop, so the indices that follow may be anything.
        gathers = operation is aten.gather.default
        result = operation(*args[:2], torch.zeros_like(args[2])) if gathers else call()
        if not operation.is_view:
            # Aliases without autograd's history, which must be free to go.
            kept = [leaf.data for leaf in tree_leaves(result) if leaf is not None]
            self.operations.append(lambda: self._overwrite(kept, call()))
        return result

    @staticmethod
    def _overwrite(kept, result):
        for old, new in zip(kept, (leaf for leaf in tree_leaves(result) if leaf is not None), strict=True):
            old.copy_(new)

    def add_change(self, call, arguments):
        self.operations.append(call)
        self.keep(arguments)

    def keep(self, arguments):
        for tensor in filter(torch.is_tensor, arguments):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.card.before:
                self.card.before[storage.data_ptr()] = (storage, storage.clone())

    def capture_end(self):
        self.__exit__(None, None, None)
        Card.capturing = None

    def replay(self):
        # The capture did run, to give its tensors shapes.
        while self.card.before:
            storage, contents = self.card.before.popitem()[1]
            storage.copy_(contents)
        with torch.no_grad():
            for operation in self.operations:
                operation()


class Card:
    capturing = None

    def __init__(self, device):
        self.before = {}

    def aside(self):
        return nullcontext()

    def start_graph(self):
        Card.capturing = Graph(self).__enter__()
        return Card.capturing


@cache
def interpreted(function):
    """What triton.jit makes under TRITON_INTERPRET=1, which would have to be set before any import of it."""
    return interpreter.InterpretedFunction(function)


def run_kernel(kernel, *, grid, warmup, **arguments):
    def call():
        library = interpreter._patch_lang(tl.max.fn)  # Triton's own helpers are interpreted too
        try:
            with np.errstate(all="ignore"):
                interpreted(kernel.fn)[grid](**arguments)
        finally:
            library.restore()

    with _disable_current_modes():
        if Card.capturing:
            Card.capturing.add_change(call, arguments.values())
        call()


def call_helper(helper, *arguments, **options):
    return interpreted(helper.fn).rewrite()(*arguments, **options)


def patch_tensor(patch_original, tensor, scope):
    """Triton 3.6 takes int() of a one-element array for a loop's bound, which NumPy 2.4 refuses."""
    patch_original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def widened(handle):
    """The interpreter keeps a bfloat16 as its bits, and would multiply those."""
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def cast(builder, cast_original, handle, kind):
    """To the nearest bfloat16, as a card rounds."""
    if kind.scalar != tl.bfloat16:
        return cast_original(builder, widened(handle), kind)
    rounded = torch.tensor(handle.data).bfloat16().view(torch.uint16)
    return interpreter.TensorHandle(rounded.numpy(), tl.bfloat16)


def multiply(builder, dot_original, left, right, *rest):
    return dot_original(builder, widened(left), widened(right), *rest)


def to_tensor(semantic, convert, value, *arguments, **options):
    """In the interpreter a constant times a tensor is a constant, which Triton 3.7 fails to unwrap."""
    return convert(semantic, value.value if isinstance(value, tl.constexpr) else value, *arguments, **options)


@contextmanager
def simulated_gpu(inductor=False):
    """Without `inductor`, the rules are traced for compiling, and the trace is run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(catalogue.DEVICE_TYPES, "cuda", "cpu")
        patch.setattr(engine, "Card", Card)
        patch.setattr(JITFunction, "run", run_kernel)
        patch.setattr(JITFunction, "__call__", call_helper)
        patch.setattr(
            interpreter, "_patch_lang_tensor", partial(patch_tensor, interpreter._patch_lang_tensor)
        )
        builder = interpreter.InterpreterBuilder
        patch.setattr(builder, "cast_impl", partialmethod(cast, builder.cast_impl))
        patch.setattr(builder, "create_dot", partialmethod(multiply, builder.create_dot))
        patch.setattr(TritonSemantic, "to_tensor", partialmethod(to_tensor, TritonSemantic.to_tensor))
        if not inductor:
            patch.setattr(torch._inductor, "compile", lambda traced, examples, options: traced)
        yield
