"""The rows of the tables that judge one test: scores, arms, comparisons, effects and budgets."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from routelab.config.arms import changed_settings
from routelab.reporting.evidence import PlannedRun, missing_seeds
from routelab.reporting.schemas import arm_labels
from routelab.reporting.training import spent
from routelab.stats.comparisons import compare, shares
from routelab.stats.effects import contrasts
from routelab.stats.intervals import Floats, SeedMean, estimate, seeds_needed
from routelab.study.names import Names
from routelab.study.records import ArmRecord, Manifest, ScoringRecord
from routelab.study.rounds import Outcomes, Pair, budget_factor, score_means

Row = dict[str, Any]

ALL_TESTS = "the mean of all tests"


def primary_first(manifest: Manifest) -> list[ScoringRecord]:
    return sorted(manifest.tests, key=lambda test: test.key not in manifest.primary)


def file_suffixes(manifest: Manifest) -> dict[str, str]:
    """By test: what tells its figures and LaTeX files from the primary test's."""
    return {test.name: f"-{n}" * (n > 1) for n, test in enumerate(primary_first(manifest), start=1)}


def judged_tests(manifest: Manifest) -> dict[str, list[ScoringRecord]]:
    """By name, each with the tests that it averages. The one that decides comes first."""
    averaged = {ALL_TESTS: manifest.tests} if len(manifest.primary) > 1 else {}
    return averaged | {test.name: [test] for test in primary_first(manifest)}


class Analysis:
    def __init__(
        self, manifest: Manifest, runs: dict[str, list[PlannedRun]], name: str, tests: list[ScoringRecord]
    ) -> None:
        self.manifest, self.runs, self.tests = manifest, list(runs.values()), tests
        means = np.full((len(runs), len(manifest.seeds), len(tests), 2), np.nan)
        for number, row in enumerate(self.runs):
            for seed, run in enumerate(row):
                for place, test in enumerate(tests):
                    if test.key in run.scores:
                        means[number, seed, place] = score_means(run.scores[test.key])
        self.outcomes = Outcomes(manifest, means)
        self.labels = {"test": name, "measure": self.outcomes.measure}

    def scores(self) -> list[Row]:
        return [
            {**self.labels, **arm_labels(run.arm), "seed": run.seed, "cost": cost, "gap": gap}
            | {"missing": next(filter(None, map(run.missing, self.tests)), None)}
            for row, costs, gaps in zip(self.runs, self.outcomes.costs, self.outcomes.gaps, strict=True)
            for run, cost, gap in zip(row, costs, gaps, strict=False)  # a decided arm has fewer seeds
        ]

    def arms(self) -> list[Row]:
        rows, names = [], Names(self.manifest)
        for number, arm in enumerate(self.manifest.arms):
            result = estimate(self.outcomes.results[number])
            rows.append(
                {
                    **self.labels,
                    **arm_labels(arm),
                    "seeds": result.seeds,
                    "cost": estimate(self.outcomes.costs[number]).mean,
                    "gap": estimate(self.outcomes.gaps[number]).mean,
                    "ci_low": result.low,
                    "ci_high": result.high,
                    "deviation": result.deviation,
                    **spent(self.runs[number]),
                    "label": names.arm(arm.name),
                    "missing": missing_seeds(self.runs[number], self.tests, name_arms=False),
                }
            )
        return rows

    def comparisons(self) -> list[Row]:
        return self._against(self.outcomes.against_control)

    def effects(self) -> list[Row]:
        factors = self.manifest.factors
        effects = list(contrasts(factors, [arm.levels for arm in self.manifest.arms]))
        judged = self._judge(
            [effect.per_seed(self.outcomes.results) for effect in effects],
            [np.flatnonzero(effect.weights).tolist() for effect in effects],
        )
        for effect, row in zip(effects, judged, strict=True):
            row |= {
                "effect": " x ".join(effect.levels),
                "kind": "main" if len(effect.levels) == 1 else "interaction",
                "levels": " x ".join(f"{to} vs {factors[name][0]}" for name, to in effect.levels.items()),
                "estimate": row["difference"],
            }
            if row["verdict"] in ("better", "worse"):  # words kept for arms: an interaction is neither
                row["verdict"] = "detected"
        return judged

    def budgets(self) -> list[Row]:
        arms, control = self.manifest.arms, self.manifest.arms[self.outcomes.control]
        factor, pairs = budget_factor(self.manifest), self.outcomes.at_equal_budgets
        rows = self._against(pairs)
        for (number, _), row in zip(pairs, rows, strict=True):
            arm = arms[number]
            unit = next(
                key for key, value in arm.settings.items() if key.startswith("budget.") and value is not None
            )
            changes = [(name, to) for name, to in arm.levels.items() if to != control.levels[name]]
            row["variant"] = ", ".join(f"{name}={to}" for name, to in changes if name != factor)
            row["trained"] = arm.settings[unit]
            row["budget_text"] = f"{row['trained']:,.10g} {unit.removeprefix('budget.')}"
        return rows

    def _against(self, pairs: list[Pair]) -> list[Row]:
        arms, rows = self.manifest.arms, self._judge(self.outcomes.differences(pairs), pairs)
        for (ours, theirs), row in zip(pairs, rows, strict=True):
            row |= arm_labels(arms[ours]) | self._shares(ours, theirs)
            row |= {"control": arms[theirs].name, "changes": _changes(arms[theirs], arms[ours])}
        return rows

    def _judge(self, differences: list[Floats], involved: Sequence[Sequence[int]]) -> list[Row]:
        """One family of differences, each on the seeds that all its arms have taken."""
        if not differences:
            return []
        planned = [min(len(self.runs[number]) for number in arms) for arms in involved]
        margins = [self.outcomes.margin(seeds) for seeds in planned]
        design = self.outcomes.design(involved)
        judged = compare(differences, np.array(margins, np.float64), design, planned)
        rows = []
        for row, numbers in enumerate(zip(*astuple(judged.difference), strict=True)):
            found, verdict = SeedMean(*(number.item() for number in numbers)), judged.verdict[row]
            runs = [run for number in involved[row] for run in self.runs[number][: planned[row]]]
            undecided = verdict == "inconclusive"
            rows.append(
                {
                    **self.labels,
                    "seeds": found.seeds,
                    "planned_seeds": planned[row],
                    "difference": found.mean,
                    "ci_low": found.low,
                    "ci_high": found.high,
                    "confidence": judged.confidence[row],
                    "earlier_reports": design.earlier_reports[row],
                    "p_value": found.p_value,
                    "p_adjusted": judged.p_adjusted[row],
                    "margin": margins[row],
                    "verdict": verdict,
                    "seeds_needed": seeds_needed(found, len(differences), margins[row])
                    if undecided
                    else None,
                    "missing": missing_seeds(runs, self.tests, name_arms=True),
                }
            )
        return rows

    def _shares(self, arm: int, control: int) -> Row:
        pairs = [
            (ours.scores[test.key]["cost"].to_numpy(), theirs.scores[test.key]["cost"].to_numpy())
            for ours, theirs in zip(self.runs[arm], self.runs[control], strict=False)
            for test in self.tests
            if test.key in ours.scores and test.key in theirs.scores
        ]
        if not pairs:
            return {}
        return dict(
            zip(("won", "tied", "lost"), shares(*map(np.concatenate, zip(*pairs, strict=True))), strict=True)
        )


def _changes(control: ArmRecord, arm: ArmRecord) -> str:
    return json.dumps(changed_settings(control.settings, arm.settings), ensure_ascii=False)
