"""The parts that a study can name: the built-in ones, and those of its plug-ins."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Self

from pydantic import PrivateAttr

from routelab.config.base import Settings
from routelab.config.parts import BUILT_IN_PARTS, Options, Part
from routelab.config.plugin_files import blaming, run_plugin
from routelab.config.plugin_modules import Plugin
from routelab.errors import InputError


@dataclass(frozen=True, repr=False)
class Registry:
    """Each one runs its plug-ins when first asked for a part, in modules of its own."""

    plugins: tuple[Plugin, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, (self.plugins,)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def reloaded(self) -> "Registry":
        """The same parts, without the state that their modules have gathered."""
        return Registry(self.plugins)

    @cached_property
    def modules(self) -> dict[str, ModuleType]:
        """The plug-ins' files and local modules that have run so far, by path."""
        return {}

    @property
    def files(self) -> list[str]:
        return [path for plugin in self.plugins for path in plugin.files]

    @cached_property
    def _parts(self) -> dict[str, dict[str, Part]]:
        added: dict[str, Part] = {}
        for part in (part for plugin in self.plugins for part in run_plugin(plugin, self.modules)):
            # Across kinds too, because a part's options stand under its name alone.
            if (twin := added.setdefault(part.name, part)) is not part:
                raise InputError(
                    f"{part.place}: the name {part.name} is taken by a {twin.kind} of {twin.place}"
                )
        parts: dict[str, dict[str, Part]] = {}
        # A plug-in's name wins, so that a new built-in part breaks nobody's file.
        for part in (*BUILT_IN_PARTS, *added.values()):
            parts.setdefault(part.kind, {})[part.name] = part
        return parts

    def parts_of(self, kind: str) -> dict[str, Part]:
        return self._parts[kind]

    def find(self, kind: str, name: str) -> Part:
        if name not in self.parts_of(kind):
            raise InputError(f"there is no {kind.replace('_', ' ')} {name}; is its plug-in missing?")
        return self.parts_of(kind)[name]

    def problem(self, name: str, options: Options | None = None) -> Any:
        """A new `Problem`, with its rules."""
        part = self.find("problem", name)
        problem = _made(part, part.bound(options or {}))
        if part.plugin and (drawing := problem.drawing_class()) is not part.target:
            others = self.parts_of("problem").values()
            problem.drawn_by = next((other.name for other in others if other.target is drawing), "")
        return problem

    def share_rules(self, problem: str, other: str) -> bool:
        """As the variants do, so that one's policy can be fine-tuned on another."""
        return self.find("problem", problem).target == self.find("problem", other).target

    def definition(self, name: str, options: Options | None = None) -> Any:
        """A problem's `Definition`. A built-in one stands beside its rules, and loads without torch."""
        part = self.find("problem", name)
        if part.plugin:
            return self.problem(name, options)
        return _made(part, _built_in_definition(str(part.target)))


@cache
def _built_in_definition(rules: str) -> Any:
    return resolve_name(f"routelab.{rules.replace('.rules:', '.definition:')}Definition")


def _made(part: Part, make: Callable[[], Any]) -> Any:
    if part.plugin:
        with blaming(part.plugin.files, part.place):
            problem = make()
    else:
        problem = make()
        problem.data = part.name  # several names may share a class
    problem.name = part.name
    return problem


NO_PLUGINS = Registry()


class PartSettings(Settings):
    """Settings that name parts. They keep the registry that they were validated with, as its `context`."""

    _registry: Registry = PrivateAttr()

    def model_post_init(self, context: Registry | None, /) -> None:
        self._registry = context or NO_PLUGINS

    @property
    def registry(self) -> Registry:
        return self._registry

    def reloaded(self) -> Self:
        """With fresh modules for their plug-ins."""
        return self.model_validate(self.model_dump(), context=self.registry.reloaded())
