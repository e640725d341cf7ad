"""The state that a plug-in keeps in Python: in its modules' globals, and in its classes and objects.

A state_dict misses it, so checkpoints and policy files hold whatever has changed since the parts were built.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from routelab.config.registry import Registry
from routelab.policy.plain_values import NotPlainError, from_plain, to_plain

_IN_PART = "part "  # leads the names of what a built part keeps
_TORCHS_OWN = set(vars(nn.Module()))


class PythonState:
    def __init__(self, registry: Registry, parts: Sequence[object]) -> None:
        self._registry, self._parts = registry, parts
        self._first = {name: _fingerprint(value) for name, value in self._values().items()}

    def changes(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._values().items()
            if _fingerprint(value) != self._first.get(name)
        }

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
            if type(old) is type(new) and isinstance(old, dict | list | set | deque):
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
                    with suppress(NotPlainError):  # if a result depends on it, the smoke test finds out
                        values[f"{place}.{name}"] = to_plain(value)
        return values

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


def _fingerprint(plain: Any) -> bytes:
    def without_tensors(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return np.asarray(value.cpu().double()).tobytes()
        if isinstance(value, dict):
            return [(key, without_tensors(inner)) for key, inner in value.items()]
        return [without_tensors(inner) for inner in value] if isinstance(value, list | tuple) else repr(value)

    return repr(without_tensors(plain)).encode()
