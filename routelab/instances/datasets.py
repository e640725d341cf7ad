"""Test data by name: a standard set, a generated set, a file or a folder."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import MAX_DEMAND, ProblemSettings
from routelab.config.scoring import ScoringSettings, is_named_set
from routelab.errors import InputError
from routelab.instances.data_files import FileReader, Part, data_files, data_root
from routelab.instances.definition import Definition
from routelab.instances.generators import STANDARD_COUNT, STANDARD_SEED, generate, has_own_units, standard_set
from routelab.instances.opening import MAX_SET_BYTES, file_hash
from routelab.instances.solutions import companions
from routelab.instances.types import Instances
from routelab.instances.validation import check_size

GENERATED_COUNT = 1_000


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
    spec: str,
    limit: int | None = None,
    problem: str | None = None,
    registry: Registry = NO_PLUGINS,
    capacity: int | None = None,
) -> Dataset:
    """The first `limit` instances of `spec`. Given a `problem`, data for another one is refused."""
    if is_named_set(spec):
        if capacity is not None:
            raise InputError(f"{spec}: a named set takes its capacity in its name, as in {spec}-q{capacity}")
        part = _named_part(spec, limit, registry.reloaded())
        if problem and not registry.definition(problem).solves(part.instances.problem):
            raise InputError(
                f"{spec}: it holds {part.instances.problem} data, and the policy is for {problem}"
            )
        return Dataset([part])
    root = data_root(spec)
    parts: list[Part] = []
    refused: list[str] = []
    reader = FileReader(registry.definition(problem) if problem else None, registry, capacity, refused, [])
    count = 0
    for name, path in data_files(root).items():
        try:
            found = reader.read(path, name, path != root)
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
        every = "file" if root.is_dir() else "instance"
        raise InputError("\n  ".join([f"{root}: every {every} was refused", *refused]))
    if not problem and len({part.instances.depots for part in parts}) > 1:
        both = " and ".join(sorted({part.instances.problem for part in parts})[:2])
        raise InputError(f"{root}: it holds both {both} instances; give each a folder of its own")
    return Dataset(parts, refused, reader.notices)


def load_test_data(test: ScoringSettings, registry: Registry = NO_PLUGINS) -> Dataset:
    return load_dataset(test.data, test.limit, test.problem, registry, test.capacity)


def data_fingerprint(spec: str, registry: Registry = NO_PLUGINS) -> str:
    """Changes whenever the data or a solution supplied with it does. It parses no file."""
    if is_named_set(spec):
        source, problem = _parse_name(spec, registry)
        plugin = registry.find("generator", problem.distribution).plugin
        code = plugin.digest + " in its own units" * has_own_units(problem) if plugin else ""
        own = registry.find("problem", problem.name).plugin
        return f"{source}:{problem.name}{problem.size}{problem.suffix}{code}{own.digest if own else ''}"
    digest = hashlib.sha256()
    for name, path in data_files(data_root(spec)).items():
        digest.update(name.encode(errors="replace"))
        for file in [path, *companions(path)]:
            with suppress(InputError, OSError):  # loading will refuse these files unread
                if file.stat().st_size <= MAX_SET_BYTES:
                    digest.update(file_hash(file))
    return digest.hexdigest()


def _parse_name(spec: str, registry: Registry) -> tuple[str, ProblemSettings]:
    sources = ["standard", *registry.parts_of("generator")]
    # A plug-in cvrp2 must not turn cvrp20 into no customers, or cvrp250 into 50 of its parent's.
    names = [
        n for n in registry.parts_of("problem") if not n[-1].isdigit() or registry.definition(n).posed_on == n
    ]
    problems = "|".join(n + "(?!0)" * n[-1].isdigit() for n in sorted(names, key=len, reverse=True))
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
        check_size(problem.depots, size + problem.depots, count)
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
