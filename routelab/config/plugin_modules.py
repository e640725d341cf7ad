"""A plug-in's file and the local modules that it imports: finding them, and running them from their text.

They stay out of Python's own cache of imports. So every run can start from fresh modules, and two studies
in one process can each have a `helper` of their own.
"""

import ast
import builtins
import hashlib
import importlib
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from routelab.errors import InputError

MAX_BYTES = 1_000_000
MAX_MODULES = 1_000
MODULE_PREFIX = "routelab_plugin_"


@dataclass(frozen=True)
class Source:
    name: str  # as in an import statement
    path: str  # of a .py file, or of a package's folder that has no __init__.py
    text: bytes
    is_package: bool = False


@dataclass(frozen=True)
class Plugin:
    """It travels by content, so that workers run exactly what the run keys hashed."""

    main: Source
    modules: tuple[Source, ...] = ()  # the local ones that it imports, directly or not
    installed: tuple[str, ...] = ()  # the top-level names of the others

    @property
    def path(self) -> str:
        return self.main.path

    @property
    def files(self) -> list[str]:
        return [source.path for source in (self.main, *self.modules) if source.path.endswith(".py")]

    @property
    def digest(self) -> str:
        imported = (hashlib.sha256(f"{each.name}\0".encode() + each.text).digest() for each in self.modules)
        return hashlib.sha256(self.main.text + b"".join(imported)).hexdigest()


def read_source(name: str, path: Path, *, is_package: bool = False) -> Source:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if path.suffix != ".py" or len(text) > MAX_BYTES:
        raise InputError(f"{path}: a plug-in and its modules are .py files of at most {MAX_BYTES:,} bytes")
    return Source(name, str(path), text, is_package)


class Importer:
    """Runs sources, and serves their import statements from the same sources."""

    def __init__(self, sources: Sequence[Source], loaded: dict[str, ModuleType]) -> None:
        """`loaded` is by path. Plug-ins that share it share the modules that both import."""
        self.sources, self.loaded = {source.name: source for source in sources}, loaded

    def find(self, name: str) -> Source | None:
        return self.sources.get(name)

    def run(self, source: Source, parent: ModuleType | None = None) -> ModuleType:
        if source.path in self.loaded:
            return self.loaded[source.path]
        module = ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(source.path.encode()).hexdigest()[:16]}")
        module.__file__ = source.path
        module.__package__ = source.name if source.is_package else source.name.rpartition(".")[0]
        if source.is_package:
            module.__path__ = [source.path.removesuffix("__init__.py")]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # Dataclasses and `inspect` look a class's module up by its name.
        self.loaded[source.path] = sys.modules[module.__name__] = module
        if parent is not None:
            setattr(parent, source.name.rpartition(".")[2], module)
        try:
            code = compile(source.text, source.path, "exec", dont_inherit=True)
            # Tracebacks then show this very text, also on a node that lacks the file.
            linecache.cache[source.path] = (0, None, decode_source(source.text).splitlines(True), source.path)
            exec(code, vars(module))
        except BaseException:
            del self.loaded[source.path]
            raise
        return module

    def _load(self, name: str) -> ModuleType:
        parent = self._load(name.rpartition(".")[0]) if "." in name else None
        if (source := self.find(name)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return self.run(source, parent)

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        name = resolve_name("." * level + name, (globals or {}).get("__package__"))
        top = name.partition(".")[0]
        if self.find(top) is None:
            module = builtins.__import__(name, globals, locals, fromlist or ())
            return self._own_importlib() if module is importlib else module
        module = self._load(name)
        for item in getattr(module, "__all__", ()) if fromlist == ("*",) else fromlist or ():
            if not hasattr(module, item) and self.find(f"{name}.{item}"):
                self._load(f"{name}.{item}")
        return module if fromlist else self._load(top)

    def _own_importlib(self) -> ModuleType:
        """importlib, with an `import_module` that serves the same sources."""

        def import_module(name: str, package: str | None = None) -> ModuleType:
            if package and package.startswith(MODULE_PREFIX):  # a module's __name__
                package = sys.modules[package].__package__
            name = resolve_name(name, package)
            return self._load(name) if self.find(name.partition(".")[0]) else importlib.import_module(name)

        module = ModuleType("importlib")
        vars(module).update(import_module=import_module, __getattr__=partial(getattr, importlib))
        return module


class Collector(Importer):
    """Looks on the disk: beside the plug-in, in the current folder, and then where Python looks."""

    def __init__(self, main: Source) -> None:
        super().__init__([], {})
        self.main, self.installed = main, set[str]()

    def loaded_paths(self) -> Iterator[str]:
        """Lazily, so that it covers what was found by the time of an error."""
        yield self.main.path
        yield from (source.path for source in self.sources.values())

    def collect(self) -> Plugin:
        self.run(self.main)  # first, because it may add to sys.path
        unread, read = [self.main], {self.main.name}
        while unread:
            for name in _imported_names(unread.pop()):  # also those inside functions
                self.find(name)
            unread += [source for name, source in self.sources.items() if name not in read]
            read |= self.sources.keys()
        modules = tuple(source for _, source in sorted(self.sources.items()))
        return Plugin(self.main, modules, tuple(sorted(self.installed)))

    def find(self, name: str) -> Source | None:
        if name not in self.sources and (source := self._locate(name)):
            if len(self.sources) == MAX_MODULES:
                raise InputError(f"it imports more than the limit of {MAX_MODULES:,} local modules")
            self.sources[name] = source
        return self.sources.get(name)

    def _locate(self, name: str) -> Source | None:
        package, _, last = name.rpartition(".")
        if package:
            if (parent := self.find(package)) is None or not parent.is_package:
                return None
            spec = PathFinder.find_spec(last, [parent.path.removesuffix("__init__.py")])
        elif name in sys.stdlib_module_names or name in ("routelab", "__main__"):
            return None
        else:
            folders = [str(Path(self.main.path).parent), str(Path.cwd()), *sys.path]
            PathFinder.invalidate_caches()
            spec = PathFinder.find_spec(name, folders) or find_spec(name)
            if spec and spec.origin == self.main.path:  # muon.py may wrap the library muon
                spec = PathFinder.find_spec(name, list(filter(_is_installed, folders))) or spec
        if spec is None:
            return None
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        if not places or any(map(_is_installed, places)) or (not package and _is_compiled(spec.origin)):
            self.installed.add(name)
            return None
        if spec.origin is None:
            return Source(name, places[0], b"", is_package=True)
        return read_source(name, Path(spec.origin), is_package=spec.submodule_search_locations is not None)


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def _is_compiled(origin: str | None) -> bool:
    """Only Python's own importer can load an extension module, or a package that holds one."""
    path = Path(origin or "")
    files = path.parent.rglob("*") if path.name == "__init__.py" else [path]
    return any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)


def _imported_names(source: Source) -> Iterator[str]:
    package = source.name if source.is_package else source.name.rpartition(".")[0]
    for node in ast.walk(ast.parse(source.text, source.path)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level) if level <= package.count(".") + bool(package):
                base = resolve_name("." * level + (module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in names))
            case ast.Call(function, [ast.Constant(str(name))]) if "import_module" in ast.unparse(function):
                yield name
            case ast.Call(function, [ast.Constant(str(name)), _]) if "import_module" in ast.unparse(function):
                yield package + name if name.startswith(".") else name
