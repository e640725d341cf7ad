"""A policy's costs and gaps on a set of test instances."""

import numpy as np
import pyarrow as pa

from routelab.config.scoring import ScoringSettings, check_reference
from routelab.evaluation.references import References, reference_costs
from routelab.evaluation.solving import solve
from routelab.instances.datasets import Dataset, load_dataset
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


def score(policy: Policy, scoring: ScoringSettings, *, engine: str = "auto", workers: int = 1) -> pa.Table:
    """One row an instance. `workers` processes solve the references that the cache lacks."""
    dataset = load_dataset(scoring.data, scoring.limit, policy.problem.data)
    check_reference(scoring, policy.problem_name)
    return score_dataset(policy, dataset, reference_costs(dataset, scoring, workers), scoring, engine=engine)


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
