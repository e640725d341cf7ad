"""Reading YAML so that every value remembers where it was written."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from routelab.config.base import merge
from routelab.errors import InputError

MAX_CHARACTERS = 100_000
MAX_VALUES = 50_000  # after aliases are expanded
MAX_DEPTH = 20

Key = tuple[str | int, ...]

# The values of these keys are text even when they look like a number or a switch.
_TEXT_KEYS = {"name", "control", "extends", "data", "reference", "checkpoint"}
# The keys inside these blocks are names, so their dots do not open nested blocks.
_NAMED_BLOCKS = {"factors", "arms", "control", "labels"}
_SWITCHES = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
_DIGITS = r"[0-9]{1,30}(_[0-9]{1,30}){0,30}"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_REAL = re.compile(rf"[-+]?({_DIGITS}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Origin:
    place: str  # "study.yaml, line 3" or "--set seeds=5"
    folder: Path  # where relative paths start
    block: str = ""  # the key around the value, for one that was lifted out of its file


@dataclass(frozen=True)
class Document:
    values: dict[str, Any]
    origins: dict[Key, Origin]  # the empty key stands for the whole document
    extends: tuple[str, ...] = ()  # of a file just read: its parent as written, then that one's, and so on

    def origin(self, key: Key) -> Origin:
        """Where the key was written, or else the nearest block around it."""
        return next(self.origins[key[:end]] for end in range(len(key), -1, -1) if key[:end] in self.origins)

    def error(self, key: Key, cause: str) -> InputError:
        origin = self.origin(key)
        name = ".".join(filter(None, [origin.block, dotted(key)]))
        return InputError(": ".join(filter(None, [origin.place, name, cause])))

    def path(self, key: Key, text: str) -> Path:
        """The absolute form of a path that was written at `key`."""
        expanded = os.path.expanduser(text)  # noqa: PTH111 (Path's raises on an unknown ~name)
        return (self.origin(key).folder / expanded).resolve()

    def under(self, other: "Document") -> "Document":
        """This document with another's values laid over it."""
        return Document(merge(self.values, other.values), self.origins | other.origins)

    def moved(self, values: dict[str, Any], source: Key, target: Key = ()) -> "Document":
        """A document of `values`, whose part at `target` was written at `source` in this one."""
        block = dotted(source[:1] if target else source)  # a factor's own key is `target`
        inside = {
            target + key[len(source) :]: replace(origin, block=block)
            for key, origin in self.origins.items()
            if key[: len(source)] == source
        }
        return Document(values, {(): self.origin(source)} | inside)


def dotted(key: Iterable[str | int]) -> str:
    return ".".join(map(str, key))


def nest(key: Iterable[str], value: Any) -> Any:
    """Turn ("train", "lr") and 1 into {"train": {"lr": 1}}."""
    for part in reversed(list(key)):
        value = {part: value}
    return value


def as_text(value: Any) -> str:
    """Python values as YAML. Paths become text, and NumPy's numbers and arrays plain ones."""
    return json.dumps(
        value, ensure_ascii=False, default=lambda odd: odd.tolist() if hasattr(odd, "tolist") else str(odd)
    )


def read_document(path: Path | Mapping[str, Any], extended_by: tuple[Path, ...] = ()) -> Document:
    """Read a file or a dictionary of settings, laid over the file that its `extends` names."""
    if isinstance(path, Mapping):
        reader = _Reader("the study", Path.cwd(), numbered=False)
        return _extended(Document(reader.read(as_text(path), ()), reader.origins), extended_by)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    reader = _Reader(str(path), path.resolve().parent, numbered=True)
    document = Document(reader.read(text, ()), reader.origins)
    if not isinstance(document.values, dict):
        raise InputError(f"{path}: expected lines of the form `key: value`")
    return _extended(document, (*extended_by, path.resolve()))


def _extended(document: Document, chain: tuple[Path, ...]) -> Document:
    parent_name = document.values.pop("extends", None)
    if parent_name is None:
        return document
    if not isinstance(parent_name, str):
        raise document.error(("extends",), "expected the name of one file")
    parent = document.path(("extends",), parent_name)
    if parent in chain or len(chain) > MAX_DEPTH:
        raise document.error(("extends",), f"the files form a circle, or a chain of more than {MAX_DEPTH}")
    if not parent.is_file():
        raise document.error(("extends",), f"there is no file {parent}")
    inherited = read_document(parent, chain)
    inherited.values.pop("name", None)  # or a variant would take over its parent's folder
    return replace(inherited.under(document), extends=(parent_name, *inherited.extends))


def overridden(document: Document, assignment: str) -> Document:
    """Apply one `--set KEY=VALUE`. A number in KEY picks a list entry, counted from 0."""
    name, equals, text = assignment.partition("=")
    place = f"--set {assignment}"
    parts = name.strip().split(".")
    if not equals or not all(parts) or len(parts) > MAX_DEPTH:
        raise InputError(f"{place}: expected KEY=VALUE, as in --set seeds=5")
    if parts[0] in ("factors", "control", "labels") and len(parts) > 1:
        parts = [parts[0], dotted(parts[1:])]
    key = tuple(int(part) if re.fullmatch("[0-9]{1,6}", part) else part for part in parts)
    reader = _Reader(place, Path.cwd(), numbered=False)
    value = reader.read(text, key)

    def assign(current: Any, rest: Key) -> Any:
        if not rest:
            both_blocks = isinstance(current, Mapping) and isinstance(value, Mapping)
            return merge(current, value) if both_blocks and key[-1] != "budget" else value
        if isinstance(current, list):
            if not isinstance(rest[0], int) or rest[0] >= len(current):
                raise InputError(
                    f"{place}: {rest[0]} is no position in a list of {len(current)}; count from 0"
                )
            return [assign(entry, rest[1:]) if at == rest[0] else entry for at, entry in enumerate(current)]
        block, part = current if isinstance(current, Mapping) else {}, str(rest[0])
        return {**block, part: assign(None if part == "budget" else block.get(part), rest[1:])}

    origin = reader.origins[key]
    new_blocks = {key[:end]: origin for end in range(1, len(key))}
    return Document(assign(document.values, key), new_blocks | document.origins | reader.origins)


class _Reader:
    """Builds plain values from YAML's nodes. Tags construct nothing, so a file cannot run code."""

    def __init__(self, source: str, folder: Path, *, numbered: bool) -> None:
        self.source, self.folder, self.numbered = source, folder, numbered
        self.origins: dict[Key, Origin] = {}
        self.count = 0

    def read(self, text: str, key: Key) -> Any:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{self.source}: past the limit of {MAX_CHARACTERS:,} characters")
        try:
            self._check_nesting(text)
            node = yaml.compose(text, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            cause = "a tab; YAML needs spaces" if "'\\t'" in str(error.problem) else error.problem
            raise InputError(f"{self._place(mark.line if mark else 0)}: not valid YAML: {cause}") from None
        except yaml.YAMLError as error:
            raise InputError(f"{self.source}: not valid YAML: {str(error).splitlines()[0]}") from None
        self.origins[key] = Origin(self.source, self.folder)
        return None if node is None else self._value(node, key, 0)

    def _check_nesting(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, Loader=yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{self.source}: nested past the limit of {MAX_DEPTH} levels")

    def _place(self, line: int) -> str:
        return f"{self.source}, line {line + 1}" if self.numbered else self.source

    def _value(self, node: yaml.Node, key: Key, depth: int) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or max(depth, len(key)) > MAX_DEPTH:
            raise InputError(f"{self.source}: past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            for position, entry in enumerate(node.value):
                self.origins[(*key, position)] = Origin(self._place(entry.start_mark.line), self.folder)
            return [self._value(entry, (*key, at), depth + 1) for at, entry in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        is_text = bool(key) and (key[-1] in _TEXT_KEYS or key[0] == "labels")
        return node.value if node.style else plain_value(node.value, is_text)

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        block: dict[str, Any] = {}
        # Merge keys go first, so that the block's own keys replace their origins.
        for name, content in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            origin = Origin(self._place(name.start_mark.line), self.folder)
            if not isinstance(name, yaml.ScalarNode):
                raise InputError(f"{origin.place}: a key must be a plain name")
            if name.value == "<<" and isinstance(content, yaml.MappingNode):
                inherited = merge(inherited, self._value(content, key, depth + 1))
                continue
            named = len(key) == 1 and key[0] in _NAMED_BLOCKS
            parts = (name.value,) if named else tuple(name.value.split(".", MAX_DEPTH))
            inner = block
            for end, part in enumerate(parts, 1):
                here, last = key + parts[:end], end == len(parts)
                if part in inner and (last or not isinstance(inner[part], dict)):
                    earlier = self.origins[here].place
                    raise InputError(f"{origin.place}: {dotted(here)}: repeated key, also at {earlier}")
                self.origins[here] = origin
                inner = inner.setdefault(part, self._value(content, here, depth + 1) if last else {})
        return merge(inherited, block)


def plain_value(text: str, is_text: bool) -> Any:
    """Unlike in YAML 1.1, 1e-4 is a number, 010 is ten, and 1:30 and dates are text."""
    if text.lower() in ("", "~", "null"):
        return None
    if is_text:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _SWITCHES.get(text.lower(), text)
