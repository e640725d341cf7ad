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
from routelab.instances.generators import STANDARD_COUNT, STANDARD_SEED, generate, has_own_units, standard_set
from routelab.instances.solutions import SOLVER_PREFIXES, companions, settle_rounding
from routelab.instances.types import Instances
from routelab.instances.validation import MAX_ARRAY_BYTES, check_size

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
    kind = f"{instances.problem} {instances.distance}".encode()
    columns = [instances.coordinates.reshape(len(instances), -1), instances.demand, instances.capacity]
    return [
        hashlib.sha256(kind + row.tobytes()).hexdigest() for row in np.column_stack(columns).astype("<f8")
    ]


def load_dataset(
    spec: str, limit: int | None = None, problem: str | None = None, registry: Registry = NO_PLUGINS
) -> Dataset:
    """The first `limit` instances of `spec`. Given a `problem`, data for another one is refused."""
    if is_named_set(spec):
        return Dataset([_for_problem(_named_part(spec, limit, registry.reloaded()), problem, spec)])
    root = _root(spec)
    parts: list[Part] = []
    refused: list[str] = []
    notices: list[str] = []
    count = 0
    for name, path in _data_files(root).items():
        try:
            found = _read(path, name, path != root, notices)
            _for_problem(found[0], problem, path)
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
    if len({part.instances.problem for part in parts}) > 1:
        raise InputError(f"{root}: it holds both TSP and CVRP instances; give each a folder of its own")
    return Dataset(parts, refused, notices)


def data_fingerprint(spec: str, registry: Registry = NO_PLUGINS) -> str:
    """Changes whenever the data or a solution supplied with it does. It parses no file."""
    if is_named_set(spec):
        source, problem = _parse_name(spec, registry)
        plugin = registry.find("generator", problem.distribution).plugin
        capacity = f"-q{problem.capacity}" if problem.capacity else ""
        code = plugin.digest + " in its own units" * has_own_units(problem) if plugin else ""
        return f"{source}:{problem.name}{problem.size}{capacity}{code}"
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
    match = re.fullmatch(
        rf"({'|'.join(sources)}):(cvrp|tsp)([0-9]{{1,9}})(?:-q([0-9]{{1,9}}))?", "".join(spec.lower().split())
    )
    if not match:
        raise InputError(
            f"{spec}: a named set is one of {', '.join(sources)}, then a problem and a size,"
            " as in standard:cvrp20 or clustered:tsp100"
        )
    source, name, size = match[1], match[2], int(match[3])
    _check_named_size(spec, name, size, 1)
    distribution = "uniform" if source == "standard" else source
    capacity = int(match[4]) if match[4] else None
    if capacity is not None and (name == "tsp" or capacity < MAX_DEMAND):
        raise InputError(f"{spec}: only a cvrp has a capacity, and it is at least {MAX_DEMAND}")
    given = {"name": name, "size": size, "capacity": capacity, "distribution": distribution}
    return source, ProblemSettings.model_validate(given, context=registry)


def _check_named_size(spec: str, problem: str, size: int, count: int) -> None:
    try:
        check_size(problem, size + (problem == "cvrp"), count)
    except ValueError as error:
        raise InputError(f"{spec}: {error}") from None


def _named_part(spec: str, limit: int | None, registry: Registry) -> Part:
    source, problem = _parse_name(spec, registry)
    if source == "standard":
        instances = standard_set(problem)[np.arange(min(limit or STANDARD_COUNT, STANDARD_COUNT))]
    else:
        _check_named_size(spec, problem.name, problem.largest_size, limit or GENERATED_COUNT)
        instances = generate(problem, STANDARD_SEED, "test", 0, limit or GENERATED_COUNT)
    return Part(instances, [str(row) for row in range(len(instances))])


def _for_problem(part: Part, problem: str | None, source: object) -> Part:
    if problem not in (None, part.instances.problem):
        raise InputError(f"{source}: it holds {part.instances.problem} data, and the policy is for {problem}")
    return part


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
