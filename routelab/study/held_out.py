"""A study's test sets: stored once by the driver, then read by every run."""

import json
import math
from itertools import islice

import numpy as np

from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.references import References
from routelab.files import replacing
from routelab.instances.datasets import Dataset, load_dataset
from routelab.study.folder import StudyFolder
from routelab.study.parsing import parse_record
from routelab.study.records import StoredReferences
from routelab.study.run_files import write_record

EXAMPLES = 3


def store_test(folder: StudyFolder, key: str, dataset: Dataset, references: References) -> None:
    points = (
        pair for part in dataset.parts for pair in zip(part.names, part.instances.coordinates, strict=True)
    )
    with replacing(folder.examples(key)) as draft:
        draft.write_text(json.dumps({name: xy.tolist() for name, xy in islice(points, EXAMPLES)}))
    costs = [None if math.isnan(cost) else cost for cost in references.costs.tolist()]
    notices = [f"left out {refusal}" for refusal in dataset.refused] + dataset.notices + references.notices
    stored = StoredReferences(
        dataset_hash=dataset.digest, costs=costs, sources=references.sources, notices=notices
    )
    write_record(folder.references(key), stored)


def load_test(
    folder: StudyFolder, key: str, test: ScoringSettings, registry: Registry
) -> tuple[Dataset, References]:
    path = folder.references(key)
    stored = parse_record(StoredReferences, path.read_bytes(), str(path))
    dataset = load_dataset(test.data, test.limit, registry=registry)
    if dataset.digest != stored.dataset_hash:
        raise InputError(f"{test.data}: the data changed while the study ran; launch again")
    return dataset, References(np.array(stored.costs, dtype=np.float64), stored.sources, [])
