"""A study's results as tables: the Python interface to reports."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from routelab.reporting.analysis import Analysis, judged_tests
from routelab.reporting.evidence import PlannedRun, gather
from routelab.reporting.schemas import arm_labels, schema
from routelab.reporting.searches import gather_searches, trial_rows
from routelab.reporting.training import training_row
from routelab.study.records import Manifest
from routelab.study.searches import Trials
from routelab.tracking.reader import open_study


def _frame(name: str) -> "cached_property[pd.DataFrame]":
    return cached_property(lambda results: results.tables[name].to_pandas())


@dataclass
class Results:
    """Each table as a DataFrame, equal to the Parquet file of its name in the report."""

    manifest: Manifest
    tables: dict[str, pa.Table]
    searches: dict[str, Trials]  # by the name of each tuned arm

    runs = _frame("runs")
    curves = _frame("curves")
    instances = _frame("instances")
    scores = _frame("scores")
    arms = _frame("arms")
    comparisons = _frame("comparisons")
    effects = _frame("effects")
    budgets = _frame("budgets")
    training = _frame("training")
    trials = _frame("trials")

    def rows(self, table: str, test: str | None = None) -> list[dict[str, Any]]:
        """A table's rows, or one test's, with None for what is unknown."""
        whole = self.tables[table]
        return list((whole if test is None else whole.filter(pc.field("test") == test)).to_pylist())


def load_results(
    folder: str | Path | None = None, *, tracking_uri: str | None = None, study: str | None = None
) -> Results:
    """Read a study from MLflow: by its folder, or by tracking URI and name."""
    tracked = open_study(None if folder is None else Path(folder), tracking_uri, study)
    return tabulate(tracked.manifest, gather(tracked), gather_searches(tracked))


def tabulate(manifest: Manifest, by_arm: dict[str, list[PlannedRun]], searches: dict[str, Trials]) -> Results:
    runs = [run for row in by_arm.values() for run in row]
    analyses = [Analysis(manifest, by_arm, name, tests) for name, tests in judged_tests(manifest).items()]
    rows = {
        "runs": [row for of_arm in by_arm.values() for row in _run_rows(of_arm)],
        "scores": [row for analysis in analyses for row in analysis.scores()],
        "arms": [row for analysis in analyses for row in analysis.arms()],
        "comparisons": [row for analysis in analyses for row in analysis.comparisons()],
        "effects": [row for analysis in analyses for row in analysis.effects()],
        "budgets": [row for analysis in analyses for row in analysis.budgets()],
        "training": [training_row(row, by_arm[manifest.control]) for row in by_arm.values()],
        "trials": trial_rows(manifest, searches),
    }
    tables = {name: _from_rows(listed, schema(name, manifest)) for name, listed in rows.items()}
    curves = [(_labels(run, run.missing()), run.points) for run in runs]
    instances = [
        (_labels(run, run.missing(test)) | {"test": test.name}, run.scores.get(test.key))
        for test in manifest.tests
        for run in runs
    ]
    tables["curves"] = _stack(curves, schema("curves", manifest))
    tables["instances"] = _stack(instances, schema("instances", manifest))
    return Results(manifest, tables, searches)


def _labels(run: PlannedRun, missing: str | None) -> dict[str, Any]:
    return {**arm_labels(run.arm), "seed": run.seed, "missing": missing}


def _run_rows(runs: list[PlannedRun]) -> list[dict[str, Any]]:
    """Of one arm. Its seeds share their validation instances, and no test has a say in the best."""
    validated = [run for run in runs if run.validation_cost is not None]
    best = min(validated, key=lambda run: run.validation_cost or 0, default=None)
    return [
        _run_row(run) | {"policy": run.policy, "validation_cost": run.validation_cost, "best": run is best}
        for run in runs
    ]


def _run_row(run: PlannedRun) -> dict[str, Any]:
    row = {**_labels(run, run.missing()), "run_key": run.key, "status": run.status, "reason": run.reason}
    if run.record is None:
        return row
    provenance = run.record.provenance
    return run.record.model_dump() | provenance | row | {"provenance": json.dumps(provenance)}


def _from_rows(rows: list[dict[str, Any]], columns: pa.Schema) -> pa.Table:
    # from_pandas stores NaN as null
    arrays = [
        pa.array([row.get(field.name) for row in rows], field.type, from_pandas=True) for field in columns
    ]
    return pa.Table.from_arrays(arrays, schema=columns)


def _stack(parts: list[tuple[dict[str, Any], pa.Table | None]], columns: pa.Schema) -> pa.Table:
    """Runs' tables under one another, each with its labels. A run without rows gets one, to show why."""
    stacked = [columns.empty_table()]
    for labels, table in parts:
        own = dict(zip(table.column_names, table.columns, strict=True)) if table else {}
        count = len(table) if table else 1
        arrays = [
            own[field.name].cast(field.type)
            if field.name in own
            else pa.repeat(pa.scalar(labels.get(field.name), field.type), count)
            for field in columns
        ]
        stacked.append(pa.Table.from_arrays(arrays, schema=columns))
    return pa.concat_tables(stacked)
