"""Study folders with made-up results and known effects, written as a launch writes them."""

import hashlib
import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from routelab.files import replacing
from routelab.study.folder import StudyFolder
from routelab.study.records import ArmRecord, JournalEntry, Manifest, RunRecord, ScoringRecord

STARTED_MS = 1_700_000_000_000
CUSTOMERS = 20
GRID = {"model.regret": ["off", "on"], "model.query": ["q_last", "q2+q_last"]}
TEST = ScoringRecord(name="cvrp20 multistart", key="a1b2c3d4", data="standard:cvrp20", decoding="multistart")


def run_key(arm, seed):
    return hashlib.sha256(f"{arm}/{seed}".encode()).hexdigest()[:16]


def plan(factors=None, *, arms=None, name="demo", seeds=3, margin=None, tests=(TEST,)):
    """A grid over `factors`, or the named `arms`."""
    if arms:
        factors, cells = {}, {arm: ({}, {"train.lr": number}) for number, arm in enumerate(arms)}
    else:
        factors = factors or GRID
        grid = [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]
        cells = {
            ", ".join(f"{key.rpartition('.')[2]}={level}" for key, level in cell.items()): (cell, cell)
            for cell in grid
        }
    records = [
        ArmRecord(
            name=arm,
            levels=levels,
            settings={"problem.size": CUSTOMERS, "budget.instances": 6400, **settings},
            run_keys={seed: run_key(arm, seed) for seed in range(seeds)},
        )
        for arm, (levels, settings) in cells.items()
    ]
    return Manifest(
        name=name,
        factors=factors,
        control=records[0].name,
        seeds=list(range(seeds)),
        margin=margin,
        arms=records,
        tests=list(tests),
    )


def save(path, record):
    with replacing(path) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def write_run(
    folder, arm, seed, *, gap=5.0, steps=8, of_steps=None, pace=1.0, instances=10, tests=(TEST,), **record
):
    """One run whose mean test gap is exactly `gap`, and whose steps take `pace` seconds each."""
    record = {"key": run_key(arm.name, seed), "status": "finished", "started_ms": STARTED_MS, **record}
    files, total = folder.run(record["key"]), of_steps or steps
    files.path.mkdir(parents=True, exist_ok=True)
    lines = []
    for step in range(steps + 1):
        cost = 6 * (1 + gap / 100) + 2 * (1 - step / total) ** 3
        metrics = {"train/cost": cost + 0.3, "train/loss": -0.1, "train/lr": 1e-4, "train/gradient_norm": 1.0}
        metrics["train/instances_per_second"] = 64 / pace
        if step % max(1, total // 8) == 0 or step == total:
            metrics["validation/cost"] = cost
        entry = JournalEntry(
            step=step,
            instances_seen=64 * step,
            trajectories_seen=1280 * step,
            seconds=pace * step,
            progress=step / total,
            timestamp_ms=record["started_ms"] + step,
            metrics=metrics,
        )
        lines.append(entry.model_dump_json() + "\n")
    files.journal.write_text("".join(lines))
    if record["status"] == "finished":
        files.policy.write_bytes(b"weights")
        for test in tests:
            with replacing(files.scores(test.key)) as draft:
                pq.write_table(scores(gap, instances, record["key"]), draft)
        record = {"ended_ms": STARTED_MS + 9000, **record}
    spent = {"instances_seen": 64 * steps, "trajectories_seen": 1280 * steps, "train_seconds": pace * steps}
    provenance = {"engine": "cpu", "device": "cpu", "torch": "2.13.0"}
    described = {"arm": arm.name, "seed": seed, "levels": arm.levels, "settings": arm.settings}
    save(files.record, RunRecord(**described, **spent, parameters=1_250_000, provenance=provenance, **record))
    return files


def scores(gap, instances, key):
    random = np.random.default_rng(list(key.encode()))
    noise = random.normal(size=instances)
    gaps, reference = gap + noise - noise.mean(), np.linspace(5, 7, instances)
    tour = np.insert(np.arange(1, CUSTOMERS + 1), [0, random.integers(4, 9), 14, CUSTOMERS], 0)
    return pa.table(
        {
            "instance": [str(number) for number in range(instances)],
            "cost": reference * (1 + gaps / 100),
            "reference": reference,
            "gap": gaps,
            "tour": pa.array([tour] * instances, pa.list_(pa.int32())),
            "reference_source": ["PyVRP"] * instances,
            "dataset_hash": ["0123abcd"] * instances,
            "decoding": ["multistart"] * instances,
        }
    )


def write_study(path, manifest, gap=None, **run):
    """Every run of the plan, finished. `gap(arm number, seed)` is its mean gap; None leaves it out."""
    folder = StudyFolder(path)
    save(folder.manifest, manifest)
    angles = np.linspace(0, 6, CUSTOMERS)
    for number, test in enumerate(manifest.tests):
        radii = np.random.default_rng(number).uniform(0.2, 0.5, CUSTOMERS)
        ring = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1) + 0.5
        with replacing(folder.examples(test.key)) as draft:
            draft.write_text(json.dumps({"0": [[0.5, 0.5], *ring.tolist()]}))
    for (number, arm), seed in itertools.product(enumerate(manifest.arms), manifest.seeds):
        if (value := gap(number, seed) if gap else 5.0 + seed) is not None:
            write_run(folder, arm, seed, gap=value, tests=manifest.tests, **run)
    return folder
