"""Finding the arm, factor, level or test that each of a study's labels stands for."""

from collections.abc import Mapping

from routelab.config.arms import Arm, level_text
from routelab.config.labels import Label, Labels, short_factor
from routelab.config.messages import nearest
from routelab.config.scoring import ScoringSettings
from routelab.config.yaml_files import Document, plain_value


def resolve_labels(
    written: Mapping[str, Label | None], arms: list[Arm], tests: list[ScoringSettings], document: Document
) -> tuple[Labels, list[str]]:
    """Also a notice for each label that names nothing: --set or `extends` may have dropped what it named."""
    labels, notices = Labels(), []
    factors = {factor: {arm.levels[factor] for arm in arms} for factor in arms[0].levels}
    spellings = {name: factor for factor in factors for name in (factor, short_factor(factor, factors))}
    for key, label in written.items():
        if label is None:
            continue
        name, _, typed = (part.strip() for part in key.partition("="))
        factor = spellings.get(name, "")
        level = level_text(factor, plain_value(typed, is_text=False))  # 1e-4 is the level 0.0001
        path = str(document.path(("labels", key), key))
        if factor and not typed:
            labels.factors[factor] = label
        elif level in factors.get(factor, ()):
            labels.levels.setdefault(factor, {})[level] = label
        elif named := [arm.name for arm in arms if arm.name.replace(" ", "") == key.replace(" ", "")]:
            labels.arms[key if key in named else named[0]] = label
        elif titles := [test.title for test in tests if key == test.title]:
            labels.tests[titles[0]] = label
        elif titles := [test.title for test in tests if test.data in (key, path)]:
            labels.tests |= dict.fromkeys(titles, label)
        else:
            levels = [f"{factor}={level}" for factor in factors for level in sorted(factors[factor])]
            known = [*factors, *levels, *(arm.name for arm in arms), *(test.title for test in tests)]
            cause = f"this names no arm, factor, level or test. {nearest(key, map(repr, known))}"
            notices.append(str(document.error(("labels", key), cause)))

    _check_distinct("arms", [arm.name for arm in arms], labels.arms, document)
    _check_distinct("factors", list(factors), labels.factors, document)
    _check_distinct("tests", [test.title for test in tests], labels.tests, document)
    for factor, labelled in labels.levels.items():
        _check_distinct("levels", sorted(factors[factor]), labelled, document)
    return labels, notices


def _check_distinct(kind: str, names: list[str], labels: dict[str, Label], document: Document) -> None:
    owners: dict[str, str] = {}
    for name in names:
        text = labels.get(name, Label()).text or name
        if (owner := owners.setdefault(text, name)) != name:
            cause = f"the {kind} '{owner}' and '{name}' would both read '{text}'; label each by its own name"
            raise document.error(("labels",), cause)
