"""Which arms of a study are tuned, and the untuned arms that show what tuning gave."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from routelab.config.arms import Arm
from routelab.config.search import SearchSettings
from routelab.config.spaces import Space, load_space, part_variants, with_values
from routelab.config.study import MAX_RUNS, Resources, StudySettings
from routelab.config.yaml_files import Document

TUNING_FACTOR = "tuning"


@dataclass(frozen=True)
class Search:
    settings: SearchSettings
    space: Space
    arms: dict[str, Arm] = field(repr=False)  # the tuned ones by name, each with a trial's budget
    resources: Resources

    def variants(self) -> Iterator[Arm]:
        for arm in self.arms.values():
            yield from part_variants(self.space, arm)


def add_search(
    study: StudySettings, document: Document, arms: list[Arm], control: Arm
) -> tuple[Search | None, list[Arm], Arm]:
    """The study's search, with the arms and the control that it leads to."""
    settings = study.search
    if settings is None:
        return None, arms, control
    trained = [arm for arm in arms if any(arm.settings.budget.model_dump().values())]
    if not trained:
        raise document.error(("search",), "there is nothing to tune, because no arm has a budget")
    if len(trained) * settings.trials > MAX_RUNS:
        raise document.error(("search", "trials"), f"past the limit of {MAX_RUNS:,} trials over all arms")
    points = min(arm.settings.validation.points for arm in trained)
    if settings.pruner != "none" and settings.grace >= points:
        raise document.error(
            ("search", "grace"),
            f"pruning starts at validation point {settings.grace}, but a run ends at point {points};"
            " raise run.validation.points, or set search.pruner to none",
        )
    space = load_space(study, document, trained)

    plain = len(arms) == 1 and not control.levels and not study.arms
    if plain:
        trained = [replace(control, name="tuned")]
        arms = trained if settings.untuned is False else [replace(control, name="untuned"), *trained]
        control = arms[0]
    elif settings.untuned or (settings.untuned is None and len(arms) == 1):
        copies = [_at_level(arm, "off", f"{arm.name} (untuned)") for arm in trained]
        if control.levels and len(trained) < len(arms):
            raise document.error(("search", "untuned"), "an arm without a budget has no untuned twin")
        if taken := {arm.name for arm in arms} & {arm.name for arm in copies}:
            raise document.error(("search", "untuned"), f"there already is an arm '{min(taken)}'")
        arms = [*(_at_level(arm, "on", arm.name) for arm in arms), *copies]
        control = _at_level(control, "on", control.name)
    budget = {"budget": settings.budget.model_dump(exclude_none=True)} if settings.budget else {}
    tuned = {arm.name: with_values(arm, budget) for arm in trained}
    return Search(settings, space, tuned, study.resources), arms, control


def _at_level(arm: Arm, level: str, name: str) -> Arm:
    """In a grid, tuning becomes one more factor."""
    return replace(arm, name=name, levels=arm.levels and arm.levels | {TUNING_FACTOR: level})
