"""Reading a search space, and checking it against the arms that it tunes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

from pydantic import ValidationError

from routelab.config.arms import Arm, shown
from routelab.config.base import flatten, merge
from routelab.config.messages import explaining, setting_keys, unknown_key
from routelab.config.parts import KINDS
from routelab.config.presets import resolve_run
from routelab.config.schema import run_schema
from routelab.config.search import Parameter
from routelab.config.study import StudySettings
from routelab.config.yaml_files import Document, Key, dotted, nest, read_document

# By run key. A parameter comes after those that its condition names.
Space = dict[str, Parameter]

_NOT_SEARCHABLE = {
    "budget": "every trial must have the same budget",
    "problem": "costs on different problems do not compare",
    "validation": "every trial must be validated alike",
    "model.checkpoint": "compare starting policies with `factors` or `arms`",
}


def load_space(study: StudySettings, document: Document, arms: list[Arm]) -> Space:
    written, known = _written(document), setting_keys(run_schema(arms[0].settings.registry))
    varied = [factor for factor, levels in (study.factors or {}).items() if levels]
    varied += [name for keys in (study.arms or {}).values() for name in flatten(keys or {})]
    space = {}
    for key, fields in _entries(written, written.values, (), known):
        name = dotted(key)
        for block, cause in _NOT_SEARCHABLE.items():
            if _within(name, block):
                raise written.error(key, f"this cannot be searched: {cause}")
        if any(_within(name, block) for block in varied):
            raise written.error(key, "the study's factors or arms set this too; search it or compare it")
        space[name] = _parameter(written, key, fields)
    for name, parameter in space.items():
        _check_parameter(written, name, parameter, space, arms[0])
    try:
        order = list(TopologicalSorter({name: space[name].when for name in sorted(space)}).static_order())
    except CycleError as error:
        raise written.error(_key(error.args[1][0]), "its conditions form a circle") from None
    for arm in arms:
        own = flatten(arm.settings.model_dump())
        if not any(_applies(parameter, own) for parameter in space.values()):
            raise document.error(("search", "space"), f"no parameter applies to the arm '{arm.name}'")
    return {name: space[name] for name in order if name in space}


def choose(space: Space, arm: Arm, value_of: Callable[[str, Any], Any]) -> dict[str, Any]:
    """A value for each parameter whose condition holds. `value_of` gets its name and the arm's own value."""
    own = flatten(arm.settings.model_dump())
    values: dict[str, Any] = {}
    for name, parameter in space.items():
        if _applies(parameter, own | values):
            values[name] = value_of(name, own.get(name))
    return values


def with_values(arm: Arm, values: Mapping[str, Any]) -> Arm:
    """The arm as if the user had written these flat keys. Raises pydantic's ValidationError."""
    given = reduce(merge, [nest(name.split("."), value) for name, value in values.items()], arm.given.values)
    return replace(
        arm, given=Document(given, arm.given.origins), settings=resolve_run(given, arm.settings.registry)
    )


def part_variants(space: Space, arm: Arm) -> Iterator[Arm]:
    """Valid versions of the arm that between them hold every part that the space can name."""
    choosing = {f"{block}.{key}" for block, key in KINDS.values()}
    for name in (name for name in space if name in choosing):
        for value in space[name].values:
            # A part may be valid only beside another choice, as the pointer network is only on plain.
            companions = ({other: choice} for other in space for choice in space[other].values)
            for companion in chain([{}], companions):
                with suppress(ValidationError):
                    yield with_values(arm, companion | {name: value})
                    break


def _applies(parameter: Parameter, settings: Mapping[str, Any]) -> bool:
    return all(settings.get(name) in values for name, values in parameter.when.items())


def _within(name: str, block: str) -> bool:
    return f"{name}.".startswith(f"{block}.")


def _key(name: str) -> Key:
    return tuple(name.split("."))


def _written(document: Document) -> Document:
    key: Key = ("search", "space")
    given = document.values["search"]["space"]
    if isinstance(given, dict):
        return document.moved(given, key)
    names = given if isinstance(given, list) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise document.error(key, "expected a file, a list of files, or `KEY: {log: [LOW, HIGH]}` lines")
    paths = [document.path(key, name) for name in names]
    for path in paths:
        if not path.is_file():
            raise document.error(key, f"there is no file {path}")
    return reduce(Document.under, map(read_document, paths))


def _entries(
    written: Document, block: dict[str, Any], at: Key, known: list[str]
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Each parameter's key and fields. A null drops one that was inherited."""
    for part, content in block.items():
        key = (*at, part)
        if dotted(key) not in known:
            raise written.error(key, unknown_key(dotted(key), known, known))
        if content is None:
            continue
        if not isinstance(content, dict):
            raise written.error(key, "expected a range or choices: {log: [1e-5, 1e-3]} or {choice: [a, b]}")
        is_block = any(name.startswith(f"{dotted(key)}.") for name in known)
        if is_block and not content.keys() & Parameter.model_fields.keys():  # problem.size can be either
            yield from _entries(written, content, key, known)
        else:
            yield key, content


def _parameter(written: Document, key: Key, fields: dict[str, Any]) -> Parameter:
    if isinstance(fields.get("when"), dict):
        conditions = flatten(fields["when"]).items()
        fields = fields | {"when": {name: v if isinstance(v, list) else [v] for name, v in conditions}}
    place = replace(written.origin(key), block=dotted(key))
    with explaining(Document(fields, {(): place}), Parameter):
        return Parameter.model_validate(fields)


def _check_parameter(written: Document, name: str, parameter: Parameter, space: Space, arm: Arm) -> None:
    """Refuse values that their setting never takes. Whether a combination is valid shows in its trial."""
    key, known = _key(name), setting_keys(run_schema(arm.settings.registry))
    samples = parameter.values
    if parameter.kind in ("float", "log"):  # a whole-number setting accepts the ends 1.0 and 8.0
        samples.append(samples[0] + (samples[1] - samples[0]) / 2**0.5)
    for value in samples:
        if cause := _objection(arm, name, value):
            raise written.error(key, f"{shown(value)} is not a valid value: {cause}")
    for other, values in parameter.when.items():
        if other not in known:
            raise written.error(key, f"when: {other}: {unknown_key(other, known, known)}")
        if other in space and space[other].kind not in ("choice", "int", "log_int"):
            raise written.error(key, f"when: {other} has a range of real numbers, so no value recurs")
        for value in values:
            if _objection(arm, other, value) or (other in space and not space[other].holds(value)):
                raise written.error(key, f"when: {other} is never {shown(value)}")


def _objection(arm: Arm, name: str, value: Any) -> str | None:
    try:
        with_values(arm, {name: value})
    except ValidationError as error:
        for problem in error.errors():
            if _within(dotted(problem["loc"]), name):
                whole = problem["type"] == "int_type"
                return "it takes whole numbers; use int or log_int" if whole else problem["msg"]
    return None
