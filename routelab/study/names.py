"""What people see a study's arms, factors, levels and tests called: their labels, or else their names."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import NamedTuple, Self

from routelab.config.labels import Label, short_factor
from routelab.config.scoring import is_named_set
from routelab.study.records import ArmRecord, Manifest, ScoringRecord


class Span(NamedTuple):
    text: str
    latex: str | None = None  # None: the text, escaped


class RichText(str):
    """Plain text to every reader but LaTeX and the figures, which look at its spans."""

    spans: tuple[Span, ...]

    def __new__(cls, *parts: str | Span) -> Self:
        spans = tuple(span for part in parts for span in spans_of(part))
        self = super().__new__(cls, "".join(span.text for span in spans))
        self.spans = spans
        return self


def spans_of(text: str | Span) -> tuple[Span, ...]:
    if isinstance(text, RichText):
        return text.spans
    return (text if isinstance(text, Span) else Span(text),)


def joined(separator: str, parts: Iterable[str]) -> RichText:
    return RichText(*[piece for part in parts for piece in (separator, part)][1:])


class Names:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._labels = manifest, manifest.labels
        self._arms = {arm.name: arm for arm in manifest.arms}

    def factor(self, factor: str) -> str:
        return _labelled(self._labels.factors.get(factor), short_factor(factor, self._manifest.factors))

    def level(self, factor: str, level: str) -> str:
        return _labelled(self._labels.levels.get(factor, {}).get(level), level)

    def levels(self, levels: Mapping[str, str]) -> str:
        """As in "regret=on", or "Regret: on" with a label for the factor. A level's label can stand alone."""
        parts = []
        for factor, level in levels.items():
            name, value = self.factor(factor), self.level(factor, level)
            if level in self._labels.levels.get(factor, {}) and not _needs_its_factor(value):
                parts.append(value)
            else:
                parts.append(RichText(name, ": " if factor in self._labels.factors else "=", value))
        return joined(", ", parts)

    def arm(self, name: str) -> str:
        levels = self._arms[name].levels
        if name not in self._labels.arms and levels.keys() & {*self._labels.factors, *self._labels.levels}:
            return self.levels(levels)
        return _labelled(self._labels.arms.get(name), name)

    def short_arm(self, arm: ArmRecord) -> str:
        """Without the factors that do not vary, and without the names of those whose levels are words."""
        varied = {name: level for name, level in arm.levels.items() if len(self._manifest.factors[name]) > 1}
        if arm.name in self._labels.arms or not varied:
            return self.arm(arm.name)
        shown = {factor: self.level(factor, level) for factor, level in varied.items()}
        return ", ".join(
            f"{self.factor(factor)}={level}" if _needs_its_factor(level) else level
            for factor, level in shown.items()
        )

    def test(self, name: str) -> str:
        return _labelled(self._labels.tests.get(name), name)

    def test_headings(self) -> dict[str, str]:
        """By name. "standard:cvrp20 greedy" heads a column as "CVRP20", if all tests decode alike."""
        tests = self._manifest.tests
        decode_alike = len({test.decoding for test in tests}) == 1
        short = [_short_test(test, decode_alike) for test in tests]
        return {
            test.name: _labelled(
                self._labels.tests.get(test.name), name if short.count(name) == 1 else test.name
            )
            for test, name in zip(tests, short, strict=True)
        }


def _needs_its_factor(level: str) -> bool:
    """Whether a level says nothing by itself: a switch, a number or a tick."""
    return re.fullmatch(r"on|off|yes|no|null|none|with|without|[\W\de]+", level, re.IGNORECASE) is not None


def _labelled(label: Label | None, name: str) -> str:
    return RichText(Span(label.text or name, label.latex)) if label else name


def _short_test(test: ScoringRecord, decode_alike: bool) -> str:
    data = PurePath(test.data).name
    if test.name != f"{data} {test.decoding}":
        return test.name  # the user's own
    if is_named_set(test.data):
        distribution, _, instances = data.partition(":")
        problem, dash, options = instances.partition("-")
        is_usual = distribution in ("standard", "uniform")
        data = f"{distribution} " * (not is_usual) + problem.upper() + dash + options
    return data if decode_alike else f"{data} {test.decoding}"
