"""From a file to checked instances of the problem that it poses."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routelab.config.registry import NO_PLUGINS, Registry
from routelab.errors import InputError
from routelab.instances.definition import Definition
from routelab.instances.distances import distances
from routelab.instances.fields import Field
from routelab.instances.formats.catalogue import SUFFIXES, Format, format_of, why_unread
from routelab.instances.formats.contents import Claim, NamedArrays, Request, StopNames
from routelab.instances.opening import is_archive, reading, suffix_of, uncompressed, unpacked
from routelab.instances.solutions import SOLVER_PREFIXES, companions, read_solution
from routelab.instances.types import DistanceRule, Instances
from routelab.instances.validation import valid_instances

# A set made for the unit square comes this close to each side, and its median instance is this wide.
# The median of AMDKD's clustered CVRP50 is 0.65, and one cluster of deviation 0.07 spans about 0.3.
MAX_MARGIN = 0.1
MIN_EXTENT = 0.2


@dataclass(frozen=True)
class Part:
    """Instances of one size, from one source."""

    instances: Instances
    names: list[str]
    path: Path | None = None  # None for a standard or generated set
    first: int = 0  # the place of the first instance in its file
    depot: int = 0  # the depot's zero-based place in a .vrp file
    small: bool = False  # in units so small that they are scaled up for the policy, or not rounded
    own_name: str | None = None  # of a single instance, wherever its file lies
    claims: Sequence[Claim | None] = ()  # the file's own solution of each instance
    stop_names: StopNames | None = None
    opened: bool = False  # its routes are open because the policy's are, so published costs do not apply
    once_refused: bool = False  # commit 03164af left its file out of a folder


def data_root(spec: str) -> Path:
    if not spec.strip():
        raise InputError("an empty text names no data; give a file, a folder or standard:cvrp20")
    root = Path(os.path.expanduser(spec))  # noqa: PTH111 (Path's raises on an unknown ~name)
    if not root.exists():
        raise InputError(f"{root}: there is no such file or folder")
    return unpacked(root) if is_archive(root) else root


def data_files(root: Path) -> dict[str, Path]:
    """Files by name: the stem, or the path inside the folder where stems repeat."""
    if not root.is_dir():
        _format(root)
        return {uncompressed(root).stem: root}
    files = [
        path
        for path in sorted(root.rglob("*"))
        if path.is_file()
        and not any(step.startswith(".") for step in path.relative_to(root).parts)
        and format_of(path, in_folder=True)
    ]
    results = {path.with_name(f"{p}{uncompressed(path).stem}.pkl") for path in files for p in SOLVER_PREFIXES}
    plain = set(files)  # gunzip -k leaves both
    files = [p for p in files if p not in results and (uncompressed(p) == p or uncompressed(p) not in plain)]
    if not files:
        raise InputError(f"{root}: the folder holds no instances in these files: {', '.join(SUFFIXES)}")
    stems = [uncompressed(path).stem for path in files]
    uses = Counter(stems)
    return {
        stem if uses[stem] == 1 else path.relative_to(root).as_posix(): path
        for stem, path in zip(stems, files, strict=True)
    }


def _format(path: Path) -> Format:
    if not path.is_file() or not (kind := format_of(path)):
        raise InputError(f"{path}: {why_unread(path)}")
    return kind


@dataclass
class FileReader:
    """Reads files for policies of one problem, or else as the problem that their fields suggest."""

    problem: Definition | None
    registry: Registry
    capacity: int | None
    refused: list[str]
    notices: list[str]

    def read(self, path: Path, name: str, in_folder: bool) -> list[Part]:
        kind = _format(path)
        parts, first = [], 0
        with reading(path, kind.max_bytes) as file:
            fields = {field.name: field for field in self.problem.schema} if self.problem else {}
            depots = self.problem.depots if self.problem else 1
            runs = kind.read(file, Request(path, fields, self.capacity, depots))
            if self.capacity is not None and not runs[0].stop_names:
                raise ValueError(f"it is {kind.title}, and only a table of stops takes a capacity")
            _check_names([run.name for run in runs if run.name])
            for run in runs:
                try:
                    parts.append(self._part(run, path, first, name, in_folder))
                except ValueError as error:
                    if not run.name:
                        raise
                    self.refused.append(f"{path}: {run.name}: {error}")
                first += len(run.coordinates)
        self.notices += dict.fromkeys(f"{path}: {text}" for run in runs for text in run.notices)
        if any(part.opened for part in parts):
            self.notices.append(f"{path}: it does not say whether routes are open, so they are taken as open")
        return parts if runs[0].name is not None else _in_their_units(parts)

    def _part(self, run: NamedArrays, path: Path, first: int, name: str, in_folder: bool) -> Part:
        built_in = _built_in_fields()
        fields = {
            key: values
            for key, values in run.fields.items()
            if key not in built_in or built_in[key].neutral is None or (values != built_in[key].neutral).any()
        }
        found, fits = _suggested(frozenset(fields))
        if self.problem is None or (fits and "open" in run.fields and self.problem.solves(found.name)):
            posed = found
        else:
            posed = self.registry.definition(
                self.problem.read_as(found.name) if fits else self.problem.posed_on
            )
        own = {field.name for field in posed.schema}
        fields = {k: v for k, v in fields.items() if k in own or not (k in built_in and built_in[k].hidden)}
        fields |= {key: run.fields[key] for key in own & run.fields.keys()}
        if opened := "open" in own - run.fields.keys():
            fields["open"] = np.ones(len(run.coordinates))
        rule, small = self._distance_rule(run, path, posed.depots)
        try:
            instances = valid_instances(posed, run.coordinates, fields, rule, labels=run.labels, first=first)
        except ValueError as error:
            if self.problem and fits and (fields.keys() - own or _required(posed) - fields.keys()):
                both = f"it holds {found.name} data, and the policy is for {self.problem.name}"
                raise ValueError(f"{both}: {error}") from None
            raise
        if run.name == "":
            names = [name]
        else:
            rows = [run.name] if run.name else range(first, first + len(instances))
            names = [f"{name}/{row}" if in_folder else str(row) for row in rows]
        own_name = uncompressed(path).stem if run.name == "" else run.name
        return Part(
            instances, names, path, first, run.depot, small, own_name, run.claims, run.stop_names, opened,
            run.once_refused,
        )  # fmt: skip

    def _distance_rule(self, run: NamedArrays, path: Path, depots: int) -> tuple[DistanceRule, bool]:
        """And whether the file's own rule would erase its distances."""
        if run.name is None or run.stop_names or not np.isfinite(run.coordinates).all():
            return run.distance, False
        rule, extent = _rule_of_solution(run, path, depots), np.ptp(run.coordinates, axis=1).max()
        if rule in ("EUC_2D", "CEIL_2D", "truncated") and 0 < extent <= 1:
            self.notices.append(
                f"{path}: all distances are below 1.5, so they are not rounded as {rule} says"
            )
            return "exact", True
        if rule == "EUC_2D" and extent < 10:
            self.notices.append(
                f"{path}: EUC_2D rounds each distance to a whole number, and all are below 15"
            )
        return rule, False


def _check_names(names: list[str]) -> None:
    """Those that a file gives its instances become the names of tours and pictures."""
    for name, uses in Counter(names).items():
        if uses > 1 or not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            raise ValueError(f"the name {name[:60]!r} is repeated, or is not letters, digits and .+-")


@cache
def _built_in_problems() -> list[Definition]:
    return [NO_PLUGINS.definition(name) for name in NO_PLUGINS.parts_of("problem")]


@cache
def _built_in_fields() -> dict[str, Field]:
    """Of two with one name, the later counts: the one that has a neutral value."""
    return {field.name: field for problem in _built_in_problems() for field in problem.schema}


def _required(problem: Definition) -> set[str]:
    return {field.name for field in problem.schema if field.neutral is None}


@cache
def _suggested(names: frozenset[str]) -> tuple[Definition, bool]:
    """The simplest built-in problem that comes closest to having these fields, and whether it fits them."""

    def misfit(problem: Definition) -> tuple[int, int, int]:
        own = {field.name for field in problem.schema}
        return len(names - own), len(_required(problem) - names), len(own)

    best = min(_built_in_problems(), key=misfit)
    return best, misfit(best)[:2] == (0, 0)


def _rule_of_solution(run: NamedArrays, path: Path, depots: int) -> DistanceRule:
    """Some sets say EUC_2D and are scored otherwise. Only the cost of their solution shows it."""
    rules: list[DistanceRule] = ["EUC_2D", "exact"]
    if "closing" in run.fields:
        rules.insert(0, "truncated")
    nodes = run.coordinates.shape[1]
    solution = next((file for file in companions(path) if suffix_of(file) == ".sol"), None)
    if solution and run.distance in rules:
        with suppress(InputError):  # a broken solution is reported when references are wanted
            claim = read_solution(solution, depots, nodes, run.depot)
            if (tour := claim.tour) is not None and claim.cost and tour.min() >= 0 and tour.max() < nodes:
                points = run.coordinates[0, tour]
                counts = (tour != 0) | ("open" not in run.fields)
                for rule in rules:
                    legs = distances(np.roll(points, 1, axis=0), points, rule)
                    if claim.agrees_with(float(legs[counts].sum())):
                        return rule
    return run.distance


def _in_their_units(parts: list[Part]) -> list[Part]:
    """Published costs come from sets made for the unit square as they are. A town inside it is scaled."""
    is_unit = _made_for_unit_square([part.instances.coordinates for part in parts])
    found = []
    for part in parts:
        instances = replace(part.instances, in_unit_square=is_unit)
        points = instances.coordinates
        inside = points.min() >= 0 and points.max() <= 1
        small = bool(inside and not is_unit and not np.array_equal(instances.unit_coordinates(), points))
        found.append(replace(part, instances=instances, small=small))
    return found


def _made_for_unit_square(runs: list[NDArray[np.float64]]) -> bool:
    # (instance, 2). NumPy reduces a long axis much faster than one with a short axis behind it.
    lows = np.concatenate([np.column_stack([run[..., k].min(axis=1) for k in (0, 1)]) for run in runs])
    highs = np.concatenate([np.column_stack([run[..., k].max(axis=1) for k in (0, 1)]) for run in runs])
    margins = np.concatenate([lows.min(axis=0), 1 - highs.max(axis=0)])
    fills_it = ((margins >= 0) & (margins <= MAX_MARGIN)).all()
    return bool(len(lows) > 1 and fills_it and np.median((highs - lows).max(axis=1)) >= MIN_EXTENT)
