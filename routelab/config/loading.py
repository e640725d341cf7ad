"""From a study file, or a run file, to checked settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from routelab.config.arms import ArchitectureReader, Arm, expand_arms, find_control, resolve, with_checkpoint
from routelab.config.labelling import resolve_labels
from routelab.config.labels import Labels
from routelab.config.messages import explaining, nearest, setting_keys
from routelab.config.plugin_files import read_plugin
from routelab.config.registry import Registry
from routelab.config.rounds import Rounds
from routelab.config.run import RunSettings, default_capacity
from routelab.config.scoring import ScoringSettings, is_named_set
from routelab.config.study import StudySettings
from routelab.config.tuning import Search, add_search
from routelab.config.yaml_files import Document, Origin, overridden, read_document
from routelab.errors import InputError

DEFAULT_TEST_INSTANCES = 1000


@dataclass(frozen=True)
class Study:
    settings: StudySettings
    document: Document  # to name the file and line in later checks
    arms: list[Arm]
    control: Arm
    tests: list[ScoringSettings]  # with absolute paths
    search: Search | None
    looks: tuple[
        int, ...
    ]  # the rising numbers of seeds at which it is judged; empty unless it goes in rounds
    primary: list[ScoringSettings]  # the tests whose mean decides
    reuse: list[Path]
    labels: Labels
    notices: list[str]


def load_study(
    path: Path | Mapping[str, Any], overrides: Sequence[str], read_architecture: ArchitectureReader
) -> Study:
    """Read and check a study. `overrides` are KEY=VALUE texts, applied in order."""
    document = reduce(overridden, overrides, read_document(path))
    known = StudySettings.model_fields
    given = {key: value for key, value in document.values.items() if value is not None or key not in known}
    looks = _looks(document)
    given |= {"seeds": looks[-1]} if looks else {}
    with explaining(document, StudySettings, [f"run.{key}" for key in setting_keys(RunSettings)]):
        settings = StudySettings.model_validate(
            {"name": path.stem if isinstance(path, Path) else "study"} | given
        )
    registry = _listed_plugins(document)
    arms = expand_arms(settings, document, registry, read_architecture)
    control = find_control(settings, arms, document)
    tests = (
        _default_tests(control) if settings.test is None else _located_tests(settings.test, document, control)
    )
    search, arms, control = add_search(settings, document, arms, control)
    if len(looks) > 1 and not tests:
        raise document.error(
            ("seeds",), "rounds need a test to decide them; add one, or give a number of seeds"
        )
    primary = _primary_tests(settings.primary or ("all" if settings.test is None else None), tests, document)
    reuse = _reused_folders(settings, document)
    labels, notices = resolve_labels(settings.labels, arms, tests, document)
    looks = looks if len(looks) > 1 else ()
    return Study(settings, document, arms, control, tests, search, looks, primary, reuse, labels, notices)


def load_run(path: Path | None, overrides: Sequence[str], read_architecture: ArchitectureReader) -> Arm:
    """Read one run's settings: the keys of a study's `run:` block, alone or under that key."""
    document = read_document(path) if path else Document({}, {(): Origin("--set", Path.cwd())})
    for block in ("factors", "arms"):
        if document.values.get(block):
            raise document.error((block,), "train runs one configuration; use launch for a study")
    registry = _listed_plugins(document)
    document.values.pop("plugins", None)
    if isinstance(document.values.get("run"), dict):
        for key in document.values.keys() - StudySettings.model_fields.keys():
            raise document.error((key,), "beside a `run:` block this has no effect; indent it under `run:`")
        document = document.moved(document.values["run"], ("run",))
    given = with_checkpoint(reduce(overridden, overrides, document), registry, read_architecture)
    return Arm(path.stem if path else "run", {}, given, resolve(given, registry))


def _looks(document: Document) -> tuple[int, ...]:
    if not isinstance(written := document.values.get("seeds"), dict):
        return ()
    place = replace(document.origin(("seeds",)), block="seeds")
    block = document.moved(written, ("seeds",))
    with explaining(Document(written, block.origins | {(): place}), Rounds):
        return Rounds.model_validate(written).seed_counts


def _primary_tests(
    name: str | None, tests: list[ScoringSettings], document: Document
) -> list[ScoringSettings]:
    if name is None:
        return tests[:1]
    found = [test for test in tests if test.title == name]
    found = found or [test for test in tests if test.data in (name, str(document.path(("primary",), name)))]
    if len(found) == 1 or (name == "all" and not found):
        return found or tests
    cause = f"{len(found)} tests have this data" if found else f"there is no test '{name}'"
    raise document.error(("primary",), f"{cause}. {nearest(name, [*(f'{t.title!r}' for t in tests), 'all'])}")


def _reused_folders(settings: StudySettings, document: Document) -> list[Path]:
    folders = [document.path(("reuse", place), name) for place, name in enumerate(settings.reuse)]
    for place, folder in enumerate(folders):
        if not (folder / "study.json").is_file():
            raise document.error(
                ("reuse", place),
                f"there is no study in {folder}; name a folder that a launch wrote, or drop this",
            )
    return folders


def _listed_plugins(document: Document) -> Registry:
    names = document.values.get("plugins") or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise document.error(("plugins",), "expected a list of files, as in [my_idea.py]")
    paths = dict.fromkeys(document.path(("plugins", place), name) for place, name in enumerate(names))
    try:
        plugins = [read_plugin(path) for path in paths]
    except InputError as error:
        raise document.error(("plugins",), str(error)) from None
    return Registry(tuple(plugins))


def _default_tests(control: Arm) -> list[ScoringSettings]:
    problem = control.settings.problem
    if problem.capacity == default_capacity(problem.largest_size):
        problem = problem.model_copy(update={"capacity": None})
    definition = problem.definition
    sets = [
        f"{problem.distribution}:{name}{problem.largest_size}{problem.suffix}"
        for name in definition.tested_on
    ]
    return [
        ScoringSettings(
            data=data, limit=DEFAULT_TEST_INSTANCES, reference="none", decode=definition.default_decode
        )
        for data in sets
    ]


def _located_tests(tests: list[ScoringSettings], document: Document, control: Arm) -> list[ScoringSettings]:
    located: dict[str, ScoringSettings] = {}
    for position, test in enumerate(tests):
        if "decode" not in test.model_fields_set:
            test = test.model_copy(update={"decode": control.settings.problem.definition.default_decode})
        paths = {}
        if not is_named_set(test.data):
            paths["data"] = test.data
        if test.reference not in ("auto", "none"):
            paths["reference"] = test.reference
        for name, text in paths.items():
            key = ("test", position, name)
            path = document.path(key, text)
            if not path.exists():
                raise document.error(key, f"there is no file or folder {path}")
            paths[name] = str(path)
        if test.title in located:
            raise document.error(
                ("test", position), f"two tests are called '{test.title}'; give one a `name`"
            )
        if test.problem not in (None, *(known := control.settings.registry.parts_of("problem"))):
            raise document.error(("test", position, "problem"), nearest(str(test.problem), list(known)))
        problem = test.problem or (control.settings.problem.name if "data" in paths else None)
        located[test.title] = test.model_copy(update=paths | {"name": test.title, "problem": problem})
    return list(located.values())
