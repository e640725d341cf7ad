"""How a study looks in MLflow's UI: the names of its runs and metrics, and the view that it opens on.

A saved view is an experiment tag in the UI's own format. The UI fills in whatever one leaves out.
"""

import json
import re
from typing import Any

from routelab.study.names import Names
from routelab.study.records import Manifest, RunRecord, ScoringRecord

VIEW_TAG = "mlflow.sharedViewState."  # + the view's key
ARMS_VIEW, TRIALS_VIEW = "routelab-arms", "routelab-trials"
GROUP_TAG = "group"
MAX_NAME = 80  # characters
MAX_TEST_COLUMNS, MAX_COLLAPSED = 16, 32  # so that a view fits in a tag's 20,000 characters


def group_names(manifest: Manifest) -> dict[str, tuple[str, str]]:
    """By arm: its number and a short name. The UI cuts names short, and sorts them as text."""
    names, digits = Names(manifest), len(str(len(manifest.arms)))
    return {
        arm.name: (
            f"#{number:0{digits}}",
            names.short_arm(arm)[:MAX_NAME] + " (control)" * (arm.name == manifest.control),
        )
        for number, arm in enumerate(manifest.arms, start=1)
    }


def name_tags(record: RunRecord, group: tuple[str, str] | None) -> dict[str, str]:
    """What tells runs apart comes first, as in "#2 s0 regret=on". Without a group a run is superseded."""
    number, name = group or ("old", record.arm[:MAX_NAME])
    run = f"t{record.trial}" if record.search else f"s{record.seed}"
    return {
        "mlflow.runName": f"{number} {run} {name}",
        GROUP_TAG: f"{number}{' trials' * (record.role == 'tuning')} {name}",
    }


def objective_key(manifest: Manifest) -> str:
    return safe_key((manifest.maximises or "cost").replace("/", "_"))


def score_metric(test: ScoringRecord, measure: str) -> str:
    # The key keeps apart tests whose data changed under one name.
    return f"test/{measure}/{safe_key(test.name.replace('/', '_'))} {test.key[:6]}"


def safe_key(name: str) -> str:
    """A name that MLflow allows as a key: of certain characters, and a relative path in normal form."""
    name = re.sub(r"[^\w./: -]", "_", name)[:200]
    if name.startswith("..") or {"", ".", ".."} & {*name.split("/")}:
        return re.sub(r"[./]", "_", name) or "_"
    return name


def view_tags(manifest: Manifest, created_ms: int, *, logarithmic: bool) -> dict[str, str]:
    """The UI starts a chart of groups at zero, which flattens its curves, unless it is `logarithmic`."""
    worth, tests = objective_key(manifest), manifest.tests[:MAX_TEST_COLUMNS]
    columns = [
        f"validation/{worth}",
        *(score_metric(test, name) for test in tests for name in ("gap", worth)),
    ]
    # The UI files each further metric under the section that has its prefix.
    sections = ["validation", *(["test/gap", f"test/{worth}"] if tests else []), "train"]
    curves = [
        {
            "uuid": f"{stage}-curve",
            "type": "LINE",
            "metricKey": f"{stage}/{worth}",
            "metricSectionId": stage,
            "scaleType": "log" if logarithmic else "linear",
            "xAxisScaleType": "linear",
            "xAxisKey": "step",
            "useGlobalXaxisKey": True,
            "lineSmoothness": 0,
            "useGlobalLineSmoothing": True,
        }
        for stage in ("validation", "train")
    ]
    trials = {
        "searchFilter": "tags.role = 'tuning'",
        "orderByKey": "tags.`mlflow.runName`",
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",
        "selectedColumns": [f"metrics.`{name}`" for name in columns],
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": True, "cardHeight": 420}
            | {"columns": 1 if name == "validation" else 2}
            for name in sections
        ],
        "compareRunCharts": curves,
    }
    groups = [" ".join(group) for group in group_names(manifest).values()][:MAX_COLLAPSED]
    arms = trials | {
        "searchFilter": "tags.role = 'evidence'",
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "tag", "groupByData": GROUP_TAG}],
        },
        "groupsExpanded": {f"tag.{GROUP_TAG}.{group}": False for group in groups},
    }

    def saved(name: str, state: dict[str, Any]) -> str:
        view = {"name": name, "createdAt": created_ms, "state": json.dumps(state, ensure_ascii=False)}
        return json.dumps(view, ensure_ascii=False)

    tags = {VIEW_TAG + ARMS_VIEW: saved("Arms (routelab)", arms)}
    return tags | ({VIEW_TAG + TRIALS_VIEW: saved("Trials (routelab)", trials)} if manifest.search else {})
