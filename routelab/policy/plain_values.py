"""Common values that a safe `torch.load` refuses, such as NumPy's, as tensors and plain containers."""

import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import torch

_TAG = "routelab_type"
MAX_DEPTH = 50
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}


class NotPlainError(TypeError):
    """A value that no file can hold without code."""


def _numpy_generator(state: dict[str, Any]) -> np.random.Generator:
    bits = {kind.__name__: kind for kind in (np.random.PCG64, np.random.MT19937, np.random.Philox)}
    generator = np.random.Generator(bits[state["bit_generator"]]())
    generator.bit_generator.state = state
    return generator


def _legacy_generator(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _python_generator(state: tuple[Any, ...]) -> random.Random:
    generator = random.Random()
    generator.setstate(state)
    return generator


# A type, with how it is taken apart and put together again.
_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    np.ndarray: (lambda array: torch.from_numpy(array.copy()), lambda tensor: tensor.numpy()),
    np.generic: (lambda scalar: torch.from_numpy(np.array(scalar)), lambda tensor: tensor.numpy()[()]),
    set: (lambda items: sorted(items, key=repr), set),
    deque: (lambda queue: (list(queue), queue.maxlen), lambda parts: deque(*parts)),
    Counter: (dict, Counter),
    defaultdict: (
        lambda items: (getattr(items.default_factory, "__name__", None), dict(items)),
        lambda parts: defaultdict(_FACTORIES.get(parts[0]), parts[1]),
    ),
    np.random.Generator: (lambda generator: generator.bit_generator.state, _numpy_generator),
    np.random.RandomState: (lambda generator: generator.get_state(legacy=False), _legacy_generator),
    random.Random: (random.Random.getstate, _python_generator),
    torch.Generator: (
        lambda generator: generator.get_state(),
        lambda state: torch.Generator().set_state(state),
    ),
}
_BY_NAME = {f"{kind.__module__}.{kind.__name__}": form for kind, form in _FORMS.items()}


def to_plain(value: Any, depth: int = 0) -> Any:
    """Raises NotPlainError."""
    if value is None or type(value) in (bool, int, float, str, torch.Size, torch.dtype, torch.device):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach()
    if depth == MAX_DEPTH:
        raise NotPlainError(f"a value nested more than {MAX_DEPTH} deep")
    if type(value) in (dict, OrderedDict):
        plain = copy(value)  # a state_dict has attributes too
        plain.update((key, to_plain(inner, depth + 1)) for key, inner in value.items())
        if all(isinstance(to_plain(key), type(key)) for key in value):
            return plain
    elif type(value) in (list, tuple):
        return type(value)(to_plain(inner, depth + 1) for inner in value)
    for kind, (apart, _) in _FORMS.items():
        if isinstance(value, kind):
            try:
                parts = apart(value)
            except TypeError:  # an array of objects or of text
                break
            return {_TAG: f"{kind.__module__}.{kind.__name__}", "parts": to_plain(parts, depth + 1)}
    raise NotPlainError(f"a value of type {type(value).__name__}")


def from_plain(value: Any) -> Any:
    if isinstance(value, dict):
        if _TAG in value:
            return _BY_NAME[value[_TAG]][1](from_plain(value["parts"]))
        restored = copy(value)
        restored.update((key, from_plain(inner)) for key, inner in value.items())
        return restored
    return type(value)(map(from_plain, value)) if type(value) in (list, tuple) else value
