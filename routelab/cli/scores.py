"""The work of `routelab evaluate`: load everything, score, print and save."""

import os
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from joblib import cpu_count  # type: ignore[import-untyped]
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings, check_reference
from routelab.engines.catalogue import engine_for
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.references import References, reference_costs
from routelab.evaluation.scoring import score_dataset
from routelab.evaluation.tour_files import save_pictures, save_solutions
from routelab.files import replacing
from routelab.instances import tsplib
from routelab.instances.datasets import Dataset, load_dataset
from routelab.instances.solutions import TOUR_SUFFIXES

MAX_PICTURES = 100
MAX_LISTED = 200


@dataclass(frozen=True)
class Outputs:
    table: Path | None
    solutions: Path | None
    pictures: Path | None

    def __post_init__(self) -> None:
        """Refuse now what would otherwise fail, or do harm, after all the work."""
        if self.table and (self.table.suffix != ".parquet" or self.table.is_dir()):
            raise InputError(f"--out {self.table}: name a file that ends in .parquet")
        for folder in filter(None, [self.table and self.table.parent, self.solutions, self.pictures]):
            existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
            if not existing.is_dir() or not os.access(existing, os.W_OK):
                raise InputError(f"{existing}: not a folder that can be written to")
        beside = self.solutions.glob("*") if self.solutions else ()
        if any(path.suffix.lower() in tsplib.SUFFIXES for path in beside):
            raise InputError(
                f"--tours {self.solutions}: a .sol beside an instance is taken for its best known solution;"
                " choose a folder without instances"
            )


def score_and_show(
    checkpoint: Path,
    registry: Registry,
    tests: list[ScoringSettings],
    outputs: Outputs,
    *,
    engine: str,
    device: str,
    threads: int | None,
    assume: dict[str, str],
) -> None:
    workers = min(threads or cpu_count(), cpu_count())
    if threads:
        torch.set_num_threads(workers)
    policy = load_policy(checkpoint, registry, assume, _show_assumptions).to(_device(device, engine))
    engine_for(policy, engine)  # refuses a mismatch before any reference is solved
    check_reference(tests[0], policy.problem_name, registry)
    datasets = [load_dataset(test.data, test.limit, policy.problem.data, registry) for test in tests]
    names = [name for dataset in datasets for name in dataset.names]
    if tests[0].reference not in ("auto", "none") and len(set(names)) < len(names):
        raise InputError("--reference: the sets name their instances alike, so score them one at a time")
    tables = []
    for number, (test, dataset) in enumerate(zip(tests, datasets, strict=True), 1):
        references = _references(dataset, test, workers)
        start = time.perf_counter()
        scores = score_dataset(policy, dataset, references, test, engine=engine)
        _print_scores(test, dataset, scores, time.perf_counter() - start)
        tables.append(scores.append_column("data", pa.array([test.data] * len(scores))))
        if outputs.table:
            with replacing(outputs.table) as draft:
                pq.write_table(pa.concat_tables(tables), draft)
        subfolder = "" if len(set(names)) == len(names) else str(number)
        if outputs.solutions:
            save_solutions(dataset, scores, outputs.solutions / subfolder)
        if outputs.pictures:
            save_pictures(dataset, scores[:MAX_PICTURES], outputs.pictures / subfolder)
    for path in filter(None, [outputs.table, outputs.solutions, outputs.pictures]):
        print(f"wrote {path}")


def _show_assumptions(text: str) -> None:
    print(f"notice: {text}; --assume KEY=VALUE says otherwise", file=sys.stderr)


def _device(name: str, engine: str) -> torch.device:
    gpus = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda" if gpus and engine != "cpu" else "cpu")
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]{0,2}))?", name)
    if not match:
        raise InputError(f"--device {name}: choose auto, cpu, cuda or cuda:N")
    if name != "cpu" and int(match[1] or 0) >= gpus:
        raise InputError(f"--device {name}: PyTorch sees {gpus} GPUs")
    return torch.device(name)


def _references(dataset: Dataset, test: ScoringSettings, workers: int) -> References:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("PyVRP", visible=False)

        def show(done: int, total: int) -> None:
            if done == 0:
                hint = "they are cached; --limit N solves fewer, --reference none skips them"
                print(f"solving {total:,} references with PyVRP ({hint})", file=sys.stderr)
            bar.update(task, completed=done, total=total, visible=True)

        references = reference_costs(dataset, test, workers, show)
    for refusal in dataset.refused:
        print(f"refused: {refusal}", file=sys.stderr)
    for notice in dataset.notices + references.notices:
        print(f"notice: {notice}", file=sys.stderr)
    return references


def _print_scores(test: ScoringSettings, dataset: Dataset, scores: pa.Table, seconds: float) -> None:
    frame = scores.drop_columns("tour").to_pandas()
    # Benchmark files have names worth reading; the rows of an array do not.
    if 1 < len(dataset) == len(dataset.parts) <= MAX_LISTED:
        shown = frame[["instance", "cost", "reference", "gap"]].dropna(axis="columns")
        formats = {"cost": "{:.8g}".format, "reference": "{:.8g}".format, "gap": "{:.3f}%".format}
        print(shown.to_string(index=False, formatters=formats))
    refused = f", {len(dataset.refused)} files refused" if dataset.refused else ""
    print(f"{test.data}: {len(dataset):,} scored with {test.label} in {seconds:.1f} s{refused}")
    print(f"  mean cost       {_mean(frame['cost'])}")
    if frame["gap"].notna().all():
        kinds = Counter(_source_kind(source) for source in frame["reference_source"])
        sources = "; ".join(f"{count:,} from {kind}" for kind, count in kinds.items())
        print(f"  mean reference  {_mean(frame['reference'])} ({sources})")
        print(f"  mean gap        {frame['gap'].mean():.3f}%")
        if better := int((frame["gap"] < -1e-4).sum()):
            print(f"  the policy beats the reference on {better:,}")
    elif frame["reference"].notna().all():
        print(f"  no mean gap: the reference of {frame['instance'][frame['gap'].isna()].iloc[0]} is 0")


def _mean(costs: pd.Series) -> str:
    """Four decimals would hide a cost in small units."""
    return format(costs.mean(), ".4f" if abs(costs.mean()) >= 1 else "#.5g")


def _source_kind(source: str) -> str:
    suffix = Path(source).suffix.lower()
    return f"{suffix} files" if suffix in TOUR_SUFFIXES else source.partition(", ")[0]
