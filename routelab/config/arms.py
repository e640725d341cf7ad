"""Expanding a study's factors, or its named arms, into resolved run settings."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from routelab.config.base import flatten, merge
from routelab.config.labels import short_factor
from routelab.config.messages import explaining, nearest, setting_keys, unknown_key
from routelab.config.presets import resolve_run
from routelab.config.registry import Registry
from routelab.config.run import ADJUSTABLE, RunSettings
from routelab.config.schema import run_schema
from routelab.config.study import MAX_ARMS, MAX_RUNS, StudySettings
from routelab.config.unused import unused_keys
from routelab.config.yaml_files import Document, Key, nest
from routelab.errors import InputError

# Gives the model settings that a checkpoint's weights imply.
ArchitectureReader = Callable[[Path, Registry], dict[str, Any]]


@dataclass(frozen=True)
class Arm:
    name: str
    levels: dict[str, str]  # factor -> level as shown; empty for named arms
    given: Document  # the run keys that the user wrote, before presets and defaults
    settings: RunSettings
    parent: "Arm | None" = None  # each run starts from this arm's policy of the same seed

    @property
    def flat_settings(self) -> dict[str, Any]:
        """As they are stored and shown."""
        start = {"model.checkpoint": shown({"arm": self.parent.name})} if self.parent else {}
        return flatten(self.settings.model_dump()) | start


def shown(value: Any) -> str:
    """A setting as it would be typed."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(inner)}" for key, inner in value.items()) + "}"
    return "null" if value is None else str(value)


def effective_settings(arm: Arm) -> dict[str, Any]:
    """The flat settings that decide what is trained. The preset has already had its say."""
    return {key: value for key, value in arm.flat_settings.items() if key != "preset"}


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Of flat settings: key -> (old value, new value). A preset only supplies other settings' values."""
    pairs = {key: (old.get(key), new.get(key)) for key in sorted({*old, *new} - {"preset"})}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def resolve(given: Document, registry: Registry) -> RunSettings:
    with explaining(given, run_schema(registry)):
        return resolve_run(given.values, registry)


def with_checkpoint(
    layer: Document,
    registry: Registry,
    read_architecture: ArchitectureReader,
    shared: Mapping[str, Any] | None = None,
) -> Document:
    """Make the layer's `model.checkpoint` absolute, and lay its architecture under the layer's keys.

    An arm that is trained keeps the adjustable keys that all arms share. An untrained one does not.
    """
    key = ("model", "checkpoint")
    name = flatten(layer.values).get("model.checkpoint")
    if _parent_name(layer) is not None:
        raise layer.error(key, "only one arm of a study can start from another; write this under that arm")
    if not isinstance(name, str):
        return layer
    path = layer.path(key, name)
    if not path.exists():
        raise layer.error(key, f"there is no file {path}")
    try:
        architecture = read_architecture(path, registry)
    except InputError as error:
        raise layer.error(key, str(error)) from None
    return _starting_from(layer, architecture, str(path), shared or {})


def _starting_from(
    layer: Document, architecture: dict[str, Any], checkpoint: str | None, shared: Mapping[str, Any]
) -> Document:
    written = flatten(merge(shared, layer.values))
    if not any(value == 0 for name, value in written.items() if name.startswith("budget.")):
        kept = {name for name in ADJUSTABLE if f"model.{name}" in written}
        architecture = {name: value for name, value in architecture.items() if name not in kept}
    start = {"model": {"checkpoint": checkpoint}}
    return Document(reduce(merge, [layer.values, start], {"model": architecture}), layer.origins)


def _parent_name(layer: Document) -> Any:
    return flatten(layer.values).get("model.checkpoint.arm")


def expand_arms(
    study: StudySettings, document: Document, registry: Registry, read_architecture: ArchitectureReader
) -> list[Arm]:
    """The arms in order: the last factor varies fastest."""
    factors = {factor: levels for factor, levels in (study.factors or {}).items() if levels}
    _check_factors(list(factors), document, registry)
    block = "arms" if study.arms else "factors"
    count = len(study.arms) if study.arms else math.prod(map(len, factors.values()))
    if count > MAX_ARMS or count * len(study.seeds) > MAX_RUNS:
        size = f"{count:,} arms with {len(study.seeds):,} seeds"
        raise document.error((block,), f"{size} are past the limit of {MAX_ARMS} arms and {MAX_RUNS:,} runs")

    shared = with_checkpoint(document.moved(study.run, ("run",)), registry, read_architecture)
    layers = _named_layers(study, document) if study.arms else _grid_layers(factors, document)
    _check_overrides_matter(shared, [layer for _, _, layer in layers], block)
    by_name = {name or study.name: (levels, layer) for name, levels, layer in layers}
    if len(by_name) < len(layers):
        raise document.error(
            (block,), "two arms resolve to the same settings, as a level is repeated; drop one"
        )
    resolved: dict[str, Arm] = {}

    def arm_named(name: str, descendants: tuple[str, ...]) -> Arm:
        levels, layer = by_name[name]
        if name not in resolved and _parent_name(layer) is None:
            given = shared.under(with_checkpoint(layer, registry, read_architecture, study.run))
            resolved[name] = Arm(name, levels, given, resolve(given, registry))
        elif name not in resolved:
            _check_parent_name(layer, list(by_name), (*descendants, name), study)
            parent = arm_named(_parent_name(layer), (*descendants, name))
            architecture = parent.settings.model.model_dump(exclude={"checkpoint"})
            given = shared.under(_starting_from(layer, architecture, None, study.run))
            resolved[name] = Arm(name, levels, given, resolve(given, registry), parent)
            _check_fits_parent(resolved[name], parent)
        return resolved[name]

    arms: dict[str, Arm] = {}
    for name, _, _ in layers:
        arm = arm_named(name or study.name, ())
        settings, unused = effective_settings(arm), unused_keys(arm.settings)
        twin = arms.setdefault(repr([item for item in settings.items() if item[0] not in unused]), arm)
        if twin is not arm:
            cause = (
                f"the arms '{twin.name}' and '{arm.name}' resolve to the same settings; drop or change one"
            )
            for key in changed_settings(effective_settings(twin), settings):
                cause += f". {key} has no effect {unused[key]}"
            raise document.error((block, name), cause)
    return list(arms.values())


def _check_parent_name(
    layer: Document, arms: list[str], descendants: tuple[str, ...], study: StudySettings
) -> None:
    key, name = ("model", "checkpoint"), _parent_name(layer)
    if len(layer.values["model"]["checkpoint"]) > 1:
        raise layer.error(key, "expected a file, or {arm: NAME}")
    if name not in arms:
        raise layer.error(key, f"there is no arm '{name}'. {nearest(str(name), map(repr, arms))}")
    if name in descendants:
        raise layer.error(key, f"the arm '{name}' would start from its own policy")
    if study.search:
        raise layer.error(
            key, "a search cannot tune arms that start from one another; start from a policy file"
        )


def _check_fits_parent(arm: Arm, parent: Arm) -> None:
    for key, (theirs, ours) in changed_settings(parent.flat_settings, arm.flat_settings).items():
        block, name, *_ = [*key.split("."), ""]
        is_other_problem = key == "problem.name" and not arm.settings.registry.share_rules(theirs, ours)
        if is_other_problem or (block == "model" and name not in ADJUSTABLE):
            cause = (
                f"this is {shown(ours)}, but the arm starts from '{parent.name}', which has {shown(theirs)}"
            )
            raise arm.given.error((block, name), cause)


def find_control(study: StudySettings, arms: list[Arm], document: Document) -> Arm:
    if study.control is None:
        return arms[0]
    if isinstance(study.control, str):
        wanted = study.control
    else:
        levels = arms[0].levels | {
            factor: level_text(factor, value) for factor, value in study.control.items()
        }
        wanted = _grid_name(levels)
    for arm in arms:
        if _without_spaces(arm.name) == _without_spaces(wanted):
            return arm
    advice = nearest(wanted, [f"'{arm.name}'" for arm in arms])
    raise document.error(("control",), f"there is no arm '{wanted}'. {advice}")


_Layer = tuple[str, dict[str, str], Document]  # an arm's name, its levels and the keys that it sets


def _named_layers(study: StudySettings, document: Document) -> list[_Layer]:
    layers: list[_Layer] = []
    for name, keys in (study.arms or {}).items():
        if not name.strip() or len(name) > 100 or not name.isprintable():
            raise document.error(("arms", name), "an arm's name needs 1 to 100 printable characters")
        layers.append((name, {}, document.moved(keys or {}, ("arms", name))))
    return layers


def _grid_layers(factors: dict[str, list[Any]], document: Document) -> list[_Layer]:
    axes = []
    for factor, levels in factors.items():
        key = tuple(factor.split("."))
        axes.append(
            [
                (
                    level_text(factor, level),
                    document.moved(nest(key, level), ("factors", factor, position), key),
                )
                for position, level in enumerate(levels)
            ]
        )
    layers: list[_Layer] = []
    for cell in itertools.product(*axes):
        names = {factor: name for factor, (name, _) in zip(factors, cell, strict=True)}
        layer = reduce(Document.under, [keys for _, keys in cell], document.moved({}, ("factors",)))
        layers.append((_grid_name(names), names, layer))
    return layers


def level_text(factor: str, value: Any) -> str:
    return _without_spaces(shown(value)) if factor == "model.query" else shown(value)


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _grid_name(levels: dict[str, str]) -> str:
    """As in "regret=on, query=q_last"."""
    return ", ".join(f"{short_factor(factor, levels)}={level}" for factor, level in levels.items())


def _check_factors(factors: list[str], document: Document, registry: Registry) -> None:
    known = setting_keys(run_schema(registry))
    for factor in factors:
        if factor not in known:
            raise document.error(("factors", factor), unknown_key(factor, known, known))
        for other in factors:
            both_budgets = other < factor and other.startswith("budget") and factor.startswith("budget")
            if factor.startswith(f"{other}.") or both_budgets:
                raise document.error(("factors", factor), f"overlaps the factor {other}; keep one of them")


def _check_overrides_matter(shared: Document, layers: list[Document], block: str) -> None:
    """Refuse a `--set run.KEY` that every arm would silently replace."""
    replaced = set.intersection(*(set(flatten(layer.values)) for layer in layers))
    for name in replaced & set(flatten(shared.values)):
        key: Key = tuple(name.split("."))
        if shared.origin(key).place.startswith("--set"):
            raise shared.error(key, f"this has no effect, because `{block}` sets it for every arm")
