"""A study's test sets: stored once by the driver, then read by every run."""

import json
import math
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow.parquet as pq

from routelab.config.decoding import Decoding
from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.references import References
from routelab.files import replacing
from routelab.instances.datasets import Dataset, load_test_data
from routelab.instances.drawing import Scene
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.parsing import parse_record
from routelab.study.records import StoredReferences
from routelab.study.run_files import read_references, write_record

EXAMPLES = 3


def store_test(folder: StudyFolder, key: str, dataset: Dataset, references: References) -> None:
    rows = ((name, part.instances, row) for part in dataset.parts for row, name in enumerate(part.names))
    scenes = {name: Scene.of(instances, row)._asdict() for name, instances, row in islice(rows, EXAMPLES)}
    with replacing(folder.examples(key)) as draft:
        draft.write_text(json.dumps(scenes))
    costs = [None if math.isnan(cost) else cost for cost in references.costs.tolist()]
    notices = [f"left out {refusal}" for refusal in dataset.refused] + dataset.notices + references.notices
    stored = StoredReferences(
        dataset_hash=dataset.digest,
        costs=costs,
        sources=references.sources,
        notices=list(dict.fromkeys(notices)),
    )
    write_record(folder.references(key), stored)


def earlier_references(
    folder: StudyFolder, key: str, tests: dict[str, ScoringSettings], dataset: Dataset
) -> References | None:
    """What the folder has already measured these instances against.

    Solvers improve between releases, and gaps in one study must share their references: a test that has lost
    its file of references keeps those in its scores, and a new decoding takes those of the other decodings.
    """
    test = tests[key]
    if test.reference != "auto":
        return None
    for run in sorted(folder.runs.glob("*")):
        with suppress(OSError, ValueError):  # this run has no scores, or damaged ones
            scores = pq.read_table(RunFolder(run).scores(key), columns=["reference", "reference_source"])
            return References(scores["reference"].to_numpy(), scores["reference_source"].to_pylist(), [])
    besides_decoding = {"name", *Decoding.model_fields}
    for other_key, other in tests.items():
        if other.model_dump(exclude=besides_decoding) == test.model_dump(exclude=besides_decoding):
            stored = read_references(folder, other_key)
            if stored and stored.dataset_hash == dataset.digest:
                return References(np.array(stored.costs, dtype=np.float64), stored.sources, stored.notices)
    return None


def load_test(
    folder: StudyFolder, key: str, test: ScoringSettings, registry: Registry
) -> tuple[Dataset, References]:
    path = folder.references(key)
    stored = parse_record(StoredReferences, path.read_bytes(), str(path))
    dataset = load_test_data(test, registry)
    if dataset.digest != stored.dataset_hash:
        raise InputError(f"{test.data}: the data changed while the study ran; launch again")
    return dataset, References(np.array(stored.costs, dtype=np.float64), stored.sources, [])
