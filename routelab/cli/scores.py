"""The work of `routelab evaluate`: load everything, score, solve references and save."""

import os
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from joblib import cpu_count  # type: ignore[import-untyped]

from routelab.cli.score_display import follow_solving, print_costs, print_gaps
from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings
from routelab.engines.catalogue import engine_for
from routelab.engines.gpus import choose_device
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.references import PendingReferences
from routelab.evaluation.scoring import score_dataset, with_references
from routelab.evaluation.solver import Solver
from routelab.evaluation.tour_files import save_pictures, save_solutions
from routelab.files import replacing
from routelab.instances.datasets import load_dataset
from routelab.instances.formats.catalogue import format_of
from routelab.policy.policy import Policy
from routelab.training.engine_check import scoring_engine

MAX_PICTURES = 100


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
        kinds = (format_of(path, in_folder=True) for path in beside if path.is_file())
        if any(kind and kind.has_solution_files for kind in kinds):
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
    policy = load_policy(checkpoint, registry, assume, _show_assumptions).to(
        choose_device(device, engine, _notice)
    )
    engine_for(policy, engine)  # refuses a mismatch before any data is read
    tests = [_with_decoding(test, policy) for test in tests]
    solver = Solver.for_problem(policy.problem_name, policy.problem_options, registry)
    posed = tests[0].problem or policy.problem_name
    is_known = posed in registry.parts_of("problem")
    if not is_known or not policy.problem.solves(registry.definition(posed).posed_on):
        raise InputError(
            f"--problem {posed}: the policy is for {policy.problem_name}, and does not solve that"
        )
    datasets = [load_dataset(test.data, test.limit, posed, registry, test.capacity) for test in tests]
    names = [name for dataset in datasets for name in dataset.names]
    if tests[0].reference not in ("auto", "none") and len(set(names)) < len(names):
        raise InputError("--reference: the sets name their instances alike, so score them one at a time")
    sets = [
        _Scored(PendingReferences(dataset, test, solver), policy.problem.maximises)
        for dataset, test in zip(datasets, tests, strict=True)
    ]
    if len(set(names)) < len(names):
        for number, each in enumerate(sets, 1):
            each.subfolder = str(number)
    # Every cost is shown and saved before any reference is solved, which can take hours.
    for done, each in enumerate(sets, 1):
        each.score(policy, engine)
        _save_table(sets[:done], outputs)
        if outputs.solutions:
            save_solutions(each.references.dataset, each.scores, outputs.solutions / each.subfolder)
    unfinished = [each for each in sets if each.references.unsolved]
    try:
        for each in unfinished:
            each.solve_references(workers, titled=len(sets) > 1)
    finally:
        if unfinished:
            _save_table(sets, outputs)
        if outputs.pictures:
            for each in sets:
                first = each.scores[:MAX_PICTURES]
                save_pictures(
                    each.references.dataset, first, outputs.pictures / each.subfolder, each.maximises
                )
        for path in filter(None, [outputs.table, outputs.solutions, outputs.pictures]):
            print(f"wrote {path}")


def _with_decoding(test: ScoringSettings, policy: Policy) -> ScoringSettings:
    if "decode" not in test.model_fields_set:
        test = test.model_copy(update={"decode": policy.problem.default_decode})
    if fault := policy.problem.decoding_fault(test):
        raise InputError(fault)
    return test


class _Scored:
    """One DATA argument: the policy's scores, and the references known so far."""

    scores: pa.Table

    def __init__(self, references: PendingReferences, maximises: str | None) -> None:
        self.references, self.maximises, self.subfolder = references, maximises, ""

    def score(self, policy: Policy, engine: str) -> None:
        dataset, test, known = self.references.dataset, self.references.scoring, self.references.so_far
        for refusal in dataset.refused:
            print(f"refused: {refusal}", file=sys.stderr)
        for notice in dataset.notices + known.notices:
            _notice(notice)
        nodes = max(part.instances.nodes for part in dataset.parts)
        engine = scoring_engine(policy, nodes, test, engine, _notice)
        start = time.perf_counter()
        self.scores = score_dataset(policy, dataset, known, test, engine=engine)
        print_costs(test, dataset, self.scores, time.perf_counter() - start, self.maximises)
        if not self.references.unsolved:
            print_gaps(dataset, self.scores, self.maximises)

    def solve_references(self, workers: int, titled: bool) -> None:
        """However it ends, the scores take the references solved by then."""
        try:
            self.references.add_cached()
            if total := len(self.references.unsolved):
                with closing(self.references.solving(workers)) as steps:
                    follow_solving(steps, total, self.references.scoring.data)
        finally:
            self.scores = with_references(self.scores, self.references.so_far)
            if titled:
                print(f"{self.references.scoring.data}:")
            print_gaps(self.references.dataset, self.scores, self.maximises)
            if left := len(self.references.unsolved):
                print(f"  {left:,} references are left; the same command goes on from here")


def _save_table(sets: list[_Scored], outputs: Outputs) -> None:
    if outputs.table:
        tables = [
            each.scores.append_column("data", pa.array([each.references.scoring.data] * len(each.scores)))
            for each in sets
        ]
        with replacing(outputs.table) as draft:
            pq.write_table(pa.concat_tables(tables), draft)


def _show_assumptions(text: str) -> None:
    print(f"notice: {text}; --assume KEY=VALUE says otherwise", file=sys.stderr)


def _notice(text: str) -> None:
    print(f"notice: {text}", file=sys.stderr)
