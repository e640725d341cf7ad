"""Runs plug-in files and collects the parts that they mark."""

import hashlib
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import create_model

from routelab.config.base import Settings
from routelab.config.parts import Part, Plugin, set_plugin_parts
from routelab.errors import InputError

MAX_BYTES = 1_000_000
_MARKS = "__routelab_parts__"

Target = TypeVar("Target", bound=Callable[..., Any])

_in_use: tuple[Plugin, ...] = ()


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
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if path.suffix != ".py" or len(source) > MAX_BYTES:
        raise InputError(f"{path}: a plug-in is one .py file of at most {MAX_BYTES:,} bytes")
    return Plugin(str(path), source)


def plugins_in_use() -> tuple[Plugin, ...]:
    return _in_use


def use_plugins(plugins: Iterable[Plugin]) -> None:
    """Make these the only plug-ins of this process."""
    global _in_use
    if (wanted := tuple(plugins)) != _in_use:
        set_plugin_parts([part for plugin in wanted for part in _run(plugin)])
        _in_use = wanted


@contextmanager
def blaming(plugins: Sequence[Plugin], otherwise: str) -> Iterator[None]:
    """Turn any error into one that names the plug-in's line, or `otherwise` if none is in the traceback."""
    try:
        yield
    except Exception as error:
        lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            lines.append((error.filename or "", error.lineno))
        paths = {plugin.path for plugin in plugins}
        places = [otherwise] + [f"{path}, line {line}" for path, line in lines if path in paths and line]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{places[-1]}: {cause}") from error


def _run(plugin: Plugin) -> list[Part]:
    module = ModuleType(f"routelab_plugin_{hashlib.sha256(plugin.source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = plugin.path, module
    with blaming([plugin], plugin.path):
        code = compile(plugin.source, plugin.path, "exec", dont_inherit=True)
        # Tracebacks then show this very text, also on a node that lacks the file.
        linecache.cache[plugin.path] = (0, None, decode_source(plugin.source).splitlines(True), plugin.path)
        exec(code, vars(module))
    parts = []
    for kind, name, target, line in vars(module).get(_MARKS, []):
        with blaming([plugin], f"{plugin.path}, line {line}"):
            if kind == "problem" and getattr(target, "data", None) not in ("cvrp", "tsp"):
                raise InputError('a problem is a class with data = "cvrp" or "tsp"')
            parts.append(Part(kind, name, target, plugin, line, _own_settings(name, target)))
    if not parts:
        raise InputError(f'{plugin.path}: it adds nothing; mark a part, as in @plugins.loss("mine")')
    return parts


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
