"""The state that a plug-in keeps in Python: in its modules' globals, and in its classes and objects.

A state_dict misses it, so checkpoints and policy files hold whatever has changed since the parts were built.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from routelab.config.registry import Registry
from routelab.errors import InputError
from routelab.policy.plain_values import MAX_DEPTH, NotPlainError, from_plain, to_plain

_CONTAINERS = (dict, list, set, deque)
_IN_PART = "part "  # leads the names of what a built part keeps
_TORCHS_OWN = set(vars(nn.Module()))


class PythonState:
    def __init__(self, registry: Registry, parts: Sequence[object]) -> None:
        self._registry, self._parts = registry, parts
        self._first = self._fingerprints(self._values())

    def changes(self, *, whole: bool = False) -> dict[str, Any]:
        """With `whole`, a changed container that cannot be stored is an error."""
        changes, values = {}, self._values()
        for name, fingerprint in self._fingerprints(values).items():
            if fingerprint != self._first.get(name):
                try:
                    changes[name] = to_plain(values[name])
                except NotPlainError as error:
                    if whole and isinstance(values[name], _CONTAINERS):
                        raise InputError(
                            f"{name.rpartition('.')[2]} changes during training and holds {error}, which a"
                            " checkpoint cannot store; keep tensors, numbers, text, lists and dictionaries"
                        ) from None
        return changes

    def modules_changed(self) -> bool:
        return any(not name.startswith(_IN_PART) for name in self.changes())

    def restore(self, changes: dict[str, Any]) -> None:
        owners = dict(self._owners())
        for name, stored in changes.items():
            place, _, attribute = name.rpartition(".")
            if place not in owners:  # a module that the plug-in imports late
                continue
            old: Any = getattr(owners[place], attribute, None)
            new = from_plain(stored)
            # In place where possible, since `from helper import history` gives one list two names.
            if type(old) is type(new) and isinstance(old, _CONTAINERS):
                old.clear()
                (old.update if isinstance(old, dict | set) else old.extend)(new)
            else:
                setattr(owners[place], attribute, new)

    def _values(self) -> dict[str, Any]:
        values = {}
        for place, owner in self._owners():
            cell = {"cell_contents": getattr(owner, "cell_contents", None)}
            for name, value in getattr(owner, "__dict__", cell).items():
                if not name.startswith("__") and not _is_kept_elsewhere(owner, name):
                    values[f"{place}.{name}"] = value
        return values

    def _fingerprints(self, values: dict[str, Any]) -> dict[str, bytes]:
        # A list of the network's parameters does not change when they are trained, and must stay theirs.
        parameters = [part.parameters() for part in self._parts if values and isinstance(part, nn.Module)]
        weights = {parameter.untyped_storage().data_ptr() for parameter in chain(*parameters)}
        return {
            name: sha256(repr(_described(value, weights)).encode()).digest() for name, value in values.items()
        }

    def _owners(self) -> Iterator[tuple[str, object]]:
        """Everything of the plug-ins' that has attributes, with a name that is the same in every process."""
        names = {
            source.path: f"{Path(plugin.path).name} {source.name}"
            for plugin in self._registry.plugins
            for source in (plugin.main, *plugin.modules)
        }
        modules = {names[path]: module for path, module in self._registry.modules.items()}
        ours = {module.__name__ for module in modules.values()}
        waiting: deque[tuple[str, Any]] = deque(sorted(modules.items(), key=lambda pair: pair[0]))
        for number, part in enumerate(self._parts if ours else ()):
            inner = part.named_modules() if isinstance(part, nn.Module) else [("", part)]
            waiting += [
                (f"{_IN_PART}{number}.{name}", each) for name, each in inner if type(each).__module__ in ours
            ]
        seen = {id(owner) for _, owner in waiting}
        while waiting:
            place, owner = waiting.popleft()
            yield place, owner
            if isinstance(owner, FunctionType):
                yield from ((f"{place}.{at}", cell) for at, cell in enumerate(owner.__closure__ or ()))
            for name, value in sorted(vars(owner).items()):
                is_ours = not isinstance(value, ModuleType) and getattr(value, "__module__", None) in ours
                if is_ours and hasattr(value, "__dict__") and id(value) not in seen:
                    seen.add(id(value))
                    waiting.append((f"{place}.{name}", value))


def _is_kept_elsewhere(owner: object, name: str) -> bool:
    if isinstance(owner, torch.optim.Optimizer):
        return name in ("state", "param_groups", "defaults") or name.startswith("_optimizer_")
    return isinstance(owner, nn.Module) and name in _TORCHS_OWN


def _described(value: Any, weights: set[int], depth: int = 0) -> Any:
    """Equal for a value that has not changed. What cannot be looked into is known by its type."""
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            return _described(value.to_dense(), weights, depth)
        is_weight = isinstance(value, nn.Parameter) or value.untyped_storage().data_ptr() in weights
        return "a weight" if is_weight else sha256(value.detach().cpu().double().numpy().tobytes()).digest()
    if isinstance(value, (*_CONTAINERS, tuple)) and depth < MAX_DEPTH:
        items = value.items() if isinstance(value, dict) else value
        return [_described(item, weights, depth + 1) for item in items]
    try:
        plain = to_plain(value, depth)
    except NotPlainError:
        return type(value).__name__
    return repr(value) if plain is value else _described(plain, weights, depth + 1)
