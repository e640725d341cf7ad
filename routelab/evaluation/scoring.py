"""A policy's costs and gaps on a set of test instances."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.references import References
from routelab.evaluation.solving import solve
from routelab.instances.datasets import Dataset
from routelab.policy.policy import Policy
from routelab.problems.checker import excess_routes

SCHEMA = pa.schema(
    {
        "instance": pa.string(),
        "cost": pa.float64(),
        "reference": pa.float64(),
        "gap": pa.float64(),  # percent
        "tour": pa.list_(pa.int32()),
        "reference_source": pa.string(),
        "dataset_hash": pa.string(),
        "decoding": pa.string(),
        "excess_routes": pa.int32(),  # beyond the vehicles that a file states; version 1 lacks it
    },
    metadata={"format_version": "2"},
)


def score_dataset(
    policy: Policy,
    dataset: Dataset,
    references: References,
    scoring: ScoringSettings,
    *,
    engine: str = "auto",
) -> pa.Table:
    solutions = [solve(policy, part.instances, scoring, engine=engine) for part in dataset.parts]
    costs = np.concatenate([found.costs for found in solutions])
    columns = {
        "instance": dataset.names,
        "cost": costs,
        "tour": [tour[tour >= 0].astype(np.int32) for found in solutions for tour in found.tours],
        "dataset_hash": [dataset.digest] * len(costs),
        "decoding": [scoring.label] * len(costs),
        "excess_routes": np.concatenate(
            [
                excess_routes(part.instances, found.tours)
                for part, found in zip(dataset.parts, solutions, strict=True)
            ]
        ),
    }
    unknown = dict.fromkeys(("reference", "gap", "reference_source"), [None] * len(costs))
    return with_references(pa.table(columns | unknown, schema=SCHEMA), references)


def with_references(scores: pa.Table, references: References) -> pa.Table:
    """The same tours and costs, with their gaps to these references."""
    costs = scores["cost"].to_numpy()
    _check_signs(costs, references, scores["instance"].to_pylist())
    columns = dict(zip(scores.column_names, scores.columns, strict=True)) | {
        "reference": pa.array(references.costs, from_pandas=True),  # NaN becomes null
        "gap": pa.array(_gaps(costs, references.costs), from_pandas=True),
        "reference_source": references.sources,
    }
    return pa.table(columns, schema=SCHEMA)


def _gaps(costs: NDArray[np.float64], references: NDArray[np.float64]) -> NDArray[np.float64]:
    """In percent, and positive for a worse cost of either sign. Only 0 itself has a gap to 0."""
    gaps = np.where(costs == references, 0.0, np.nan)
    return np.divide(100 * (costs - references), abs(references), out=gaps, where=references != 0)


def _check_signs(costs: NDArray[np.float64], references: References, names: list[str]) -> None:
    """Costs of both signs, such as length minus prize, contradict no reference."""
    sign = int((costs > 0).any()) - int((costs < 0).any())
    for at in np.flatnonzero(sign * references.costs < 0)[:1]:
        raise InputError(
            f"{references.sources[at]}: the reference of instance {names[at]} is {references.costs[at]:.10g},"
            f" but the problem's costs are {'positive' if sign > 0 else 'negative'}, here {costs[at]:.10g};"
            " give references as costs, so a prize with a minus sign and a length without"
        )
