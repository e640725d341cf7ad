"""What the arms' searches found: the table of trials, the best settings, and what limits them."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from routelab.config.arms import shown
from routelab.config.base import merge
from routelab.config.search import Parameter
from routelab.config.yaml_files import nest
from routelab.reporting.schemas import arm_labels, parameter_column, parameter_type
from routelab.study.names import Names
from routelab.study.records import Manifest
from routelab.study.searches import Trials
from routelab.tracking.reader import TrackedStudy
from routelab.tracking.store import STUDY_KEY

EDGE = 0.05  # the share of a range, at either end, that counts as its edge


def gather_searches(study: TrackedStudy) -> dict[str, Trials]:
    """By the name of each tuned arm."""
    plan, found = study.manifest.search, {}
    for arm in study.manifest.arms:
        if plan and arm.search:
            name = f"searches/{arm.search}.json"
            found[arm.name] = Trials.parse(study.file(STUDY_KEY, name), f"MLflow: {name}", plan.trials)
    return found


def search_space(manifest: Manifest) -> dict[str, Parameter]:
    return manifest.search.space if manifest.search else {}


def trial_rows(manifest: Manifest, searches: dict[str, Trials]) -> list[dict[str, Any]]:
    as_text = {name for name, p in search_space(manifest).items() if parameter_type(p) == pa.string()}
    rows = []
    for arm in manifest.arms:
        if trials := searches.get(arm.name):
            best, missing = (
                trials.best,
                trials.failure or (f"{trials.left} trials to go" if trials.left else None),
            )
            for trial in trials.begun:
                values = {
                    parameter_column(name): shown(value) if name in as_text else value
                    for name, value in trial.values.items()
                }
                rows.append(
                    trial.model_dump()
                    | values
                    | arm_labels(arm)
                    | {"best": trial is best, "missing": missing}
                )
    return rows


def write_best_settings(folder: Path, manifest: Manifest, searches: dict[str, Trials]) -> None:
    """best/ARM.yaml holds only what the user wrote and the search chose, so that it extends like a study."""
    taken = set()
    for position, arm in enumerate(manifest.arms):
        if arm.name not in searches or not (best := searches[arm.name].chosen):
            continue
        stem = re.sub(r"[^\w=+-]+", "_", arm.name, flags=re.ASCII)[:100]
        stem += f".{position}" if stem.lower() in taken else ""
        taken.add(stem.lower())
        run = arm.given
        for name, value in best.values.items():
            run = merge(run, nest(name.split("."), value))
        heading = (
            f"# The best trial of {arm.name!a}: number {best.number}, validation cost {best.value:.4f}.\n"
        )
        plugins = {"plugins": manifest.plugins} if manifest.plugins else {}
        (folder / "best").mkdir(exist_ok=True)
        (folder / "best" / f"{stem}.yaml").write_text(
            heading + yaml.safe_dump({**plugins, "run": run}), encoding="utf-8"
        )


def value_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else shown(value)


def spent_share(trials: Trials) -> float | None:
    """The training that the finished and pruned trials took, against all of them in full."""
    shares = [trial.progress for trial in trials.begun if trial.value is not None]
    return sum(shares) / len(shares) if shares else None


def edge(parameter: Parameter, value: Any) -> str | None:
    """Says so if a better value may lie beyond those that were tried."""
    if value is None or not all(type(each) in (int, float) for each in parameter.values):
        return None
    low, high = min(parameter.values), max(parameter.values)
    if not low <= value <= high:
        return "outside"
    if parameter.kind == "choice":
        position = float(value == high) if value in (low, high) and len(parameter.values) > 2 else 0.5
    else:
        position = parameter.position(value)
    # No setting goes below zero, so a range that starts there cannot be widened.
    return (
        "at the low edge of"
        if position <= EDGE and low
        else "at the high edge of"
        if position >= 1 - EDGE
        else None
    )


def search_notes(manifest: Manifest, searches: dict[str, Trials]) -> list[str]:
    notes, names = [], Names(manifest)
    for arm, trials in searches.items():
        name = names.arm(arm)
        if trials.failure:
            notes.append(f"“{name}” has no runs, because {trials.failure}.")
        elif failed := [trial for trial in trials.begun if trial.state == "FAIL"]:
            notes.append(
                f"{len(failed)} of {trials.wanted} trials of “{name}” failed; the first: {failed[0].reason}"
            )
        if not (best := trials.chosen):
            continue
        if best.number == 0:
            notes.append(f"No trial of “{name}” beat its own settings.")
        for key, value in best.values.items():
            parameter = search_space(manifest)[key]
            if where := edge(parameter, value):
                notes.append(
                    f"The best {key} of “{name}”, {value_text(value)}, lies {where} its range"
                    f" {shown(parameter.values)}: a wider range may do better."
                )
    return notes
