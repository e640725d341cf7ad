"""Runs plug-in files and collects the parts that they mark."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import create_model

from routelab.config.base import Settings
from routelab.config.parts import BUILT_IN_PARTS, VARIANTS, Part
from routelab.config.plugin_modules import Collector, Importer, Plugin, read_source
from routelab.config.upgrades import UPGRADE, upgrade_step
from routelab.errors import InputError, RunError

_MARKS = "__routelab_parts__"

Target = TypeVar("Target", bound=Callable[..., Any])


def marker(kind: str) -> Callable[[str], Callable[[Target], Target]]:
    """A decorator that gives a part its name. It notes the part in its own file and changes nothing else."""

    def named(name: str) -> Callable[[Target], Target]:
        start = "q" if kind == "query_term" else "[a-z]"
        if not isinstance(name, str) or not re.fullmatch(f"{start}[a-z0-9_]{{1,40}}", name):
            example = "q_mine" if kind == "query_term" else "mine"
            raise ValueError(f'give it a lower-case name, as in @plugins.{kind}("{example}")')
        caller = sys._getframe(1)
        marks, line = caller.f_globals.setdefault(_MARKS, []), caller.f_lineno

        def mark(target: Target) -> Target:
            marks.append((kind, name, target, line))
            return target

        return mark

    return named


def read_plugin(path: Path) -> Plugin:
    """The file with the local modules that it imports. Finding those runs it."""
    collector = Collector(read_source("", path.resolve()))
    with blaming(collector.loaded_paths(), str(path)):
        return collector.collect()


@contextmanager
def blaming(files: Iterable[str], otherwise: str = "") -> Iterator[None]:
    """Turn any error into one that names the plug-in's line, or `otherwise` if none is in the traceback.

    Without `otherwise`, errors from elsewhere and those that routelab words itself pass as they are.
    """
    try:
        yield
    except Exception as error:
        lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            lines.append((error.filename or "", error.lineno))
        paths = set(files)
        places = [otherwise] + [f"{path}, line {line}" for path, line in lines if path in paths and line]
        if not otherwise and (len(places) == 1 or isinstance(error, InputError | RunError)):
            raise
        is_worded = isinstance(error, InputError)
        cause = error if is_worded else f"{type(error).__name__}: {error}{upgrade_step(error)}"
        raise InputError(f"{places[-1]}: {cause}") from error


def run_plugin(plugin: Plugin, loaded: dict[str, ModuleType]) -> list[Part]:
    """The parts that it marks. Its modules are added to `loaded`."""
    with blaming(plugin.files, plugin.path):
        module = Importer(plugin.modules, loaded).run(plugin.main)
    parts = []
    for kind, name, target, line in vars(module).get(_MARKS, []):
        with blaming(plugin.files, f"{plugin.path}, line {line}"):
            if kind == "problem":
                _check_problem(target)
            parts.append(Part(kind, name, target, plugin, line, _own_settings(name, target)))
    if not parts:
        raise InputError(f'{plugin.path}: it adds nothing; mark a part, as in @plugins.loss("mine")')
    return parts


def _check_problem(target: Any) -> None:
    if not hasattr(target, "posed_on"):
        raise InputError("a problem is a subclass of plugins.Problem, or of a built-in one such as Cvrp")
    parents = {f"{base.__module__}:{base.__name__}" for base in target.__mro__}
    rules = {part.name: f"routelab.{part.target}" for part in BUILT_IN_PARTS if part.kind == "problem"}
    is_variant = target.data in VARIANTS and rules[VARIANTS[-1]] in parents
    # `data` names the instances, so under another problem's rules a tour would get that one's references.
    if target.data and rules.get(target.data) not in parents and not is_variant:
        raise InputError(
            f"data = {target.data!r} does not bring that problem's fields and checker. Subclass the built-in"
            f" problem instead; only a subclass of Vrp sets data, to a variant such as 'vrptw' {UPGRADE}"
        )


def _own_settings(name: str, target: Callable[..., Any]) -> type[Settings] | None:
    fields: dict[str, Any] = {}
    for argument in inspect.signature(target, eval_str=True).parameters.values():
        if argument.kind is argument.KEYWORD_ONLY:
            if argument.empty in (argument.annotation, argument.default):
                raise InputError(f"the setting {argument.name} needs a type and a default")
            if not isinstance(argument.default, bool | int | float | str | list | None):
                raise InputError(f"the setting {argument.name} must be a number, a switch, text or a list")
            fields[argument.name] = (argument.annotation, argument.default)
    return create_model(name, __base__=Settings, **fields) if fields else None
