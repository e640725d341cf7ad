"""The declared columns of every table in a report."""

from collections.abc import Sequence

import pyarrow as pa

from routelab.config.search import Parameter
from routelab.study.records import ArmRecord, Manifest

TABLE_FORMAT_VERSION = 1


def _fields(kind: pa.DataType, names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names.split()]


_TEXT, _COUNT, _NUMBER = pa.string(), pa.int64(), pa.float64()
_SPENT = _fields(_NUMBER, "instances_seen trajectories_seen train_seconds parameters")  # means over seeds
_STRICTNESS = [*_fields(_COUNT, "planned_seeds earlier_reports"), ("confidence", _NUMBER)]

# Each table also has `missing`, and those with an `arm` have one column per factor.
COLUMNS = {
    "runs": [
        *_fields(_TEXT, "run_key arm"),
        ("seed", _COUNT),
        *_fields(_TEXT, "status reason"),
        *_fields(_COUNT, "instances_seen trajectories_seen parameters"),
        ("train_seconds", _NUMBER),
        *_fields(_TEXT, "engine device provenance policy"),
        ("validation_cost", _NUMBER),
        ("best", pa.bool_()),
    ],
    "curves": [
        ("arm", _TEXT),
        ("seed", _COUNT),
        ("metric", _TEXT),
        *_fields(_COUNT, "step instances_seen trajectories_seen"),
        *_fields(_NUMBER, "seconds progress value"),
    ],
    "instances": [
        ("arm", _TEXT),
        ("seed", _COUNT),
        *_fields(_TEXT, "test instance"),
        *_fields(_NUMBER, "cost reference gap"),
        ("excess_routes", _COUNT),
    ],
    "scores": [
        ("arm", _TEXT),
        ("seed", _COUNT),
        *_fields(_TEXT, "test measure"),
        *_fields(_NUMBER, "cost gap"),
    ],
    "arms": [
        *_fields(_TEXT, "arm test"),
        ("seeds", _COUNT),
        *_fields(_NUMBER, "cost gap"),
        ("measure", _TEXT),
        *_fields(_NUMBER, "ci_low ci_high deviation"),
        *_SPENT,
        ("label", _TEXT),
    ],
    "comparisons": [
        *_fields(_TEXT, "test arm control measure"),
        ("seeds", _COUNT),
        *_fields(_NUMBER, "difference ci_low ci_high p_value p_adjusted margin"),
        ("verdict", _TEXT),
        ("seeds_needed", _COUNT),
        *_fields(_NUMBER, "won tied lost"),
        ("changes", _TEXT),
        *_STRICTNESS,
    ],
    "effects": [
        *_fields(_TEXT, "test effect kind levels measure"),
        ("seeds", _COUNT),
        *_fields(_NUMBER, "estimate ci_low ci_high p_value p_adjusted"),
        ("verdict", _TEXT),
        ("seeds_needed", _COUNT),
        *_STRICTNESS,
    ],
    "budgets": [
        *_fields(_TEXT, "test arm control variant budget_text measure"),
        ("seeds", _COUNT),
        *_fields(_NUMBER, "trained difference ci_low ci_high p_value p_adjusted margin"),
        ("verdict", _TEXT),
        *_STRICTNESS,
    ],
    "training": [
        ("arm", _TEXT),
        ("seeds", _COUNT),
        *_SPENT,
        *_fields(_NUMBER, "validation_cost late_improvement"),
        ("still_improving", pa.bool_()),
        *_fields(_NUMBER, "equal_seconds equal_time_difference equal_time_ci_low equal_time_ci_high"),
    ],
    # And one column per parameter.
    "trials": [
        ("arm", _TEXT),
        ("number", _COUNT),
        ("state", _TEXT),
        ("value", _NUMBER),
        ("best", pa.bool_()),
        *_fields(_TEXT, "reason run_key"),
        *_fields(_COUNT, "seed instances_seen"),
        *_fields(_NUMBER, "progress train_seconds"),
    ],
}
_TAKEN = {"missing", *(name for columns in COLUMNS.values() for name, _ in columns)}


def factor_column(factor: str) -> str:
    """A factor's own name, unless a column has it already, as `engine` does."""
    return f"factor.{factor}" if factor in _TAKEN else factor


def parameter_column(name: str) -> str:
    return f"parameter.{name}" if name in _TAKEN else name


def parameter_type(parameter: Parameter) -> pa.DataType:
    """Numbers stay numbers. Other choices are text, as a factor's levels are."""
    kinds = {type(value) for value in parameter.values}
    if not kinds <= {int, float}:
        return _TEXT
    # The first trial has the arm's own value, which may be a fraction among whole choices.
    return _COUNT if parameter.kind in ("int", "log_int") else _NUMBER


def arm_labels(arm: ArmRecord) -> dict[str, str]:
    return {"arm": arm.name, **{factor_column(factor): level for factor, level in arm.levels.items()}}


def schema(table: str, manifest: Manifest) -> pa.Schema:
    columns = COLUMNS[table]
    if table == "trials" and manifest.search:
        columns = columns + [
            (parameter_column(name), parameter_type(p)) for name, p in manifest.search.space.items()
        ]
    factors: Sequence[str] = list(manifest.factors) if ("arm", _TEXT) in columns else []
    return pa.schema(
        [*columns, *((factor_column(factor), _TEXT) for factor in factors), ("missing", _TEXT)],
        metadata={"routelab.table": table, "routelab.format_version": str(TABLE_FORMAT_VERSION)},
    )
