"""The rows of the tables that judge one test: scores, arms, comparisons and effects."""

import json
from typing import Any

import numpy as np

from routelab.config.arms import changed_settings
from routelab.reporting.evidence import PlannedRun, missing_seeds
from routelab.reporting.schemas import arm_labels
from routelab.reporting.training import spent
from routelab.stats.comparisons import Comparison, compare, shares
from routelab.stats.effects import contrasts
from routelab.stats.intervals import estimate
from routelab.study.records import ArmRecord, Manifest, ScoringRecord

Row = dict[str, Any]


class Analysis:
    def __init__(self, manifest: Manifest, runs: dict[str, list[PlannedRun]], test: ScoringRecord) -> None:
        self.manifest, self.runs, self.test = manifest, runs, test
        scored = [run.scores[test.key] for row in runs.values() for run in row if test.key in run.scores]
        # A mean gap over only some of the instances would hide the others.
        self.measure = "cost" if any(table["gap"].null_count for table in scored) else "gap"
        self.costs, self.gaps = (
            np.array([[self._mean(run, column) for run in row] for row in runs.values()])  # (arm, seed)
            for column in ("cost", "gap")
        )
        self.results = self.gaps if self.measure == "gap" else self.costs
        self.labels = {"test": test.name, "measure": self.measure}
        self.margin = manifest.margin  # in the measure's unit
        if self.margin and self.measure == "cost":
            self.margin *= abs(estimate(self.costs[list(runs).index(manifest.control)]).mean) / 100

    def scores(self) -> list[Row]:
        return [
            {**self.labels, **arm_labels(run.arm), "seed": run.seed, "cost": cost, "gap": gap}
            | {"missing": run.missing(self.test)}
            for row, costs, gaps in zip(self.runs.values(), self.costs, self.gaps, strict=True)
            for run, cost, gap in zip(row, costs, gaps, strict=True)
        ]

    def arms(self) -> list[Row]:
        rows = []
        for number, arm in enumerate(self.manifest.arms):
            result = estimate(self.results[number])
            rows.append(
                {
                    **self.labels,
                    **arm_labels(arm),
                    "seeds": result.seeds,
                    "cost": estimate(self.costs[number]).mean,
                    "gap": estimate(self.gaps[number]).mean,
                    "ci_low": result.low,
                    "ci_high": result.high,
                    "deviation": result.deviation,
                    **spent(self.runs[arm.name]),
                    "missing": missing_seeds(self.runs[arm.name], self.test, name_arms=False),
                }
            )
        return rows

    def comparisons(self) -> list[Row]:
        arms = dict(enumerate(self.manifest.arms))
        base = list(self.runs).index(self.manifest.control)
        control = arms.pop(base)
        judged = compare([self.results[number] - self.results[base] for number in arms], self.margin)
        return [
            {
                **self.labels,
                **arm_labels(arm),
                "control": control.name,
                "difference": comparison.difference.mean,
                **_judgement(comparison),
                "margin": self.margin,
                **self._shares(arm, control),
                "changes": json.dumps(changed_settings(control.settings, arm.settings), ensure_ascii=False),
                "missing": missing_seeds(
                    self.runs[arm.name] + self.runs[control.name], self.test, name_arms=True
                ),
            }
            for arm, comparison in zip(arms.values(), judged, strict=True)
        ]

    def effects(self) -> list[Row]:
        factors, arms = self.manifest.factors, self.manifest.arms
        effects = list(contrasts(factors, [arm.levels for arm in arms]))
        judged = compare([effect.per_seed(self.results) for effect in effects], self.margin)
        gaps = [missing_seeds(self.runs[arm.name], self.test, name_arms=True) for arm in arms]
        rows = []
        for effect, comparison in zip(effects, judged, strict=True):
            row = {
                **self.labels,
                "effect": " x ".join(effect.levels),
                "kind": "main" if len(effect.levels) == 1 else "interaction",
                "levels": " x ".join(f"{to} vs {factors[name][0]}" for name, to in effect.levels.items()),
                "estimate": comparison.difference.mean,
                **_judgement(comparison),
                "missing": "; ".join(filter(None, (gaps[n] for n in np.flatnonzero(effect.weights)))) or None,
            }
            if row["verdict"] in ("better", "worse"):  # words kept for arms: an interaction is neither
                row["verdict"] = "detected"
            rows.append(row)
        return rows

    def _mean(self, run: PlannedRun, column: str) -> float:
        if self.test.key not in run.scores:
            return np.nan
        return float(
            np.mean(run.scores[self.test.key][column].cast("float64").to_numpy())
        )  # NaN if any is null

    def _shares(self, arm: ArmRecord, control: ArmRecord) -> Row:
        key = self.test.key
        pairs = [
            (ours.scores[key]["cost"].to_numpy(), theirs.scores[key]["cost"].to_numpy())
            for ours, theirs in zip(self.runs[arm.name], self.runs[control.name], strict=True)
            if key in ours.scores and key in theirs.scores
        ]
        return (
            dict(zip(("won", "tied", "lost"), shares(*zip(*pairs, strict=True)), strict=True))
            if pairs
            else {}
        )


def _judgement(comparison: Comparison) -> Row:
    difference = comparison.difference
    return {
        "seeds": difference.seeds,
        "ci_low": difference.low,
        "ci_high": difference.high,
        "p_value": difference.p_value,
        "p_adjusted": comparison.p_adjusted,
        "verdict": comparison.verdict,
        "seeds_needed": comparison.seeds_needed,
    }
