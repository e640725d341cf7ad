"""A policy's costs and gaps on a set of test instances."""

import numpy as np
import pyarrow as pa

from routelab.config.scoring import ScoringSettings
from routelab.evaluation.references import References
from routelab.evaluation.solving import solve
from routelab.instances.datasets import Dataset
from routelab.policy.policy import Policy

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
    },
    metadata={"format_version": "1"},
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
    # Where all nodes share one point every tour costs 0, and is optimal.
    gaps = 100 * (costs - references.costs) / np.where(references.costs == 0, 1, references.costs)
    columns = {
        "instance": dataset.names,
        "cost": costs,
        "reference": pa.array(references.costs, from_pandas=True),  # NaN becomes null
        "gap": pa.array(gaps, from_pandas=True),
        "tour": [tour[tour >= 0].astype(np.int32) for found in solutions for tour in found.tours],
        "reference_source": references.sources,
        "dataset_hash": [dataset.digest] * len(costs),
        "decoding": [scoring.label] * len(costs),
    }
    return pa.table(columns, schema=SCHEMA)
