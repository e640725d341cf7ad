"""Test data by name: a standard set, a generated set, a file or a folder."""

import hashlib
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import MAX_DEMAND, ProblemSettings
from routelab.config.scoring import is_named_set
from routelab.errors import InputError
from routelab.instances import arrays, tsplib
from routelab.instances.definition import Definition
from routelab.instances.generators import STANDARD_COUNT, STANDARD_SEED, generate, has_own_units, standard_set
from routelab.instances.solutions import SOLVER_PREFIXES, companions, settle_rounding
from routelab.instances.types import Instances
from routelab.instances.validation import MAX_ARRAY_BYTES, check_size, posed

SUFFIXES = (*tsplib.SUFFIXES, *arrays.SUFFIXES)
GENERATED_COUNT = 1_000


@dataclass(frozen=True)
class Part:
    """Instances of one size, from one source."""

    instances: Instances
    names: list[str]
    path: Path | None = None  # None for a standard or generated set
    first: int = 0  # the place of the first instance in its file
    depot: int = 0  # the depot's zero-based place in a .vrp file
    small: bool = False  # in units so small that they are scaled up for the policy, or not rounded


@dataclass(frozen=True)
class Dataset:
    parts: list[Part]
    refused: list[str] = field(default_factory=list)  # a folder's unusable files, each with its cause
    notices: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(len(part.names) for part in self.parts)

    @property
    def problem(self) -> str:
        return self.parts[0].instances.problem

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    @cached_property
    def digest(self) -> str:
        """A hash of the instances themselves, whatever the files' names and formatting."""
        hashes = "".join(digest for part in self.parts for digest in instance_hashes(part.instances))
        return hashlib.sha256(hashes.encode()).hexdigest()[:16]


def instance_hashes(instances: Instances) -> list[str]:
    """They cover every field, except where it has its neutral value throughout the instance."""
    count, fields = len(instances), dict(instances.fields)
    kind = f"{instances.problem} {instances.distance}".encode()
    # The first release hashed these two for every problem, without their names.
    demand = fields.pop("demand", np.zeros((count, instances.nodes)))
    columns = [instances.coordinates.reshape(count, -1), demand, fields.pop("capacity", np.ones(count))]
    hashes = [hashlib.sha256(kind + row.tobytes()) for row in np.column_stack(columns).astype("<f8")]
    for declared in sorted((f for f in instances.schema if f.name in fields), key=lambda f: f.name):
        rows = fields[declared.name].reshape(count, -1).astype("<f8")
        for row in np.flatnonzero((rows != declared.neutral).any(axis=1)):
            hashes[row].update(declared.name.encode() + rows[row].tobytes())
    return [digest.hexdigest() for digest in hashes]


def load_dataset(
    spec: str, limit: int | None = None, problem: str | None = None, registry: Registry = NO_PLUGINS
) -> Dataset:
    """The first `limit` instances of `spec`. Given a `problem`, data for another one is refused."""
    if is_named_set(spec):
        part = _named_part(spec, limit, registry.reloaded())
        if problem and not registry.definition(problem).solves(part.instances.problem):
            raise InputError(
                f"{spec}: it holds {part.instances.problem} data, and the policy is for {problem}"
            )
        return Dataset([part])
    root = _root(spec)
    parts: list[Part] = []
    refused: list[str] = []
    notices: list[str] = []
    count = 0
    for name, path in _data_files(root).items():
        try:
            found = [_posed(part, problem, registry) for part in _read(path, name, path != root, notices)]
        except InputError as error:
            if path == root:
                raise
            refused.append(str(error))
            continue
        for part in found:
            wanted = slice(None if limit is None else max(0, limit - count))
            if names := part.names[wanted]:
                parts.append(replace(part, instances=part.instances[wanted], names=names))
                count += len(names)
        if count == limit:
            break
    if not parts:
        raise InputError("\n  ".join([f"{root}: every file was refused", *refused]))
    if len(kinds := sorted({part.instances.problem for part in parts})) > 1:
        both = " and ".join(kinds[:2])
        raise InputError(f"{root}: it holds both {both} instances; give each a folder of its own")
    return Dataset(parts, refused, notices)


def data_fingerprint(spec: str, registry: Registry = NO_PLUGINS) -> str:
    """Changes whenever the data or a solution supplied with it does. It parses no file."""
    if is_named_set(spec):
        source, problem = _parse_name(spec, registry)
        plugin = registry.find("generator", problem.distribution).plugin
        code = plugin.digest + " in its own units" * has_own_units(problem) if plugin else ""
        own = registry.find("problem", problem.name).plugin
        return f"{source}:{problem.name}{problem.size}{problem.suffix}{code}{own.digest if own else ''}"
    digest = hashlib.sha256()
    for name, path in _data_files(_root(spec)).items():
        digest.update(name.encode(errors="replace"))
        for file in [path, *companions(path)]:
            with suppress(InputError, OSError):  # loading will refuse these files unread
                if file.stat().st_size <= MAX_ARRAY_BYTES:
                    digest.update(file_hash(file))
    return digest.hexdigest()


def file_hash(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _parse_name(spec: str, registry: Registry) -> tuple[str, ProblemSettings]:
    sources = ["standard", *registry.parts_of("generator")]
    problems = "|".join(sorted(registry.parts_of("problem"), key=len, reverse=True))
    pattern = rf"({'|'.join(sources)}):({problems})([0-9]{{1,9}})(?:-q([0-9]{{1,9}})|-(const|unif))?"
    if not (match := re.fullmatch(pattern, "".join(spec.lower().split()))):
        raise InputError(
            f"{spec}: a named set is one of {', '.join(sources)}, then a problem and a size,"
            " as in standard:cvrp20 or clustered:tsp100"
        )
    source, name, size, definition = match[1], match[2], int(match[3]), registry.definition(match[2])
    _check_named_size(spec, definition, size, 1)
    given = {"name": name, "size": size, "distribution": "uniform" if source == "standard" else source}
    for key, value in {"capacity": match[4] and int(match[4]), "prizes": match[5]}.items():
        if value is not None and key not in definition.settings:
            raise InputError(f"{spec}: the {name} has no {key} to choose")
        given |= {} if value is None else {key: value}
    if match[4] and int(match[4]) < MAX_DEMAND:
        raise InputError(f"{spec}: the capacity is at least {MAX_DEMAND}")
    return source, ProblemSettings.model_validate(given, context=registry)


def _check_named_size(spec: str, problem: Definition, size: int, count: int) -> None:
    try:
        check_size(problem, size + problem.depots, count)
    except ValueError as error:
        raise InputError(f"{spec}: {error}") from None


def _named_part(spec: str, limit: int | None, registry: Registry) -> Part:
    source, problem = _parse_name(spec, registry)
    if source == "standard":
        instances = standard_set(problem)[np.arange(min(limit or STANDARD_COUNT, STANDARD_COUNT))]
    else:
        _check_named_size(spec, problem.definition, problem.largest_size, limit or GENERATED_COUNT)
        instances = generate(problem, STANDARD_SEED, "test", 0, limit or GENERATED_COUNT)
    return Part(instances, [str(row) for row in range(len(instances))])


def _posed(part: Part, problem: str | None, registry: Registry) -> Part:
    """A file's instances, as the problem that they pose to a policy for `problem`."""
    found = part.instances.problem
    if problem is None or (name := registry.definition(problem).read_as(found)) == found:
        return part
    try:
        return replace(part, instances=posed(part.instances, registry.definition(name), part.first))
    except ValueError as error:
        raise InputError(
            f"{part.path}: it holds {found} data, and the policy is for {problem}: {error}"
        ) from None


def _root(spec: str) -> Path:
    if not spec.strip():
        raise InputError("an empty text names no data; give a file, a folder or standard:cvrp20")
    return Path(os.path.expanduser(spec))  # noqa: PTH111 (Path's raises on an unknown ~name)


def _data_files(root: Path) -> dict[str, Path]:
    """Files by name: the stem, or the path inside the folder where stems repeat."""
    kinds = ", ".join(SUFFIXES)
    if not root.exists():
        raise InputError(f"{root}: there is no such file or folder")
    if not root.is_dir():
        if root.suffix.lower() not in SUFFIXES or not root.is_file():
            raise InputError(f"{root}: instances are read from these files only: {kinds}")
        return {root.stem: root}
    files = [
        path
        for path in sorted(root.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(step.startswith(".") for step in path.relative_to(root).parts)
    ]
    results = {path.with_name(f"{prefix}{path.stem}.pkl") for path in files for prefix in SOLVER_PREFIXES}
    files = [path for path in files if path not in results]
    if not files:
        raise InputError(f"{root}: the folder holds none of these files: {kinds}")
    uses = Counter(path.stem for path in files)
    return {path.stem if uses[path.stem] == 1 else path.relative_to(root).as_posix(): path for path in files}


def _read(path: Path, name: str, in_folder: bool, notices: list[str]) -> list[Part]:
    if path.suffix.lower() in tsplib.SUFFIXES:
        file = tsplib.read_tsplib(path)
        instances = settle_rounding(file.instances, path, file.depot)
        notices += file.notices
        rule, extent = instances.distance, np.ptp(instances.coordinates, axis=1).max()
        if small := bool(rule in ("EUC_2D", "CEIL_2D") and 0 < extent <= 1):
            instances = replace(instances, distance="exact")
            notices.append(f"{path}: all distances are below 1.5, so they are not rounded as {rule} says")
        elif rule == "EUC_2D" and extent < 10:
            notices.append(f"{path}: EUC_2D rounds each distance to a whole number, and all are below 15")
        return [Part(instances, [name], path, depot=file.depot, small=small)]
    parts, first = [], 0
    for instances in arrays.read_arrays(path):
        names = [f"{name}/{row}" if in_folder else str(row) for row in range(first, first + len(instances))]
        points = instances.coordinates
        inside = points.min() >= 0 and points.max() <= 1
        small = bool(inside and not np.array_equal(instances.unit_coordinates(), points))
        parts.append(Part(instances, names, path, first, small=small))
        first += len(instances)
    return parts
